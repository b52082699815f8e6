"""Which waiting jobs go into the store's next batch. No I/O.

Each sharer, which is a session or a connection, has a line of its own. A batch takes a little from the front of every
line, so a job waits for its own sharer's earlier jobs and for one turn of the others. Jobs of different sharers may
overtake each other.
"""

from collections import deque
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")

# Whom the current task works for. None is the server itself.
sharer: ContextVar[object] = ContextVar("sharer", default=None)

SHARE = 64 * 1024  # bytes of a turn. A job of this size or more is large.
_LEAST = SHARE // 16  # what the smallest job counts as
_LARGE_BYTES = 8 * SHARE  # a batch that holds so much takes no further large job
_JOBS = 64  # in a batch. Its writes are all applied to memory at once, which holds up the event loop.


class FairQueue(Generic[T]):
    def __init__(self) -> None:
        self._lines: dict[object, deque[tuple[T, int]]] = {}  # whoever was served longest ago comes first

    def __len__(self) -> int:
        """How many sharers wait."""
        return len(self._lines)

    def add(self, whose: object, job: T, size: int) -> None:
        self._lines.setdefault(whose, deque()).append((job, max(size, _LEAST)))

    def take(self) -> list[T]:
        """The next batch, which is empty only if the queue is."""
        batch: list[T] = []
        served, room = [], _LARGE_BYTES
        for whose, line in self._lines.items():
            share = SHARE
            while line and share > 0 and (room > 0 or line[0][1] < SHARE):
                job, size = line.popleft()
                batch.append(job)
                share -= size
                room -= size if size >= SHARE else 0
            if share < SHARE:
                served.append(whose)
            if len(batch) >= _JOBS:
                break
        for whose in served:
            if line := self._lines.pop(whose):
                self._lines[whose] = line
        return batch
