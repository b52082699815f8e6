"""How a client case fails, and the checks that fail it."""

from typing import Any


class Failed(Exception):
    """The client broke the case's rule, or never came as far as the rule."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Failed(complaint)


def brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 400 else f"{text[:400]}… ({len(text)} characters)"


def same(left: Any, right: Any) -> bool:
    """Equality as JSON has it: 1 is 1.0, but not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)
