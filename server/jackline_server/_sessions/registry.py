"""The one owner of each session's life in memory.

    OPENING ──► OPEN ──► UNLOADED     nobody has held it for `idle_timeout`, or the server stops
       │          └────► REMOVED      its removal was committed
       └───────────────► FAILED, UNLOADED or REMOVED

The invariant: an id has at most one life that is OPENING or OPEN, and `_lives` holds exactly those. `open` enters a
life before it first waits, and only `_end` takes one out, in the same step that closes its session. An ended life never
comes back: the next `open` begins another from the store, so a session's memory is only ever a cache.
"""

import enum
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from msgspec import Struct, field

from .._failures import log_failure
from .._hosting import Accounts, HostedSession, Notifier, ServiceError, ServiceFactory, methods_of, not_found
from .._store import CommitUnknown, Store, StoreError, journal, sharer
from .._store.journal import SessionRow, Summary, Want
from .._store.writes import RemoveSession
from .routing import Routing
from .sweeper import Sweeper
from .wanted import Wanted


class Stage(enum.Enum):
    OPENING = enum.auto()
    OPEN = enum.auto()
    UNLOADED = enum.auto()
    REMOVED = enum.auto()
    FAILED = enum.auto()


class _Life(Struct):
    id: str
    stage: Stage = Stage.OPENING
    settled: trio.Event = field(default_factory=trio.Event)  # set on leaving OPENING
    session: HostedSession | None = None  # from the start of its loading
    error: Exception | None = None  # why it did not open


