"""Which sessions are in memory: opening on demand, and unloading when idle."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio

from .._hosting.errors import ServiceError, log_failure
from .._hosting.members import methods_of
from .._hosting.session import ServiceFactory, Session
from .._store import journal
from .._store.errors import CommitUnknown, StoreError
from .._store.store import Store
from .ownership import Ownership


def not_found() -> ServiceError:
    return ServiceError("session_not_found", "no session has that id")


@dataclass(slots=True)
class _Slot:
    ready: trio.Event = field(default_factory=trio.Event)
    session: Session | None = None
    error: Exception | None = None
    removed: bool = False


class Registry:
    def __init__(
        self,
        store: Store,
        nursery: trio.Nursery,
        factories: Sequence[ServiceFactory],
        folder: Path,
        idle_timeout: float,
        ownership: Ownership,
    ) -> None:
        for factory in factories:
            if isinstance(factory, type):
                methods_of(factory)  # a badly declared service stops the start, not the first attach
        self._store = store
        self._nursery = nursery
        self._factories = factories
        self._folder = folder
        self._idle_timeout = idle_timeout
        self._ownership = ownership
        self._slots: dict[str, _Slot] = {}

    async def open(self, session_id: str) -> Session:
        while True:
            slot = self._slots.get(session_id)
            if slot is None:
                slot = self._slots[session_id] = _Slot()
                self._nursery.start_soon(self._host, session_id, slot)
            if not slot.ready.is_set():
                await slot.ready.wait()
            if slot.error is not None:
                raise slot.error
            if slot.session is not None and not slot.session._closed:
                return slot.session

    def sessions(self) -> list[Session]:
        """Those that are open here."""
        return [slot.session for slot in self._slots.values() if slot.session is not None and slot.ready.is_set()]

    def has(self, session_id: str) -> bool:
        return session_id in self._slots

    async def statuses(self, session_ids: Sequence[str]) -> dict[str, str]:
        """Without those that are open nowhere."""
        found = await self._ownership.statuses(session_ids)
        for session_id in session_ids:
            if (slot := self._slots.get(session_id)) is not None and slot.session is not None:
                found[session_id] = slot.session.status
        return found

    def removed(self, session_id: str, incarnation: str) -> None:
        slot = self._slots.pop(session_id, None)
        if slot is not None:
            slot.removed = True
            if slot.session is not None:
                slot.session._close()
        if slot is None or slot.session is None:
            self._nursery.start_soon(_remove_folder, self._folder / incarnation)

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

    async def sweep(self, removed: Sequence[str]) -> None:
        """Delete the folders that an earlier server left. One that will not go is tried again at the next start."""
        gone = [name for name in removed if await _remove_folder(self._folder / name)]
        if gone:
            with suppress(StoreError):
                for name in await self._store.read(lambda db: journal.with_entries(db, gone)):
                    await self.discard_staged(name)
                await self._store.write(lambda db: journal.forget_removed(db, gone))

    async def discard_staged(self, incarnation: str) -> None:
        """Delete what an unfinished import stored, a little at a time so that other work goes on."""
        while await self._store.write(lambda db: journal.discard_staged(db, incarnation, 500)):
            pass
        await self._store.write(lambda db: journal.forget_removed(db, [incarnation]))

    async def drain(self) -> None:
        async def drain_session(slot: _Slot) -> None:
            await slot.ready.wait()
            for hosted in list(slot.session._services.values()) if slot.session is not None else ():
                try:
                    await hosted.service.on_drain()
                except Exception as error:
                    log_failure("draining a session", error)
            if slot.session is not None:
                await self._ownership.drained(slot.session)

        async with trio.open_nursery() as nursery:
            for slot in self._slots.values():
                nursery.start_soon(drain_session, slot)

    async def _host(self, session_id: str, slot: _Slot) -> None:
        """Owns one session's tasks for as long as it is open."""
        async with trio.open_nursery() as nursery:
            try:
                row = await self._ownership.take(session_id)
                if row is None or slot.removed:
                    raise not_found()
                session = slot.session = Session(row, self._store, nursery, self._folder / row.incarnation)
                await session._load(self._factories)
                slot.ready.set()
                await self._until_idle(session)
                self._nursery.start_soon(self._give_up, session)
            except Exception as error:
                # Opening is no caller's change, so there is nothing for one to resolve.
                slot.error = StoreError(*error.args) if isinstance(error, CommitUnknown) else error
                if not isinstance(error, ServiceError):
                    log_failure("opening a session", error)
            finally:
                if self._slots.get(session_id) is slot:
                    del self._slots[session_id]
                if slot.session is not None:
                    slot.session._close()
                slot.ready.set()
        if slot.removed and slot.session is not None:
            await _remove_folder(slot.session.folder)

    async def _give_up(self, session: Session) -> None:
        if not self.has(session.id):
            await self._ownership.give_up(session._incarnation)

    async def _until_idle(self, session: Session) -> None:
        while True:
            start = trio.current_time() if session._users else session._last_used
            await trio.sleep_until(start + self._idle_timeout)
            if session._users or session._last_used > start:
                continue
            with suppress(StoreError):  # then it is merely opened again at the next start
                await session._rest()
            if not session._users:
                return


async def _remove_folder(folder: Path) -> bool:
    """Returns whether it is gone."""
    if os.path.exists(folder):
        await trio.to_thread.run_sync(shutil.rmtree, folder, True)
    return not os.path.exists(folder)
