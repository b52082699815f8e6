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
