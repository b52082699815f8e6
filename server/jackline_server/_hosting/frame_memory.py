"""The memory that all connections share for frames that have not arrived whole.

A large frame is given room for its whole length before more of it is read, so two frames never wait for each other.
The smallest waiting frame goes first, and none takes more than half of what is free, which leaves room for smaller
ones. While a frame waits, those that have held their room for too long lose it, oldest first.
"""

import bisect
from collections.abc import Callable

import trio
from msgspec import Struct, field

FREE_OF_CHARGE = 64 * 1024  # bytes: a frame up to this size needs no room
PATIENCE = 5.0  # seconds
_LOOK_EVERY = 0.5  # seconds

Evict = Callable[[], None]


class _Claim(Struct, eq=False):
    size: int
    evict: Evict
    granted: trio.Event = field(default_factory=trio.Event)
    granted_at: float = 0.0


class FrameMemory:
    """A connection has one claim at most. It is known by `evict`, the function that closes the connection."""

    def __init__(self, limit: int) -> None:
        self._free = limit
        self._turn = trio.StrictFIFOLock()
        self._waiting: list[_Claim] = []  # smallest first
        self._held: dict[Evict, _Claim] = {}  # oldest first

    async def claim(self, size: int, evict: Evict) -> None:
        """Wait until there is room. A connection that has its room already waits only for its turn to read."""
        if evict in self._held:
            async with self._turn:  # so that many large frames are not all read in one pass of the event loop
                return
        claim = _Claim(size, evict)
        bisect.insort(self._waiting, claim, key=lambda each: each.size)
        self._grant()
        try:
            while not claim.granted.is_set():
                with trio.move_on_after(_LOOK_EVERY):
                    await claim.granted.wait()
                self._evict_overdue()
        finally:
            if not claim.granted.is_set():
                self._waiting.remove(claim)

    def release(self, evict: Evict) -> None:
        if (claim := self._held.pop(evict, None)) is not None:
            self._free += claim.size
            self._grant()

    def _grant(self) -> None:
        while self._waiting and (self._waiting[0].size * 2 <= self._free or not self._held):
            claim = self._waiting.pop(0)
            self._free -= claim.size
            self._held[claim.evict] = claim
            claim.granted_at = trio.current_time()
            claim.granted.set()

    def _evict_overdue(self) -> None:
        while self._waiting and (oldest := next(iter(self._held.values()))).granted_at + PATIENCE < trio.current_time():
            self.release(oldest.evict)
            oldest.evict()
