"""`jackline eval`: run tasks against a model, and grade what it did."""
