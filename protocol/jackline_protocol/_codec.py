"""Messages to and from framed bytes.

What a decoder yields depends only on the bytes, never on how they were cut into chunks. Every message ahead of a bad
frame is delivered, on the error's `messages` if they share its chunk, and nothing after it is: a decoder that has
failed stays failed. The public encoders check a message against the types that the decoders use, so one side cannot
send a shape that the other refuses. The builders at the end of the module skip that check for speed: they join fixed
envelopes to payloads that are already encoded.
"""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

from msgspec import UNSET, Struct

from ._cbor import MAX_ITEMS, decode_counted, encode_cbor, encode_nested
from ._errors import ProtocolValidationError, convert
from ._frames import MAX_FRAME_LENGTH, FrameDecoder, frame
from ._messages import (
    Attachment,
    Cancel,
    ClientHello,
    ClientMessage,
    HelloError,
    Request,
    Response,
    ServerHello,
    ServerMessage,
    ServiceUpdate,
)

MessageT = TypeVar("MessageT")


def by_tag(*kinds: type[Struct]) -> dict[Any, type[Struct]]:
    # Choosing the type here is several times faster than having msgspec resolve a union at each call.
    return {kind.__struct_config__.tag: kind for kind in kinds}


_FROM_CLIENT = by_tag(ClientHello, Request, Cancel)
_FROM_SERVER = by_tag(ServerHello, HelloError, Response, ServiceUpdate, Attachment)


def convert_tagged(value: Any, kinds: Mapping[Any, type[Struct]]) -> Any:
    tag = value.get("type") if type(value) is dict else None
    if type(tag) is not str or tag not in kinds:
        raise ProtocolValidationError("schema", f"expected a map whose `type` is one of {', '.join(kinds)}")
    return convert(value, kinds[tag])


class _MessageDecoder(Generic[MessageT]):
    __slots__ = ("_frames", "_items", "_max_items")
    _kinds: ClassVar[dict[Any, type[Struct]]]

    def __init__(self, max_frame_length: int = MAX_FRAME_LENGTH, max_items: int = MAX_ITEMS) -> None:
        self._frames = FrameDecoder(max_frame_length)
        self._max_items = max_items
        self._items = 0  # how many CBOR items the messages of the last push held

    def push(self, chunk: bytes) -> list[MessageT]:
        """Return the messages that `chunk` completes. An error holds those ahead of the bad frame in `messages`."""
        failure, self._items = None, 0
        try:
            payloads = self._frames.push(chunk)
        except ProtocolValidationError as error:
            failure, payloads = error, list(error.messages)
        messages: list[MessageT] = []
        for payload in payloads:
            try:
                value, items = decode_counted(payload, self._max_items)
                messages.append(convert_tagged(value, self._kinds))
                self._items += items
            except ProtocolValidationError as error:
                error.frame_length = len(payload)
                failure = self._frames._fail(error)
                break
        if failure is not None:
            failure.messages = messages
            raise failure
        return messages

    def end(self) -> None:
        """Say that the stream is over. Raises if it stopped inside a frame."""
        self._frames.end()


class ClientMessageDecoder(_MessageDecoder[ClientMessage]):
    """Decodes what a client sends. Once it has raised, it always raises: make a new one."""

    __slots__ = ()
    _kinds = _FROM_CLIENT


class ServerMessageDecoder(_MessageDecoder[ServerMessage]):
    """Decodes what a server sends. Once it has raised, it always raises: make a new one."""

    __slots__ = ()
    _kinds = _FROM_SERVER


def encode_client_message(message: ClientMessage | dict[str, Any]) -> bytes:
    """Returns the frame for a message, or for a dict in the wire's form. Raises `ProtocolValidationError`."""
    return _encode(message, _FROM_CLIENT)


def encode_server_message(message: ServerMessage | dict[str, Any]) -> bytes:
    """Returns the frame for a message, or for a dict in the wire's form. Raises `ProtocolValidationError`."""
    return _encode(message, _FROM_SERVER)


