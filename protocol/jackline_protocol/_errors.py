"""The one error of the wire, and wording for it that cannot quote a payload."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

Layer = Literal["length", "encoding", "schema"]

# These messages of msgspec are built from the schema alone. Its others can quote the input.
_SAFE_WORDING = re.compile(r"(Expected `|Object missing required field `)[^\n]{1,300}\Z")


class ProtocolValidationError(Exception):
    """Bytes or a value that the protocol forbids.

    `layer` is the stage that refused it. `frame_length` is the declared length, when one was read. `phase` is set by
    a connection. `messages` holds the good messages that came before the bad frame in the same chunk.
    """

    def __init__(self, layer: Layer, reason: str, frame_length: int | None = None, phase: str | None = None) -> None:
        super().__init__(layer, reason)
        self.layer: Layer = layer
        self.reason = reason
        self.frame_length = frame_length
        self.phase = phase
        self.messages: Sequence[Any] = []

    def __str__(self) -> str:
        frame = "" if self.frame_length is None else f" in a frame of {self.frame_length} bytes"
        phase = "" if self.phase is None else f" (phase: {self.phase})"
        return f"{self.layer} error{frame}{phase}: {self.reason}"


def convert(value: Any, schema: Any) -> Any:
    """Check `value` against a type. The error says what is wrong in the schema's words alone."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        reason = _without_input(str(error))
    # Raised out here so that msgspec's error is not even the context of ours.
    raise ProtocolValidationError("schema", reason)


def _without_input(message: str) -> str:
    if _SAFE_WORDING.match(message):
        return message
    if message.startswith("Object contains unknown field"):
        return "a map has a key that is not allowed"
    return "a value is not one of those allowed"
