"""Runs, traces and questions as a person sees them in a terminal."""
