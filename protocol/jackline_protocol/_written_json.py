"""JSON that a person wrote. An error says what to change, and quotes no value."""

import json
import unicodedata
from typing import Any


def parse_written_json(text: str) -> Any:
    """Raises `JSONDecodeError`, or `ValueError` for a key that appears twice, whose first value would be lost."""
    return json.loads(text, object_pairs_hook=_unique)


def explain_json(error: json.JSONDecodeError) -> str:
    return f"line {error.lineno}, column {error.colno}: {_why(error)}"


def _why(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos :][:1]
    if not error.doc.strip():
        return "the file is empty"
    if found == "`":
        return "remove the Markdown fence"
    if found in ("/", "#"):
        return "JSON has no comments; remove this one"
    if "trailing comma" in error.msg or (found in ("}", "]") and error.doc[: error.pos].rstrip().endswith(",")):
        return "remove the comma before the closing bracket"
    if found == "'" or not found.isascii():
        return f"found a {unicodedata.name(found, 'control').lower()}; use plain spaces and double quotes"
    return error.msg


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} appears twice; remove one")
        table[key] = value
    return table
