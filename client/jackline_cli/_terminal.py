"""Text from models, tools and servers, made harmless for a terminal."""

import json
import re
import sys
from typing import Any

# Controls, and the marks that reorder a line. Each is replaced alone, so it does not matter where a stream is split.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LINE_WIDTH = 160


def printable(text: str) -> str:
    """Controls are shown, not dropped: a person who approves a command must see all of it."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int = _LINE_WIDTH) -> str:
    line = " ".join(text.split())
    return printable(line if len(line) <= width else line[: width - 3] + "...")


def note(text: str) -> None:
    """Progress goes to stderr, so that stdout holds only what was asked for."""
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)  # ASCII, so controls are escaped too


def print_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