class Registry:
    def __init__(
        self,
        store: Store,
        accounts: Accounts,
        nursery: trio.Nursery,
        factories: Sequence[ServiceFactory],
        folder: Path,
        idle_timeout: float,
        routing: Routing,
        sweeper: Sweeper,
    ) -> None:
        for factory in factories:
            if isinstance(factory, type):
                methods_of(factory)  # a badly declared service stops the start, not the first attach
        self._store = store
        self.accounts = accounts
        self._nursery = nursery
        self._factories = factories
        self._folder = folder
        self._idle_timeout = idle_timeout
        self._routing = routing
        self._sweeper = sweeper
        self.wanted = Wanted()
        self.list_changes = Notifier()
        self.list_version = 0
        self._lives: dict[str, _Life] = {}
        store.follow(RemoveSession, lambda removal: self.removed(removal.row.id, removal.row.incarnation))

    async def open(self, session_id: str) -> HostedSession:
        while True:
            life = self._lives.get(session_id)
            if life is None:
                life = self._lives[session_id] = _Life(session_id)
                self._nursery.start_soon(self._live, life)
            if life.stage is Stage.OPENING:
                await life.settled.wait()
            if life.error is not None:
                raise life.error
            if life.stage is Stage.OPEN and life.session is not None:
                return life.session

    def sessions(self) -> list[HostedSession]:
        """The sessions that are open here."""
        return [life.session for life in self._lives.values() if life.session is not None and life.stage is Stage.OPEN]

    def folder_of(self, incarnation: str) -> Path:
        return self._folder / incarnation

    def has(self, session_id: str) -> bool:
        return session_id in self._lives

    def is_at_work(self, session_id: str) -> bool:
        """Whether the session is open here, with a task or a call of an external method under way."""
        life = self._lives.get(session_id)
        return life is not None and life.session is not None and life.session.at_work > 0

    def summary_of(self, row: SessionRow) -> Summary:
        life = self._lives.get(row.id)
        if life is not None and life.session is not None and life.stage is Stage.OPEN:
            return life.session.summary
        # No run of a restored backup goes on.
        is_current = self._routing.is_current(row) and row.epoch >= self._store.first_epoch
        return Summary(row.status if is_current else "idle", row.stop_reason)

    def list_changed(self) -> None:
        self.list_version += 1
        self.list_changes.notify()

    def take_in_wants(self, stored: Mapping[str, Sequence[Want]]) -> None:
        """What a session that is open here wants is known better than the store knows it."""
        self.wanted.replace({**stored, **{session.id: session.summary.wants for session in self.sessions()}})

    def _summarised(self, session: HostedSession) -> None:
        if session.closed:
            return
        self.list_changed()
        self.wanted.set(session.id, session.summary.wants)
        if session.summary.wants and not self.wanted.listeners:
            self._routing.wants_a_client()

    def removed(self, session_id: str, incarnation: str) -> None:
        self.wanted.set(session_id, ())
        if (life := self._lives.get(session_id)) is not None:
            self._end(life, Stage.REMOVED)
        is_open = life is not None and life.session is not None and life.session.incarnation == incarnation
        self._sweeper.add(incarnation, in_use=is_open)

    async def recover(self) -> None:
        """Open the sessions that may have had work in hand, so that their services can take it up."""
        room = trio.CapacityLimiter(16)

        async def reopen(session_id: str) -> None:
            async with room:
                with suppress(Exception):  # logged where it happened; one bad session must not stop the rest
                    await self.open(session_id)

        async with trio.open_nursery() as nursery:
            for session_id in await self._store.read(journal.active_sessions):
                nursery.start_soon(reopen, session_id)

    def sweep(self, removed: Sequence[str]) -> None:
        """Finish the removals that an earlier server, or a node that died, left undone."""
        for incarnation in removed:
            self._sweeper.add(incarnation)

    async def drain(self) -> None:
        """Let every session's services pause their work, and removals finish, because the server is stopping."""
        async with trio.open_nursery() as nursery:
            for life in self._lives.values():
                nursery.start_soon(self._drain, life)
            nursery.start_soon(self._sweeper.finish)

    async def _drain(self, life: _Life) -> None:
        await life.settled.wait()
        if (session := life.session) is None:
            return
        for hosted in list(session.services.values()):
            try:
                await hosted.service.on_drain()
            except Exception as error:
                log_failure("draining a session", error)
        if await self._routing.hands_over(session):
            self._end(life, Stage.UNLOADED)
            await self._routing.give_up(session.incarnation)

    async def _live(self, life: _Life) -> None:
        """One life from start to end. Its nursery owns the session's tasks."""
        sharer.set(life.id)
        async with trio.open_nursery() as nursery:
            try:
                row = await self._routing.take(life.id)
                if row is None or life.stage is Stage.REMOVED:
                    raise not_found()
                folder = self._folder / row.incarnation
                session = HostedSession(row, self._store, self.accounts, nursery, folder, self._summarised)
                life.session = session
                await session.load(self._factories)
                if life.stage is Stage.OPENING:
                    life.stage = Stage.OPEN
                    self._summarised(session)
                    life.settled.set()
                await self._until_idle(session)
                self._nursery.start_soon(self._give_up, session)
            except Exception as error:
                # The commit that may have failed was the server's own, so the caller's outcome is not in doubt.
                life.error = StoreError(*error.args) if isinstance(error, CommitUnknown) else error
                if not isinstance(error, ServiceError):
                    log_failure("opening a session", error)
            finally:
                self._end(life, Stage.UNLOADED if life.error is None else Stage.FAILED)
                life.settled.set()
        if life.stage is Stage.REMOVED and life.session is not None:
            self._sweeper.add(life.session.incarnation)

    def _end(self, life: _Life, stage: Stage) -> None:
        if life.stage in (Stage.OPENING, Stage.OPEN):
            life.stage = stage
            del self._lives[life.id]
            if life.session is not None:
                life.session.close()

    async def _give_up(self, session: HostedSession) -> None:
        if not self.has(session.id):
            await self._routing.give_up(session.incarnation)

    async def _until_idle(self, session: HostedSession) -> None:
        while True:
            start = trio.current_time() if session.users else session.last_used
            await trio.sleep_until(start + self._idle_timeout)
            if session.users or session.last_used > start:
                continue
            with suppress(StoreError):  # then it is merely opened again at the next start
                await session.rest()
            if not session.users:
                return
