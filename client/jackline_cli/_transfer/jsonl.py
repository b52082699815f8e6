"""Jackline's own format: a header, then the journal's entries, one a line."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from .lines import BadLine, Line

TYPE = "jackline.session"
VERSION = 1


def header(session: dict[str, Any], entries: int) -> dict[str, Any]:
    facts = {key: session[key] for key in ("sessionId", "name", "createdAt")}
    return {"type": TYPE, "version": VERSION, **facts, "entries": entries}


def line(value: dict[str, Any]) -> str:
    return json.dumps(value, separators=(",", ":")) + "\n"  # ASCII, which no terminal obeys and no shell recodes


def entries(first: Line, rest: Iterator[Line], warn: Callable[[str], None]) -> Iterator[Line]:
    number, head = first
    if not isinstance(head.get("version"), int | float):
        raise BadLine(number, "the header's version is not a number")
    if head["version"] != VERSION:
        raise BadLine(number, f"this Jackline reads exports of version {VERSION}; upgrade it to read a newer one")
    count = 0
    for each in rest:
        count += 1
        yield each
    if isinstance(expected := head.get("entries"), int) and count < expected:
        warn(f"The file ends early: it holds {count:,} of the {expected:,} entries that were exported.")
