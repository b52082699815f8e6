"""Keeping up with the other nodes, by asking the database."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import trio

from .._hosting import Host, HostedSession, ServiceError
from .._sessions import DIRECTORY_SIZE, Directory, Registry
from .._store import Sql, StoreError, journal, tokens
from .._store.journal import SessionRow, Summary, Want
from .._store.tokens import TokenRow
from . import leases
from .term import Term

_POLL = 0.5  # seconds
_REST = 0.02  # between polls, however many connections ask for one
_SWEEP_POLL = 2.0
_RETRY_BROKEN = 60.0
_OPENING = 16  # sessions at once


@dataclass(slots=True)
class _News:
    versions: tuple[str, str]
    sessions: list[SessionRow] | None  # None if unchanged
    tokens: list[TokenRow] | None
    owned: dict[str, str]
    wants: dict[str, tuple[Want, ...]] | None  # None if no client listens here


class Freshness:
    """Polls the database now and then, and at once when a new connection needs the latest news."""

    def __init__(self) -> None:
        self._wanted = trio.Event()
        self._next_poll = trio.Event()
        self._up_to_date = False

    async def keep(self, poll: Callable[[], Awaitable[None]]) -> None:
        while True:
            done, self._next_poll, self._wanted = self._next_poll, trio.Event(), trio.Event()
            try:
                await poll()
                self._up_to_date = True
            except StoreError:
                self._up_to_date = False
            done.set()
            await trio.sleep(_REST)
            with trio.move_on_after(_POLL):
                await self._wanted.wait()

    def hurry(self) -> None:
        self._wanted.set()

    async def catch_up(self) -> bool:
        """Learn of all that was committed before now. False if the database is away."""
        self.hurry()
        await self._next_poll.wait()
        return self._up_to_date


class Sharing:
    def __init__(self, term: Term, host: Host, registry: Registry, directory: Directory) -> None:
        self._term = term
        self._host = host
        self._registry = registry
        self._directory = directory
        self._versions = ("", "")
        self._published: dict[HostedSession, Summary] = {}
        self._broken: dict[str, float] = {}  # when each session that would not open is tried again

    async def poll(self) -> None:
        summaries = {session: session.summary for session in self._registry.sessions()}
        changed = {each.incarnation: now for each, now in summaries.items() if self._published.get(each) != now}

        def take_in(news: _News) -> None:
            self._versions, self._published = news.versions, summaries
            self._registry.list_changed()  # another node may have changed any session
            if news.wants is not None:
                self._registry.take_in_wants(news.wants)
            if news.sessions is not None:
                self._directory.replace(news.sessions)
            if news.tokens is not None:
                self._host.tokens.replace(news.tokens)
            for session in summaries:
                if session.incarnation not in news.owned and not session.closed:
                    self._registry.removed(session.id, session.incarnation)

        # A write, so that it is taken in in order with this node's own changes.
        await self._term.write_repeatable(partial(self._exchange, changed), take_in)

    def _exchange(self, summaries: dict[str, Summary], db: Sql) -> _News:
        leases.publish_summaries(db, self._term.epoch, summaries)
        versions = leases.versions(db, DIRECTORY_SIZE)
        return _News(
            versions,
            None if versions[0] == self._versions[0] else journal.latest_sessions(db, DIRECTORY_SIZE),
            None if versions[1] == self._versions[1] else tokens.since(db, self._term.first_epoch),
            leases.owned(db, self._term.epoch),
            journal.stored_wants(db) if self._registry.wanted.listeners else None,
        )

    async def keep_adopting(self, end_leftover_processes: Callable[[], Awaitable[None]]) -> None:
        while not self._host.draining:
            with suppress(StoreError):
                await end_leftover_processes()
                await self._adopt()
            await trio.sleep(_POLL)

    async def keep_sweeping(self) -> None:
        """Delete what a node that died was still staging or discarding."""
        known: tuple[frozenset[int], int] = frozenset(), 0
        while True:
            with suppress(StoreError):
                live, latest = now = await self._term.read(leases.live_epochs)
                if not live >= known[0].union(range(known[1] + 1, latest + 1)):
                    self._registry.sweep(await self._term.read(leases.abandoned))
                known = now
            await trio.sleep(_SWEEP_POLL)

    async def _adopt(self) -> None:
        """Open the sessions that have work and no owner, and those that a failure left claimed but closed."""
        orphans = await self._term.read(leases.orphans)
        owned = await self._term.read(lambda db: leases.owned(db, self._term.epoch))
        self._broken = {name: due for name, due in self._broken.items() if due > trio.current_time()}
        waiting = iter({*orphans, *owned.values()} - self._broken.keys())

        async def open_some() -> None:
            for session_id in waiting:
                if not self._host.draining and not self._registry.has(session_id):
                    try:
                        await self._registry.open(session_id)
                    except (StoreError, ServiceError):  # the database is away, or another node was quicker
                        pass
                    except Exception:  # logged where it happened
                        self._broken[session_id] = trio.current_time() + _RETRY_BROKEN

        async with trio.open_nursery() as nursery:
            for _ in range(_OPENING):
                nursery.start_soon(open_some)
