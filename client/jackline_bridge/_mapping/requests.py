"""What a request asks for, in the terms of neither protocol."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
Json = dict[str, Any]

_MAX_ID = 200


class Refusal(Exception):
    """A request that is answered with an HTTP status, before any stream begins."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message


class Shape(msgspec.Struct, rename="camel"):
    """A part of a request's body. Both protocols let a sender add fields, so unknown ones are ignored."""


@dataclass(frozen=True)
class Message:
    """A user's message."""

    id: str
    text: str
    images: list[bytes] = field(default_factory=list, repr=False)


def bad_request(message: str) -> Refusal:
    return Refusal(400, "bad_request", message)


def read_body(body: bytes, shape: type[T]) -> T:
    try:
        value = json.loads(body)  # msgspec would refuse half of an emoji, which a page can leave in any old message
    except (ValueError, RecursionError):
        raise bad_request("the body is not JSON") from None
    return read_part(value, shape, "the body")


def read_part(value: Any, shape: type[T], what: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise bad_request(f"{what} is not as the protocol has it: {error}") from None


def checked_id(text: str, what: str) -> str:
    if not (0 < len(text) <= _MAX_ID and text.isprintable()):
        raise bad_request(f"{what} must have 1 to {_MAX_ID} printable characters")
    return text


def make_message(id: str, texts: list[str], images: list[bytes]) -> Message:
    text = storable("\n\n".join(texts))
    if not text.strip() and not images:
        raise bad_request("the message is empty")
    return Message(checked_id(id, "a message's id"), text, images)


def storable(text: str) -> str:
    """Returns the text as the server would store it, with a stand-in for each lone surrogate."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_text(value: Any) -> str:
    return storable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def from_base64(data: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        raise bad_request("an image's data is not base64") from None


def from_data_url(url: str) -> bytes:
    """The bridge fetches no URL, or a page could make it read from its own network."""
    kind, marker, data = url.partition(";base64,")
    if not (kind.startswith("data:image/") and marker):
        raise bad_request("a file must be a PNG, JPEG, GIF or WebP image, sent as base64 data and not as a link")
    return from_base64(data)


def data_url(image: dict[str, str]) -> str:
    return f"data:{image['mimeType']};base64,{image['data']}"
