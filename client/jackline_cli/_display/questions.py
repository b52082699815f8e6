"""Putting what a run waits for to a person."""

import json
import os
import sys
import termios
from contextlib import suppress
from typing import NamedTuple

import anyio

import jackline
from jackline import events
from jackline_journal import entries as e
from jackline_journal._prefixes import words_of

from .._terminal import note, one_line


class Decision(NamedTuple):
    name: str
    text: str | None = None


DECISIONS = {
    "approval": ("allow", "allow-session", "allow-prefix", "deny"),
    "question": ("reply",),
    "verdict": ("done", "not-done", "go-on"),
}
_MENUS = {
    "approval": "Allow it? [y]es, [a]lways in this session, or [n]o and an optional reason: ",
    "question": "Your reply: ",
    "verdict": "Did it happen? [d]one, [n]ot done, or [g]o on without knowing: ",
}
_COMMAND_MENU = (
    "Allow it? [y]es, [a]lways in this session, [p]refix WORDS for commands that begin so, or [n]o [REASON]: "
)
_WORDS = {
    "approval": {"y": "allow", "yes": "allow", "a": "allow-session", "always": "allow-session", "no": "deny"}
    | {"n": "deny", "p": "allow-prefix", "prefix": "allow-prefix"},
    "verdict": {"d": "done", "n": "not-done", "not": "not-done", "g": "go-on", "go": "go-on"},
}


def takes_a_prefix(question: e.Question) -> bool:
    return question.kind == "approval" and words_of(question.tool, question) is not None


def decisions_for(question: e.Question) -> list[str]:
    return [name for name in DECISIONS.get(question.kind, ()) if name != "allow-prefix" or takes_a_prefix(question)]


def describe(question: e.Question | events.Question) -> str:
    """Nothing is left out, because a person decides on it."""
    if question.kind == "question":
        return f"The model asks: {question.text}"
    return "\n  | ".join([question.text, *detail(question).split("\n")])


def detail(question: e.Question | events.Question) -> str:
    whole = question.preview or "\n".join(
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in question.arguments.items()
    )
    return whole.removesuffix("\n")


def read_decision(kind: str, line: str) -> Decision | None:
    """None when the line is no clear answer. Enter alone decides nothing."""
    if kind == "question":
        return Decision("reply", line.strip()) if line.strip() else None
    word, _, rest = line.strip().partition(" ")
    word = word.lower().rstrip(",.:")
    name = word if word in DECISIONS[kind] else _WORDS[kind].get(word)
    if name in ("deny", "allow-prefix"):
        return Decision(name, rest.strip() or None)
    # "yes, but not the tests" and "a different way" are not approvals.
    return Decision(name) if name and rest.strip().lower() in ("", "done", "on") else None


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def find(cls, *, stdin_used: bool = False) -> "Terminal | None":
        """Redirecting stdin means "do not ask me", unless it brought the prompt."""
        if os.isatty(2):
            if os.isatty(0):
                return cls(0)
            if stdin_used:
                with suppress(OSError):
                    return cls(os.open(os.ttyname(2), os.O_RDONLY | os.O_NOCTTY))
        return None

    async def ask(self, question: e.Question) -> Decision | None:
        """None when the person ends the input, or the question is of a kind that this version cannot put."""
        while menu := _COMMAND_MENU if takes_a_prefix(question) else _MENUS.get(question.kind):
            print(menu, end="", file=sys.stderr, flush=True)
            try:
                await anyio.wait_readable(self._descriptor)
            except anyio.get_cancelled_exc_class():
                termios.tcflush(self._descriptor, termios.TCIFLUSH)  # or half an answer would go to the next question
                note("")
                raise
            if not (line := os.read(self._descriptor, 65536).decode(errors="replace")):
                note("")
                break
            if decision := read_decision(question.kind, line):
                return decision
            if line.strip():
                note(f"{one_line(line, 40)!r} is not one of the choices.")
        return None


def left_to_another(access: jackline.Access | None, kind: str) -> str | None:
    """Says who must answer this kind of question, if this token may not."""
    if access is not None and access.role == "viewer":
        return "An operator must answer this."
    if access is not None and access.is_guest and kind != "question":
        return "The session's owner must answer this."
    return None
