"""What is computed from the journal's entries, with no I/O."""
