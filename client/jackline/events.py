"""What `Run.events()` yields. Later versions may add kinds, so let a `match` ignore what it does not know."""

from typing import Any

from ._records import RunResult, _Value

__all__ = [
    "Answered",
    "Event",
    "Finished",
    "Notice",
    "Question",
    "Text",
    "TextWithdrawn",
    "Thinking",
    "ToolFinished",
    "ToolOutput",
    "ToolStarted",
]


class Event(_Value, frozen=True, dict=True):
    """The base of all events. Two that say the same are equal, whatever their cursors."""

    @property
    def cursor(self) -> str:
        """With `Run.events(after=cursor)`, any process gets the events that follow this one."""
        return str(self.__dict__.get("cursor", ""))


class Text(Event, frozen=True):
    """More of the model's answer."""

    text: str


class TextWithdrawn(Event, frozen=True):
    """The latest text came from a model call that failed. `text` is exactly what to take off the end."""

    text: str


class Thinking(Event, frozen=True):
    """More of the model's reasoning."""

    text: str


class ToolStarted(Event, frozen=True):
    call_id: str
    tool: str
    arguments: dict[str, Any]


class ToolOutput(Event, frozen=True):
    """A glimpse of a running tool's output. Parts can be skipped; `ToolFinished` has the result."""

    call_id: str
    tool: str
    text: str


class ToolFinished(Event, frozen=True):
    """A tool call's result. A call that was refused has one too, without having started."""

    call_id: str
    tool: str
    text: str
    is_error: bool = False
    effect_unknown: bool = False
    diff: str | None = None
    output_file: str | None = None

    @property
    def images(self) -> list[dict[str, str]]:
        """The pictures in the result, each as `mimeType` and `data` in base64."""
        return list(self.__dict__.get("images", ()))


class Question(Event, frozen=True):
    """The run waits for `Session.answer`. `kind` is approval, question or verdict.

    `open` is false when it had been dealt with before this event was made.
    """

    question_id: str
    kind: str
    call_id: str
    tool: str
    arguments: dict[str, Any]
    text: str
    preview: str | None = None
    open: bool = True


class Answered(Event, frozen=True):
    question_id: str
    decision: str
    text: str = ""

    @property
    def by(self) -> str | None:
        """The principal that gave the answer, or "(server)" after `question_timeout`. Older servers do not say."""
        return self.__dict__.get("by")


class Notice(Event, frozen=True):
    """The server's own words, such as why a model call failed (`kind` is then failed_attempt)."""

    kind: str
    text: str


class Finished(Event, frozen=True):
    """Always the last event."""

    result: RunResult
