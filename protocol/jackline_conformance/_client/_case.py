"""The list of client cases, and the way in which one fails."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from .._results import CaseInfo, Level

if TYPE_CHECKING:
    from ._stage import Stage

Script = Callable[["Stage"], Awaitable[None]]

SCRIPTS: dict[CaseInfo, Script] = {}


class Failed(Exception):
    """The client broke the case's rule, or never came as far as the rule."""


def case(name: str, rule: str, title: str, profile: str = "core", level: Level = "MUST") -> Callable[[Script], Script]:
    def register(script: Script) -> Script:
        SCRIPTS[CaseInfo(f"client.{name}", level, rule, profile, title)] = script
        return script

    return register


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
