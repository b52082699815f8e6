"""Waiting for many model streams at once.

To wake the event loop for a token costs about as much as to handle the token. So the streams are looked at in rounds,
which are further apart the more streams there are, and all tokens of a round share one turn of the loop.

There is no task for this: the reader that has waited longest runs the rounds, until it has something to read itself.
"""

import math
import selectors
import socket
from contextlib import suppress
from typing import Any

import trio
from trio.lowlevel import Abort, Task

_PAUSE_PER_STREAM = 0.00005  # seconds
_SHORTEST_PAUSE = 0.001  # a shorter one is skipped
_LONGEST_PAUSE = 0.01


class Rounds:
    def __init__(self) -> None:
        self._selector: Any = selectors.DefaultSelector()  # epoll or kqueue, which can itself be waited for
        self._watched: set[socket.socket] = set()
        self._parked: dict[socket.socket, Task] = {}  # the oldest first
        self._leader: socket.socket | None = None
        self._due = -math.inf

    async def wait_readable(self, stream: socket.socket) -> None:
        """It may also return when there is nothing to read."""
        if stream not in self._watched:
            self._selector.register(stream, selectors.EVENT_READ)
            self._watched.add(stream)
        if self._leader is None:
            self._leader = stream
        try:
            if self._leader is not stream:
                await self._park(stream)
            while self._leader is stream and not await self._round():
                pass
        finally:
            if self._leader is stream:
                self._leader = next(iter(self._parked), None)
                if self._leader is not None:
                    trio.lowlevel.reschedule(self._parked.pop(self._leader))

    def forget(self, stream: socket.socket) -> None:
        """Call it before closing a socket, once nobody waits for it."""
        with suppress(KeyError):
            self._watched.remove(stream)
            self._selector.unregister(stream)

    async def _park(self, stream: socket.socket) -> None:
        def on_cancel(_: object) -> Abort:
            del self._parked[stream]
            return Abort.SUCCEEDED

        self._parked[stream] = trio.lowlevel.current_task()
        await trio.lowlevel.wait_task_rescheduled(on_cancel)

    async def _round(self) -> bool:
        """Wake the readers whose streams are ready. Returns whether the leader's own is."""
        if trio.current_time() < self._due:
            await trio.sleep_until(self._due)
        await trio.lowlevel.wait_readable(self._selector)
        pause = min(len(self._parked) * _PAUSE_PER_STREAM, _LONGEST_PAUSE)
        self._due = trio.current_time() + pause * (pause >= _SHORTEST_PAUSE)
        ready = [key.fileobj for key, _ in self._selector.select(0)]
        for stream in ready:
            if stream in self._parked:
                trio.lowlevel.reschedule(self._parked.pop(stream))
            elif stream is not self._leader:  # nobody waits for it, and its unread bytes would start round after round
                self.forget(stream)
        return self._leader in ready
