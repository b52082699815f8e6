"""Agents other than the built-in one: a user's function, or a program that speaks ACP."""
