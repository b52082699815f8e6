"""Sharing threads and processes among sessions.

Work can hold its place for a long time, so taking turns is not enough: most places are kept for sessions that have
none. A session that has one competes for a few extra places. When a pool is full, sessions take turns.
"""

from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar, cast

import trio

T = TypeVar("T")


class Pool(NamedTuple):
    name: str
    places: int
    extra: int  # how many of them can be held beyond each session's first


FILE_THREADS = Pool("file threads", places=32, extra=2)  # few extra, since busy threads slow the event loop
FUNCTION_THREADS = Pool("function threads", places=64, extra=32)
SCHEMA_THREADS = Pool("schema threads", places=4, extra=0)
SCANNERS = Pool("scanners", places=16, extra=1)
CHECKPOINTERS = Pool("checkpointers", places=8, extra=0)  # shared among workspaces, not sessions


class _Places:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._taken = 0
        self._held = Counter[Hashable]()
        self._waiting: dict[Hashable, deque[trio.Event]] = {}  # in the order of the sessions' turns

    async def take(self, session: Hashable) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        granted = trio.Event()
        self._waiting.setdefault(session, deque()).append(granted)
        self._grant()
        try:
            if not granted.is_set():
                await granted.wait()
                await trio.lowlevel.checkpoint_if_cancelled()  # it may have been cancelled since it was woken
        except BaseException:
            if granted.is_set():
                self.give_back(session)
            elif len(self._waiting[session]) > 1:
                self._waiting[session].remove(granted)
            else:
                del self._waiting[session]
            raise

    def give_back(self, session: Hashable) -> None:
        self._taken -= 1
        self._held -= Counter([session])
        self._grant()

    def _grant(self) -> None:
        while self._taken < self._pool.places:
            has_extra = self._taken - len(self._held) < self._pool.extra
            session = next((each for each in self._waiting if has_extra or each not in self._held), None)
            if session is None:
                return
            line = self._waiting.pop(session)
            line.popleft().set()
            self._taken += 1
            self._held[session] += 1
            if line:
                self._waiting[session] = line


_places = trio.lowlevel.RunVar[dict[Pool, _Places] | None]("pools", None)


class Share:
    """One session's use of a pool."""

    def __init__(self, pool: Pool, session: Hashable) -> None:
        if (every := _places.get()) is None:
            _places.set(every := {})
        self._places = every.get(pool) or every.setdefault(pool, _Places(pool))
        self._session = session

    async def on_thread(self, work: Callable[[], T], *, abandon_on_cancel: bool = False) -> T:
        """An abandoned thread keeps its place until it ends."""
        limiter = cast(trio.CapacityLimiter, self)  # trio needs only the next two methods
        return await trio.to_thread.run_sync(work, abandon_on_cancel=abandon_on_cancel, limiter=limiter)

    async def acquire_on_behalf_of(self, _: object) -> None:
        await self._places.take(self._session)

    def release_on_behalf_of(self, _: object) -> None:
        self._places.give_back(self._session)

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        await self._places.take(self._session)
        try:
            yield
        finally:
            self._places.give_back(self._session)
