"""A place among a run's events, as text that another process can go on from."""

import re
from typing import NamedTuple

_FORM = re.compile(r"(\d{1,15})\.(\d{1,7})\.(\d{1,10})\.(\d{1,7})\.([01])\.([^.]*)\.(.+)", re.ASCII | re.DOTALL)


class Cursor(NamedTuple):
    entry_id: int = 0  # every entry of the run up to this one has been told
    text_length: int = 0  # of the answer under way, as far as it has been told
    text_checksum: int = 0
    thought_length: int = 0
    finished: int = 0  # 1 after the last event
    draft_id: str = ""  # which answer is under way
    run_id: str = ""

    def __str__(self) -> str:
        return ".".join(map(str, self))


def parse_cursor(text: str, run_id: str) -> Cursor:
    if not isinstance(text, str) or (found := _FORM.fullmatch(text)) is None:
        raise ValueError("after must be the cursor of an event")
    entry_id, text_length, text_checksum, thought_length, finished = map(int, found.groups()[:5])
    if found[7] != run_id:
        raise ValueError("that cursor is of another run")
    return Cursor(entry_id, text_length, text_checksum, thought_length, finished, found[6], run_id)
