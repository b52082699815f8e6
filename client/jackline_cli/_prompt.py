"""The prompt, from the command's words and standard input, its images, and the schema of its result."""

import base64
import json
import os
import select
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from jackline._arguments import wire_input
from jackline_protocol import ProtocolValidationError, encode_cbor
from jackline_protocol._frames import MAX_FRAME_LENGTH
from jackline_protocol._text import decode_saved_text
from jackline_protocol._written_json import explain_json, parse_written_json

from ._exits import Exit, Failure
from ._terminal import note

image_option = click.option(
    "--image",
    "image_files",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path, readable=False),
    help="Send a PNG, JPEG, GIF or WebP picture with the prompt. Repeatable.",
)


def read_images(paths: Sequence[Path]) -> list[bytes]:
    """Now, so that a bad one starts nothing."""
    try:
        found = wire_input("", [path.expanduser() for path in paths]).get("images", [])
    except OSError as error:
        raise Failure(f"cannot read the image {error.filename}: {error.strerror}", Exit.WRONG_USE) from None
    except ValueError as error:
        raise Failure(str(error), Exit.WRONG_USE) from None
    return [base64.b64decode(image["data"]) for image in found]


def uses_stdin(words: Sequence[str]) -> bool:
    return "-" in words or not (words or os.isatty(0))


def read_prompt(words: Sequence[str], *, may_be_empty: bool = False) -> str:
    text = " ".join(word for word in words if word != "-")
    if uses_stdin(words):
        parts = [text, _read_stdin().rstrip("\n")]
        text = "\n\n".join(filter(None, parts[::-1] if words[:1] == ("-",) else parts))
    elif _input_waits():
        note("Standard input is not read beside a prompt. To send it too, add - after the prompt.")
    if not (text.strip() or may_be_empty):
        raise click.UsageError('there is no prompt. Write one, as in: jackline ask "Fix the failing test"')
    return text


def read_schema(path: Path) -> dict[str, Any]:
    """Whether the object is a valid JSON Schema is for the server to say."""
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_FRAME_LENGTH + 1)
        if len(data) > MAX_FRAME_LENGTH:
            raise ValueError("it is far too large for a schema")
        schema = parse_written_json(decode_saved_text(data))
        if not isinstance(schema, dict):
            raise ValueError('a JSON Schema is an object, such as {"type": "string"}')
        encode_cbor(schema)
    except OSError as error:
        problem = str(error.strerror)
    except json.JSONDecodeError as error:
        problem = f"it is not valid JSON: {explain_json(error)}"
    except ProtocolValidationError as error:
        problem = error.reason
    except (ValueError, RecursionError) as error:
        problem = str(error)
    else:
        return schema
    raise Failure(f"cannot use the schema in {path}: {problem}", Exit.WRONG_USE)


def _read_stdin() -> str:
    with open(0, "rb", closefd=False) as stdin:
        data = stdin.read(MAX_FRAME_LENGTH + 1)
    try:
        if len(data) > MAX_FRAME_LENGTH:
            raise ValueError(f"it is over {MAX_FRAME_LENGTH >> 20} MiB; save it in the workspace, and name the file")
        return decode_saved_text(data)
    except ValueError as error:
        raise Failure(f"cannot use standard input: {error}", Exit.WRONG_USE) from None


def _input_waits() -> bool:
    with suppress(OSError):
        found = os.fstat(0)
        if stat.S_ISFIFO(found.st_mode):
            poll = select.poll()
            poll.register(0, select.POLLIN)
            return any(flags & select.POLLIN for _, flags in poll.poll(0))
        return stat.S_ISREG(found.st_mode) and found.st_size > 0
    return False
