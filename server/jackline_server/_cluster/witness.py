"""The marks and the generation of `lineage`, as files in the data folder that all nodes share. Everything here blocks.

Each use opens its file anew, because that is when a network file system shows one host what another has written.
"""

import os
import re
import tempfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from jackline_disk import publish, sync, sync_name

from .lineage import Mark

_MARK_BYTES = 200  # a mark is overwritten in place, so all have one size
_MARK_NAME = re.compile(r"([0-9]+)-([0-9]+)\.mark")


class Witness:
    """Its methods raise `OSError`."""

    def __init__(self, data: Path, place: str) -> None:
        self._folder = data / "commits" / place.replace("/", "-")
        self._generation = self._folder / "generation"
        for folder in (data, self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def generation(self) -> int:
        try:
            return int(self._generation.read_bytes())
        except (FileNotFoundError, ValueError):
            return 0

    def announce(self, generation: int) -> None:
        descriptor, draft = tempfile.mkstemp(dir=self._folder)
        with open(descriptor, "w") as file:
            file.write(str(generation))
        publish(draft, self._generation)

    def marks(self) -> list[Mark | None]:
        """A damaged mark is None."""
        marks = []
        for path, _, _ in self._mark_files():
            with suppress(FileNotFoundError):  # another node has tidied it away
                if data := path.read_bytes():  # an empty one was only just made
                    body, checksum = data[:_MARK_BYTES], data[_MARK_BYTES:]
                    marks.append(msgspec.json.decode(body, type=Mark) if checksum == _checksum(body) else None)
        return marks

    def leave(self, mark: Mark, *, synced: bool) -> None:
        body = msgspec.json.encode(mark).ljust(_MARK_BYTES)
        descriptor = os.open(self._path(mark), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, body + _checksum(body))
            if synced:
                sync(descriptor)
        finally:
            os.close(descriptor)

    def leave_first(self, mark: Mark) -> None:
        self.leave(mark, synced=True)
        sync_name(self._path(mark))

    def tidy(self, newest: Mark, live: Collection[int]) -> None:
        """Delete the marks of ended nodes. A database that holds the commit of `newest` holds theirs too."""
        for path, generation, epoch in self._mark_files():
            has_ended = generation == newest.generation and epoch < newest.epoch and epoch not in live
            if has_ended or generation < newest.generation:
                path.unlink(missing_ok=True)

    def _mark_files(self) -> list[tuple[Path, int, int]]:
        """Each with its generation and epoch. Copying the folder can add other files, such as macOS's `._NAME`."""
        names = filter(None, map(_MARK_NAME.fullmatch, os.listdir(self._folder)))
        return [(self._folder / name[0], int(name[1]), int(name[2])) for name in names]

    def _path(self, mark: Mark) -> Path:
        return self._folder / f"{mark.generation}-{mark.epoch}.mark"


def _checksum(body: bytes) -> bytes:
    return b"%08x\n" % zlib.crc32(body)
