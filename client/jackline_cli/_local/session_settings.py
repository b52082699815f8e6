"""The settings that a session may have. Their flags, variables and help all come from this table."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import click

from .._names import NAME

DEFAULT = "default"  # as a number or a choice, it goes back to the server's value


class Number(click.ParamType[float]):
    name = "number"

    def __init__(self, kind: type[float], least: float, most: float, wanted: str) -> None:
        self._kind, self._least, self._most, self._wanted = kind, least, most, wanted

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == DEFAULT:
            return value
        try:
            number = self._kind(value)
        except ValueError:
            number = math.nan
        if not self._least <= number <= self._most:
            self.fail(f"{value!r} is not {self._wanted}.", param, ctx)
        return number


_LARGEST = 2**53 - 1  # that the wire takes
_COUNT = Number(int, 1, _LARGEST, "a whole number from 1 on")
_SECONDS = Number(float, math.ulp(0), _LARGEST, "a number of seconds above 0, such as 90")
_DOLLARS = Number(float, math.ulp(0), _LARGEST, "a number of US dollars above 0, such as 0.50")


class _Setting(NamedTuple):
    metavar: str | None
    kind: click.ParamType[Any]
    help: str
    repeatable: bool = False


def _choice(words: str, help: str) -> _Setting:
    return _Setting(words, click.Choice([*words.split("|"), DEFAULT]), help)


# The server's own table would double the time that the command takes to start. A test keeps the two alike.
SETTINGS = {
    "model": _Setting("PROVIDER:NAME", NAME, "The model."),
    "thinking": _choice("off|low|medium|high", "How hard the model thinks."),
    "instructions": _Setting("TEXT", click.STRING, "The system prompt, in place of the coding one."),
    "pinned": _Setting("TEXT", click.STRING, "A constraint that the model always sees. Repeatable.", True),
    "workspace": _Setting("DIR", NAME, "The folder to work in."),
    "tools": _Setting("NAMES", click.STRING, "The tools, as in read,search; or none, or all. Repeatable.", True),
    "approve": _choice("ask|auto|all|none", "For tools that change things. auto allows what the sandbox confines."),
    "ask_human": _Setting(None, click.BOOL, "Let the model stop to ask a person a question."),
    "checkpoints": _choice("on|off", "Record what runs change, for diff and undo."),
    "max_cost": _Setting("DOLLARS", _DOLLARS, "US dollars in a run."),
    "max_time": _Setting("SECONDS", _SECONDS, "Seconds in a run, not counting waits for a person."),
    "max_turns": _Setting("N", _COUNT, "Model answers in a run."),
    "max_total_tokens": _Setting("TOKENS", _COUNT, "Tokens in and out in a run."),
    "max_output_tokens": _Setting("TOKENS", _COUNT, "Tokens in one answer."),
    "max_tool_calls": _Setting("N", _COUNT, "Tool calls in a run."),
    "max_tool_errors": _Setting("N", _COUNT, "Failed tool calls in a row."),
    "max_retries": _Setting("N", Number(int, 0, _LARGEST, "a whole number from 0 on"), "Retries of a model call."),
    "stall_timeout": _Setting("SECONDS", _SECONDS, "Silence that ends a model's answer."),
    "question_timeout": _Setting("SECONDS", _SECONDS, "Time after which an approval is denied."),
    "client_tool_timeout": _Setting("SECONDS", _SECONDS, "Time that a call of a client's tool may take."),
    "context_window": _Setting("TOKENS", _COUNT, "The model's window."),
    "compact_at": _Setting("SHARE", Number(float, 0.1, 1, "a share from 0.1 to 1"), "When the context is compacted."),
    "capture_events": _Setting(None, click.BOOL, "Keep the raw events of the latest model calls."),
}
OF_THE_MODEL = ("model", "context_window")
# People export these for their own server, so they change no session that exists, and none on another server.
STANDING = (*OF_THE_MODEL, "approve")
# These say what a session is for, so a variable replaces the server's value, but never the session's own.
DEFINING = ("instructions", "pinned")


def variable_of(name: str) -> str:
    return f"JACKLINE_{name.upper()}"


def without_session_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """For a server that outlives its starter: one caller's budget or leave must not become the next one's.

    It keeps the model, which it needs, and `approve none`, which is a lock on the whole server.
    """
    own = {variable_of(name) for name in SETTINGS if name not in (*OF_THE_MODEL, "workspace")}
    return {
        name: value
        for name, value in environ.items()
        if name not in own or (name, value.strip()) == ("JACKLINE_APPROVE", "none")
    }
