"""An open session: its journal, the services that fold it, and their tasks."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
import trio

from .._store import journal
from .._store.journal import Checkpoint, Page, SessionRow
from .._store.store import Store
from .change import Change, now_ms
from .errors import log_failure
from .limits import MIB
from .members import Hosted
from .service import Service

ServiceT = TypeVar("ServiceT", bound=Service)
ServiceFactory = Callable[["Session"], Service]

_CHECKPOINT_EVERY = 200  # entries


class Session:
    """What a session's services are given.

    `folder` is theirs for files: it is not made until they need it, and it is removed with the session. `status` is
    what session lists show. `restored` says that the journal came from a backup, so that the world may have moved on
    and its unfinished work must not be resumed.
    """

    def __init__(self, row: SessionRow, store: Store, nursery: trio.Nursery, folder: Path) -> None:
        self.id = row.id
        self.folder = folder
        self.status = "idle"
        self.restored = row.epoch < store.first_epoch
        self._incarnation = row.incarnation
        self._last_entry = row.last_entry
        self._checkpointed = 0
        self._store = store
        self._nursery = nursery
        self._lock = trio.StrictFIFOLock()
        self._services: dict[str, Hosted] = {}
        self._on_close: dict[Callable[[], None], None] = {}
        self._hang_ups: dict[object, Callable[[None], None]] = {}  # for the connection of each attached caller
        self._closed = False
        self._users = 0
        self._last_used = trio.current_time()

    def service(self, kind: type[ServiceT]) -> ServiceT:
        """Another service of this session, which was listed before the one that asks."""
        service = self._services[kind.service_id].service
        assert isinstance(service, kind)
        return service

    @asynccontextmanager
    async def change(self) -> AsyncIterator[Change]:
        """Hold the journal still, decide, and commit on leaving the block. Do not nest it.

        When the block is left without an exception, the entries are synced and folded.
        """
        async with self._lock:
            change = Change(self._last_entry, self._incarnation)
            yield change
            if change._rows:
                self._add_journal_jobs(change)
            await change._commit(self._store)

    async def history(
        self,
        *,
        after: int = 0,
        before: int | None = None,
        newest_first: bool = False,
        limit: int = 1000,
        max_bytes: int = MIB,
        types: Collection[str] | None = None,
        run_id: str | None = None,
    ) -> Page:
        """One page of the entries whose ids lie strictly between the bounds: `(entries, more)`."""
        end = self._last_entry + 1
        return await self._store.read(
            functools.partial(
                journal.read_entries,
                incarnation=self._incarnation,
                after=after,
                before=end if before is None else min(before, end),
                newest_first=newest_first,
                limit=limit,
                max_bytes=max_bytes,
                types=types,
                run=run_id,
            )
        )

    def suggest_name(self, change: Change, name: str) -> None:
        """Name the session with this change, unless it has a name."""
        change._jobs.append(lambda db: journal.rename_session(db, self._incarnation, name, keep_existing=True))

    def spawn(self, task: Callable[[], Awaitable[None]]) -> None:
        """Run a task that belongs to the session, which stays open meanwhile. An exception in it is logged."""

        async def run() -> None:
            try:
                await task()
            except Exception as error:
                log_failure("a session's task", error)
            finally:
                self._release()

        if not self._closed:
            self._hold()
            self._nursery.start_soon(run)

    def _hold(self) -> None:
        self._users += 1

    def _release(self) -> None:
        self._users -= 1
        self._last_used = trio.current_time()

    def _close(self) -> None:
        self._closed = True
        self._nursery.cancel_scope.cancel()
        for callback in list(self._on_close):
            callback()

    async def _load(self, factories: Sequence[ServiceFactory]) -> None:
        checkpoint = await self._store.read(lambda db: journal.read_checkpoint(db, self._incarnation))
        self._build(factories)
        if checkpoint is not None:
            try:
                saved = msgspec.json.decode(checkpoint.body)
                for service in self._folding():
                    service.load_checkpoint(saved[service.service_id])
                self._checkpointed = checkpoint.entry
            except Exception:  # a checkpoint is only a cache
                self._build(factories)
        folded = self._checkpointed
        while folded < self._last_entry:
            entries, _ = await self.history(after=folded)
            for service in self._folding():
                service.on_entries(entries)
            folded = entries[-1]["id"]
        for hosted in self._services.values():
            await hosted.service.on_open()

    async def _rest(self) -> None:
        """Store a checkpoint, and note that nothing needs resuming."""
        async with self.change() as change:
            if not self._users:
                self._add_checkpoint_job(change)
                change._jobs.append(lambda db: journal.set_inactive(db, self._incarnation))

    def _build(self, factories: Sequence[ServiceFactory]) -> None:
        self._services = {}
        for factory in factories:
            hosted = Hosted(factory(self))
            if self._services.setdefault(hosted.service.service_id, hosted) is not hosted:
                raise TypeError(f"two services have the id {hosted.service.service_id}")

    def _folding(self) -> list[Service]:
        services = (hosted.service for hosted in self._services.values())
        return [service for service in services if type(service).on_entries is not Service.on_entries]

    def _add_journal_jobs(self, change: Change) -> None:
        after, rows, epoch, now = self._last_entry, change._rows, self._store.epoch, now_ms()
        change._jobs.append(lambda db: journal.append(db, self._incarnation, epoch, after, rows, now))
        if after - self._checkpointed >= _CHECKPOINT_EVERY:
            self._add_checkpoint_job(change)
        entries = [msgspec.json.decode(row.body) for row in rows]  # exactly what a replay would see
        change._afterwards.append(lambda: setattr(self, "_last_entry", rows[-1].id))
        change._afterwards += [functools.partial(service.on_entries, entries) for service in self._folding()]

    def _add_checkpoint_job(self, change: Change) -> None:
        if self._checkpointed == self._last_entry:
            return
        self._checkpointed = self._last_entry
        try:
            saved = {service.service_id: service.save_checkpoint() for service in self._folding()}
            body = msgspec.json.encode({name: value for name, value in saved.items() if value is not None})
        except Exception as error:
            log_failure("saving a checkpoint", error)
        else:
            checkpoint = Checkpoint(self._last_entry, body.decode())
            change._jobs.append(lambda db: journal.write_checkpoint(db, self._incarnation, checkpoint))
