"""Exit statuses."""

from enum import IntEnum

import click

from ._terminal import printable


class Exit(IntEnum):
    COMPLETE = 0
    ERROR = 1
    WRONG_USE = 2
    LIMIT = 3
    WAITING = 4
    UNKNOWN = 5
    ABORTED = 130
    CLOSED_PIPE = 141

    @classmethod
    def for_stop_reason(cls, reason: str | None) -> "Exit":
        if reason in ("length", "max_turns", "budget", "loop"):
            return cls.LIMIT
        return {"complete": cls.COMPLETE, "aborted": cls.ABORTED}.get(reason or "", cls.ERROR)


class Failure(click.ClickException):
    """Ends the command with a message and no traceback."""

    def __init__(self, message: str, status: Exit = Exit.ERROR) -> None:
        super().__init__(printable(message))
        self.exit_code = status  # type: ignore[misc]
