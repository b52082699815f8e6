"""A captured byte stream, frame by frame."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jackline_protocol import FrameDecoder, ProtocolValidationError, decode_cbor
from jackline_protocol._codec import _FROM_CLIENT, _FROM_SERVER, convert_tagged

_KINDS = {"client": _FROM_CLIENT, "server": _FROM_SERVER}
_HIDDEN = "(hidden)"
_ROUTING = {"call": ("serviceId", "member"), "update": ("type", "member", "sequence"), "error": ("code",), "result": ()}


class Frame(NamedTuple):
    offset: int
    length: int | None
    text: str
    refused: bool = False


def frames(chunks: Iterable[bytes], sender: str | None, *, payloads: bool) -> Iterator[Frame]:
    """Goes on past a bad payload, since its length still says where the next frame starts."""
    offset = 0
    try:
        for payload in _split(chunks):
            message = None
            try:
                message = decode_cbor(payload)
                guess = sender or _sender_of(message)
                convert_tagged(message, _KINDS[guess])
                sender = guess
                yield Frame(offset, len(payload), json.dumps(message if payloads else _envelope(message)))
            except ProtocolValidationError as error:
                content = payload.hex() if message is None else json.dumps(message)
                text = f"{error.layer} error: {error.reason}" + (f": {content}" if payloads else "")
                yield Frame(offset, len(payload), text, refused=True)
            offset += 4 + len(payload)
    except ProtocolValidationError as error:
        yield Frame(offset, error.frame_length, f"{error.layer} error: {error.reason}", refused=True)


def _split(chunks: Iterable[bytes]) -> Iterator[bytes]:
    decoder = FrameDecoder()
    try:
        for chunk in chunks:
            yield from decoder.push(chunk)
        decoder.end()
    except ProtocolValidationError as error:
        yield from error.messages
        raise


def _sender_of(message: Any) -> str:
    match message:
        case {"type": "hello", "serverId": _}:
            return "server"
        case {"type": "hello" | "request" | "cancel"}:
            return "client"
    return "server"


def _envelope(message: dict[str, Any]) -> dict[str, Any]:
    return {key: _routing(value, _ROUTING[key]) if key in _ROUTING else value for key, value in message.items()}


def _routing(value: Any, keys: tuple[str, ...]) -> Any:
    if not keys or not isinstance(value, dict):
        return _HIDDEN
    shown = {key: value[key] for key in keys if isinstance(value.get(key), str | int)}
    return shown | {key: _HIDDEN for key in ("args", "ops", "snapshot", "instance", "message") if key in value}