def _encode(message: Any, kinds: dict[Any, type[Struct]]) -> bytes:
    value = _as_map(message) if isinstance(message, Struct) else message
    encoded = frame(encode_cbor(value))
    if isinstance(value, dict) and isinstance(version := value.get("version"), float) and version.is_integer():
        value = {**value, "version": int(version)}
    convert_tagged(value, kinds)
    return encoded


def _as_map(message: Struct) -> dict[str, Any]:
    # Not msgspec.to_builtins, which would turn bytes and dates in a payload into text instead of refusing them.
    tag = message.__struct_config__.tag
    fields: dict[str, Any] = {} if tag is None else {"type": tag}
    for name, key in zip(message.__struct_fields__, message.__struct_encode_fields__, strict=True):
        if (value := getattr(message, name)) is not UNSET:
            fields[key] = _as_map(value) if isinstance(value, Struct) else value
    return fields


# The hot messages are joined from parts, so that a payload is encoded once however many envelopes carry it.


def _keys(*texts: str) -> bytes:
    return b"".join(map(encode_cbor, texts))


_REQUEST_HEAD = b"\xa4" + _keys("type", "request", "id")
_TARGET_KEY, _CALL_KEY, _UPDATE_KEY = _keys("target"), _keys("call"), _keys("update")
_RESPONSE_HEAD = _keys("type", "response", "id")
_OK = _keys("ok") + b"\xf5"
_OK_RESULT = _OK + _keys("result")
_STATE_HEAD = b"\xa4" + _keys("type", "state", "member")
_SEQUENCE_KEY, _OPS_KEY = _keys("sequence"), _keys("ops")
_UPDATE_HEAD = b"\xa3" + _keys("type", "service_update", "subscriptionId")


def encode_payload(value: Any) -> bytes:
    """Encode a call, target, result or update, for one of the builders below to put in its envelope."""
    return encode_nested(value, 1)


def _text(text: str) -> bytes:
    if len(text) < 24 and text.isascii():
        return (chr(0x60 + len(text)) + text).encode()
    return _head(0x60, len(text)) + text.encode() if text.isascii() else encode_cbor(text)


def _head(major: int, number: int) -> bytes:
    """The shortest head of an item. Each call of cbor2 builds an encoder, which costs more than all of this."""
    if number < 24:
        return (major | number).to_bytes()
    width = 0 if number < 2**8 else 1 if number < 2**16 else 2 if number < 2**32 else 3
    return (major | 24 + width).to_bytes() + number.to_bytes(1 << width)


def request_frame(request_id: str, target: bytes, call: bytes) -> bytes:
    return frame(b"".join((_REQUEST_HEAD, _text(request_id), _TARGET_KEY, target, _CALL_KEY, call)))


def result_frame(request_id: str, result: bytes | None) -> bytes:
    if result is None:
        return frame(b"".join((b"\xa3", _RESPONSE_HEAD, _text(request_id), _OK)))
    return frame(b"".join((b"\xa4", _RESPONSE_HEAD, _text(request_id), _OK_RESULT, result)))


def state_update(member: str, sequence: int, ops: Any) -> bytes:
    """The update for one batch of ops. `sequence` is the sender's own count, so only the ops need checking."""
    return b"".join((_STATE_HEAD, _text(member), _SEQUENCE_KEY, _head(0, sequence), _OPS_KEY, encode_nested(ops, 2)))


def append_update(member: str, sequence: int, path: tuple[str | int, ...], text: str) -> bytes:
    """What `state_update` makes of a lone append, which is nearly every update of a stream."""
    return b"".join((_STATE_HEAD, _text(member), _SEQUENCE_KEY, _head(0, sequence), _append_at(path), _text(text)))


@functools.lru_cache(maxsize=256)
def _append_at(path: tuple[str | int, ...]) -> bytes:
    return _OPS_KEY + b"\x81\x83" + _text("a") + encode_nested(path, 4)


def update_head(subscription_id: str) -> bytes:
    """What goes between the length prefix and the update in each `service_update` of a subscription."""
    return _UPDATE_HEAD + _text(subscription_id) + _UPDATE_KEY
