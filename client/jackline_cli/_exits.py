"""Exit statuses."""

from collections.abc import Iterable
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


def no_such(kind: str, name: str, known: Iterable[str], ctx: click.Context | None) -> click.UsageError:
    from jackline_protocol._advice import did_you_mean  # here, so that --help starts without the protocol

    return click.UsageError(f"No such {kind} {name!r}. {did_you_mean(name, known)}".strip(), ctx)


def reworded(error: click.UsageError) -> click.UsageError:
    """A mistyped flag gets the same suggestion as a mistyped key or variable."""
    if not isinstance(error, click.NoSuchOption) or error.ctx is None:
        return error
    params = error.ctx.command.get_params(error.ctx)
    flags = [flag for param in params for flag in (*param.opts, *param.secondary_opts) if flag.startswith("--")]
    return no_such("option", error.option_name, flags if len(error.option_name) > 2 else [], error.ctx)
