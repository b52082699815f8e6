"""The coding agent, hosted as two session services."""
