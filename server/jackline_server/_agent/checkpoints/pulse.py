"""Leaving a trace of when the server died, so that what a person edits afterwards is not taken for a step's work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

_PERIOD = 1.0  # seconds


class Pulse:
    """Keeps touching a file for each step that is under way. Its task lives in `nursery` while there is one."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._files: set[Path] = set()
        self._is_beating = False

    @contextmanager
    def on(self, file: Path) -> Iterator[None]:
        self._files.add(file)
        if not self._is_beating:
            self._is_beating = True
            self._nursery.start_soon(self._beat)
        try:
            yield
        finally:
            self._files.discard(file)

    async def _beat(self) -> None:
        await trio.sleep(_PERIOD)
        while self._files:
            await trio.to_thread.run_sync(_touch, list(self._files))
            await trio.sleep(_PERIOD)
        self._is_beating = False


def _touch(files: list[Path]) -> None:
    for file in files:
        with suppress(OSError):
            os.utime(file)
