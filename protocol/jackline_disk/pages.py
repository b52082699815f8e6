"""Wiping the unused middle of the pages of a SQLite file. Everything here blocks.

When SQLite rearranges a page's rows, it leaves old copies of them between the page's list of rows and the rows
themselves. `secure_delete` does not zero those when the row is deleted later, and no statement short of a VACUUM of the
whole file does. SQLite never reads that part of a page, so zeros may be written there, even if the write is cut off.

The layout is that of https://sqlite.org/fileformat2.html, which SQLite promises to keep.
"""

import os
import struct
from collections.abc import Iterable
from contextlib import suppress

from . import sync

PAGE = 4096

_MAP_ENTRY = 5  # bytes in a pointer map for each page: its role, and its parent
_MAP_SPAN = PAGE // _MAP_ENTRY + 1  # a pointer map, and the pages that it describes
_TREE_ROLES = (1, 5)  # the root of a table or an index, and its other pages
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by a page's first byte: inner pages, then leaves
_LOG_HEADER, _FRAME_HEADER = 32, 24
_PAGES_AT_ONCE = 16  # after a read of megabytes, the C allocator keeps that much for every thread that makes one
_ZEROS = bytes(PAGE)


def wipe(file: int, runs: Iterable[range]) -> None:
    """Wipe the pages with these numbers, and sync the file. A file without pointer maps (`auto_vacuum`) is left alone.

    The caller keeps writers out, has emptied the write-ahead log, and sees to it that no connection writes from its
    cache. Closing `file` drops the locks that this process's connections hold on it.
    """
    header = os.pread(file, 100, 0)
    page_size, reserved, largest_root = header[16:18], header[20:21], header[52:56]
    if int.from_bytes(page_size) != PAGE or any(reserved) or not any(largest_root):
        return
    pieces = (run[start : start + _PAGES_AT_ONCE] for run in runs for start in range(0, len(run), _PAGES_AT_ONCE))
    leftovers = [found for piece in pieces for found in _leftovers(file, piece)]
    for offset, length in leftovers:
        os.pwrite(file, _ZEROS[:length], offset)
    if leftovers:
        sync(file)


def wipe_whole(path: str | os.PathLike[str]) -> None:
    """As `wipe`, for a file to which this process has no connection."""
    with open(path, "r+b") as file:
        count = os.fstat(file.fileno()).st_size // PAGE
        wipe(file.fileno(), (range(first, first + _MAP_SPAN) for first in range(2, count + 1, _MAP_SPAN)))


def in_log(path: str | os.PathLike[str]) -> set[int]:
    """Returns the numbers of the pages that a write-ahead log holds."""
    found, frame = set[int](), _FRAME_HEADER + PAGE
    with suppress(FileNotFoundError), open(path, "rb") as log:
        log.seek(_LOG_HEADER)
        while frames := log.read(_PAGES_AT_ONCE * frame):
            found.update(int.from_bytes(frames[start : start + 4]) for start in range(0, len(frames), frame))
    return found - {0}


def _leftovers(file: int, run: range) -> Iterable[tuple[int, int]]:
    """Gives the offset and the length of each unused middle that is not all zeros."""
    data = os.pread(file, len(run) * PAGE, (run.start - 1) * PAGE)
    maps: dict[int, bytes] = {}
    for number, start in zip(run, range(0, len(data) - PAGE + 1, PAGE), strict=False):
        place = (number - 2) % _MAP_SPAN
        if number == 1 or place == 0:  # the schema's first page, or a pointer map
            continue
        if (its_map := number - place) not in maps:
            maps[its_map] = os.pread(file, PAGE, (its_map - 1) * PAGE)
        if maps[its_map][(place - 1) * _MAP_ENTRY] in _TREE_ROLES and data[start] in _HEADER_BYTES:
            rows, end = struct.unpack_from(">HH", data, start + 3)
            begin = _HEADER_BYTES[data[start]] + 2 * rows
            if begin < end <= PAGE and not data.startswith(_ZEROS[: end - begin], start + begin):
                yield (number - 1) * PAGE + begin, end - begin
