"""What clients see of a session."""
