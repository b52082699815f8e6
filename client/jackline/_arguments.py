"""Python arguments in the wire's form."""

import base64
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jackline_protocol._functions import FunctionTool, schema_of
from jackline_protocol._text import clean_text

from ._errors import ServerError

ImageSource = bytes | str | os.PathLike[str]

_MAX_IMAGE_BYTES = 12 * 1024 * 1024  # what a frame holds, in base64
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
}


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def wire_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("_(.)", lambda match: match[1].upper(), name): _plain(value) for name, value in settings.items()}


def snake_case(text: str) -> str:
    return re.sub("(?<=[a-z])[A-Z]", lambda match: f"_{match[0].lower()}", text)


@contextmanager
def python_names() -> Iterator[None]:
    """A server that refuses a setting names it as the wire does, which is not what the caller typed."""
    try:
        yield
    except ServerError as error:
        if not error.message.startswith("bad settings: "):
            raise
        advice, got, value = error.message.partition(", got ")
        raise ServerError(error.code, snake_case(advice) + got + value) from None


def _plain(value: Any) -> Any:
    if isinstance(value, FunctionTool):
        parameters = schema_of(value.arguments) if value.schema is None else value.schema
        traits = {"risk": value.risk, "repeatable": value.repeatable, "verifies": value.verifies}
        return {"name": value.name, "description": value.description, "parameters": parameters, **traits}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if callable(value):
        raise TypeError(f"{getattr(value, '__name__', value)!r} is not a tool; put @jackline.tool on the function")
    return os.path.abspath(value) if isinstance(value, os.PathLike) else value


def wire_input(text: str, images: Sequence[ImageSource]) -> dict[str, Any]:
    if not isinstance(text, str):
        raise TypeError(f"the text must be a str, not {type(text).__name__}")
    if isinstance(images, bytes | str | os.PathLike):
        raise TypeError("images is a list: put the one image in brackets")
    return given(text=clean_text(text), images=[_image(source) for source in images] or None)


def _image(source: ImageSource) -> dict[str, str]:
    if isinstance(source, bytes):
        name, data = "an image", source
    else:
        with Path(source).open("rb") as file:
            name, data = os.fspath(source), file.read(_MAX_IMAGE_BYTES + 1)
    if len(data) > _MAX_IMAGE_BYTES:
        raise ValueError(f"{name} is too large to send: scale it down")
    for mime_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return {"data": base64.b64encode(data).decode(), "mimeType": mime_type}
    raise ValueError(f"{name} is not a PNG, JPEG, GIF or WebP picture")
