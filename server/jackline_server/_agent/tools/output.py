"""A tool's output: valid text, in bounded memory, with the overflow in a file."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import trio
from msgspec import Struct

from jackline_disk import sync_name, sync_path
from jackline_protocol._text import storable_text

from .printed import Printed
from .terminal import Terminal

EXCERPT_BYTES = 32 * 1024
_BATCH = 1024 * 1024
_LIVE_CHARACTERS = 4096
_HELD_BYTES = 8 * 1024 * 1024
printable = storable_text


class Captured(Struct, frozen=True):
    """`size` and `sha256` are of the whole cleaned output as UTF-8, however little of it was kept."""

    text: str
    size: int
    sha256: str
    file: Path | None


class Output:
    """Bytes are taken as what a program printed, and made plain text. A `str` is kept as it is, escapes included."""

    def __init__(
        self,
        spool: Path,
        on_text: Callable[[str], None],
        *,
        excerpt_bytes: int = EXCERPT_BYTES,
        file_bytes: int = 64 * 1024 * 1024,
        can_be_read: bool = True,
        printed: Printed | None = None,
    ) -> None:
        """The model is told of the file only if it `can_be_read` with one of its tools."""
        self._can_be_read = can_be_read
        self._printed = printed
        self._spool = spool
        self._on_text = on_text
        self._excerpt_bytes = excerpt_bytes
        self._file_bytes = file_bytes
        self._terminal = Terminal()
        self._hash = hashlib.sha256()
        self._size = 0
        self._head = self._tail = b""
        self._unsaved = bytearray()
        self._saved = 0
        self._failure: str | None = None
        self._lock = trio.Lock()

    async def write(self, data: bytes | str) -> None:
        """Add to the output. All of `data` is kept even if this raises `Cancelled`."""
        with trio.CancelScope(shield=True):
            async with self._lock:
                if isinstance(data, bytes) and self._printed is not None and self._printed.room:
                    await trio.to_thread.run_sync(self._printed.add, data)  # before any watcher sees it
                for start in range(0, len(data), _BATCH):
                    self._add(data[start : start + _BATCH])
                    if len(self._unsaved) >= _BATCH:
                        await self._save()
        await trio.lowlevel.checkpoint_if_cancelled()

    async def finish(self) -> Captured:
        async with self._lock:
            self._add("")
            await self._save(is_last=True)
        text = self._excerpt() if self._size > self._excerpt_bytes else self._head.decode()
        return Captured(text, self._size, self._hash.hexdigest(), self._spool if self._saved else None)

    def _plain(self, data: bytes | str) -> tuple[str, str]:
        """Returns the text to show to watchers now, and the text to keep. A `str` ends what a program printed."""
        if not isinstance(data, str):
            return self._terminal.feed(data)
        shown, kept = self._terminal.feed(b"", final=True)
        return shown + data, kept + data

    def _add(self, piece: bytes | str) -> None:
        shown, kept = self._plain(piece)
        if shown:
            self._on_text(printable(shown)[-_LIVE_CHARACTERS:])
        data = printable(kept).encode()
        self._hash.update(data)
        self._head += data[: self._excerpt_bytes - len(self._head)]
        self._tail = (self._tail + data)[-self._excerpt_bytes :]
        if self._failure is None and (room := self._file_bytes - self._size) > 0:
            self._unsaved += data if len(data) <= room else _whole_characters(data[:room]).encode()
        self._size += len(data)

    async def _save(self, *, is_last: bool = False) -> None:
        if (self._unsaved or (is_last and self._saved)) and self._size > self._excerpt_bytes:
            try:
                await trio.to_thread.run_sync(self._append, is_last)
            except OSError as error:
                self._failure = error.strerror or type(error).__name__
            self._unsaved.clear()

    def _append(self, is_last: bool) -> None:
        self._spool.parent.mkdir(0o700, parents=True, exist_ok=True)
        # A repeated call starts its file afresh.
        mode = "ab" if self._saved else "wb"
        with open(self._spool, mode, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(self._unsaved)
        self._saved += len(self._unsaved)
        if is_last:  # an entry is about to name the file
            sync_path(self._spool)
            sync_name(self._spool)

    def _excerpt(self) -> str:
        kept = "All of it is in" if self._saved == self._size else f"Only the first {self._saved:,} bytes are in"
        note = f"Output cut here (max_tool_output_bytes): {self._size:,} bytes in all."
        if self._failure:
            note += f" Saving it failed: {self._failure}."
        elif self._size > self._file_bytes:
            note += f" The file stops at its limit of {self._file_bytes:,} bytes (max_tool_file_bytes)."
        if self._saved and self._can_be_read:
            note += f" {kept} {self._spool} (page it with `read`, using offset and limit)."
        marker = printable(f"\n[... {note} ...]\n")
        half = max(0, self._excerpt_bytes - len(marker.encode())) // 2
        return _whole_characters(self._head[:half]) + marker + _whole_characters(self._tail[len(self._tail) - half :])


class HeldOutput(Output):
    """Keeps what a tool writes in memory, from watchers and from the disk, until a hook has seen it."""

    def __init__(self) -> None:
        super().__init__(Path(os.devnull), lambda text: None)
        self._held = bytearray()

    async def write(self, data: bytes | str) -> None:
        self._add(data)
        await trio.lowlevel.checkpoint()

    def _add(self, piece: bytes | str) -> None:
        data = printable(self._plain(piece)[1]).encode()
        self._held += data[: _HELD_BYTES - len(self._held)]
        self._size += len(data)

    def take(self) -> str:
        self._add("")
        held, size = self._held, self._size
        self._held, self._size = bytearray(), 0
        if size == len(held):
            return held.decode(errors="replace")
        # Whole lines only: a hook would not know half of a secret.
        lines = held[: held.rfind(b"\n") + 1].decode(errors="replace")
        return f"{lines}[... Of {size:,} bytes, only whole lines in the first {_HELD_BYTES >> 20} MiB are kept ...]\n"


def _whole_characters(data: bytes) -> str:
    return data.decode(errors="ignore")
