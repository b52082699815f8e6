"""A copy on disk of what the command under way has printed, so that the model can be told after a crash."""

import os
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 8 * 2**20


class Printed:
    """A session runs one command at a time, so it has one file. A file that is missing means that the output is lost.

    The file is not synced. Its first line names the call, since a loss of power can bring back an earlier call's file.
    The methods block, and none raises `OSError`: a command must not fail for the sake of its copy.
    """

    def __init__(self, session_folder: Path, call_key: str) -> None:
        self._file = session_folder / "printed"
        self._heading = f"{call_key}\n".encode()
        self.room = 0  # the bytes that may still be added

    def begin(self) -> None:
        self.discard()
        with suppress(OSError):
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._file.touch(0o600, exist_ok=False)
            self._file.write_bytes(self._heading)
            self.room = MAX_BYTES

    def add(self, data: bytes) -> None:
        try:
            with open(self._file, "ab", opener=lambda path, flags: os.open(path, flags & ~os.O_CREAT)) as file:
                self.room -= file.write(data[: self.room])
        except OSError:
            self.discard()

    def read(self) -> bytes | None:
        with suppress(OSError):
            if (data := self._file.read_bytes()).startswith(self._heading):
                return data.removeprefix(self._heading)
        return None

    def discard(self) -> None:
        self.room = 0
        with suppress(OSError):
            self._file.unlink()
