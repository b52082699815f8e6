"""Listeners and connections: bytes in, calls out."""
