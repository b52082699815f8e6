"""Reading JSON Lines as people save them, one line at a time."""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from jackline_protocol._text import clean_text, saved_encoding

Line = tuple[int, dict[str, Any]]  # with its number

_MAX_LINE = 100_000_000  # characters: the largest entry, with each of its bytes escaped
# No JSON text holds a NUL, so one marks the line that cannot be decoded.
codecs.register_error("jackline.mark", lambda error: ("\0", getattr(error, "end", 0)))


class BadLine(Exception):
    def __init__(self, number: int, fault: str) -> None:
        super().__init__(f"line {number}: {fault}")


def read_lines(file: io.BufferedReader, warn: Callable[[str], None]) -> Iterator[Line]:
    encoding = saved_encoding(file.peek(4))
    text = io.TextIOWrapper(file, encoding, errors="jackline.mark")
    began = False
    for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE), ""), 1):
        if len(line) == _MAX_LINE:
            raise BadLine(number, "it is longer than any entry can be")
        if line.isspace():
            continue
        try:
            value = _parse(line)
        except (ValueError, RecursionError):
            if began and not line.endswith("\n"):
                warn(f"The last line, {number}, is torn and was left out.")
                return
            if "\0" in line:
                raise BadLine(number, "it is not text in UTF-8; unpack the file, or save it as UTF-8") from None
            raise BadLine(number, "it is not valid JSON; each line must hold one whole object") from None
        if not isinstance(value, dict):
            raise BadLine(number, "it is not a JSON object; each line must hold one")
        began = True
        yield number, value


def _parse(line: str) -> Any:
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:  # JavaScript writes half a surrogate pair where it has cut a text
        return msgspec.json.decode(clean_text(json.dumps(json.loads(line), ensure_ascii=False)))
