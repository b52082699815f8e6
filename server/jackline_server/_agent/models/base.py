"""What the loop asks of a model, in no vendor's terms."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from jackline_protocol._entries import Image, Thinking, ToolCall, Usage

# transient: may pass if tried again. overflow: the context is too long. blocked: a person must act (key, credit).
# fatal: the same request would fail the same way. timeout: the watchdog saw silence.
FailureKind = Literal["transient", "overflow", "blocked", "fatal", "timeout"]
Finish = Literal["stop", "tool_calls", "length", "refused"]


@dataclass(frozen=True, slots=True)
class UserMessage:
    text: str
    images: Sequence[Image] = ()


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    """May be empty, and may come from another provider or model than the one now asked."""

    text: str
    tool_calls: Sequence[ToolCall] = ()
    thinking: Sequence[Thinking] = ()
    provider: str = ""
    model: str = ""
    prefix_changed: bool = False  # what precedes it is no longer what the model saw


@dataclass(frozen=True, slots=True)
class ToolMessage:
    call_id: str
    name: str
    text: str
    is_error: bool = False


Message = UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """Each tool call in `messages` is followed by its result, in order, and call ids are distinct."""

    system: str  # the same bytes for every session
    situation: str  # date, paths and project notes: goes after `system`
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    max_output_tokens: int | None = None
    purpose: Literal["turn", "summary"] = "turn"
    turn: int = 0  # answers that the session holds already
    attempt: int = 0  # failed attempts at this turn so far
    thinking: str | None = None  # off, low, medium or high; None leaves it to the model


class ModelError(Exception):
    """A model call that gave no usable answer. `raw` is the provider's own wording, with no key in it."""

    def __init__(
        self, kind: FailureKind, message: str, *, raw: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind: FailureKind = kind
        self.message = message
        self.raw = raw
        self.retry_after = retry_after


@dataclass(slots=True)
class Reply:
    """An answer as it arrives. The loop still reads it after a failure or a cancellation.

    All text put here must be valid Unicode (see `clean_text`), and tool arguments must fit the wire.
    """

    on_text: Callable[[str], None]
    on_thinking: Callable[[str], None]
    on_activity: Callable[[], None]  # the model is alive: feeds the watchdog
    thinking: list[Thinking] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)  # the loop replaces empty and repeated ids
    usage: Usage | None = None
    finish: Finish | None = None
    raw_stop_reason: str | None = None
    on_event: Callable[[str, str], None] | None = None  # gets each raw event's name and data, with no key in them


class Provider(abc.ABC):
    """One model at one vendor. An instance serves many sessions at once."""

    name: str
    model: str

    @abc.abstractmethod
    def encode(self, request: ModelRequest) -> bytes:
        """The exact request body. Pure, so that a past request can be rebuilt from the journal."""

    @abc.abstractmethod
    async def stream(self, body: bytes, reply: Reply) -> None:
        """Fill `reply` and return with `reply.finish` set, or raise `ModelError`.

        Never retries and never times out: the loop does both. Cancellation closes the request's socket.
        """

    async def aclose(self) -> None:  # noqa: B027
        """Release pooled connections."""
