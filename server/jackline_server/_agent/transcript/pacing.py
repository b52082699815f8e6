"""Merging the tokens of a fast model, since every update costs the server and each client the same."""

import itertools
import math
from collections.abc import Callable

import trio

_INTERVAL = 0.016  # seconds: about a frame of a display
_Show = Callable[[str], None]


class Pacer:
    """A token that follows a pause is shown at once. Others wait for the interval's end, while `run` runs."""

    def __init__(self) -> None:
        self._held: list[tuple[_Show, str]] = []
        self._due = -math.inf
        self._holding = trio.Event()

    def add(self, show: _Show, text: str) -> None:
        if self._held:
            self._held.append((show, text))
        elif (now := trio.current_time()) >= self._due:
            self._due = now + _INTERVAL
            show(text)
        else:
            self._held.append((show, text))
            self._holding.set()

    def flush(self) -> None:
        held, self._held = self._held, []
        for show, pieces in itertools.groupby(held, lambda piece: piece[0]):
            show("".join(text for _, text in pieces))
            self._due = trio.current_time() + _INTERVAL

    async def run(self) -> None:
        while True:
            await self._holding.wait()
            await trio.sleep_until(self._due)
            self._holding = trio.Event()
            self.flush()
