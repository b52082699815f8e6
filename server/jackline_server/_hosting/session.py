"""An open session: its journal, the services that fold it, and their tasks."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import trio

from .._failures import log_failure
from .._store import Store, StoreError, journal, sharer, slices
from .._store.accounts import Charge
from .._store.journal import Checkpoint, Page, SessionRow, Summary
from .._store.writes import AppendEntries, RenameSession, SaveCheckpoint, SetInactive, Transaction, Write
from .._world import now_ms
from .accounts import Accounts
from .change import Change, PendingChange
from .limits import MIB
from .members import Hosted
from .notifier import Notifier
from .permissions import OWNER
from .service import Service

ServiceT = TypeVar("ServiceT", bound=Service)
ServiceFactory = Callable[["Session"], Service]

_CHECKPOINT_EVERY = 200  # entries


class _FoldFailed(Exception):
    """A service raised somewhere in a page of entries."""


class Session:
    """What a session's services are given.

    `folder` is theirs for files: it is not made until they need it, and it is removed with the session. `status` is
    what session lists show. `restored` says that the journal came from a backup, so that the world may have moved on
    and its unfinished work must not be resumed. `owner` is the member who owns the session, or else "local".
    """

    def __init__(self, row: SessionRow, folder: Path, restored: bool, hosted: "HostedSession") -> None:
        self.id = row.id
        self.owner = row.member or OWNER.principal
        self.folder = folder
        self.restored = restored
        self._hosted = hosted

    @property
    def status(self) -> str:
        return self._hosted.summary.status

    @status.setter
    def status(self, status: str) -> None:
        self._hosted.summarise(self._hosted.summary._replace(status=status))

    def service(self, kind: type[ServiceT]) -> ServiceT:
        """Another service of this session, which was listed before the one that asks."""
        service = self._hosted.services[kind.service_id].service
        assert isinstance(service, kind)
        return service

    def change(self) -> AbstractAsyncContextManager[Change]:
        """Hold the journal still, decide, and commit on leaving the block. Do not nest it.

        When the block is left without an exception, the entries are synced and folded.
        """
        return self._hosted.change()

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
        end = self._hosted.last_entry + 1
        return await slices.read_page(
            self._hosted.store,
            self._hosted.incarnation,
            after=after,
            before=end if before is None else min(before, end),
            newest_first=newest_first,
            limit=limit,
            max_bytes=max_bytes,
            types=types,
            run=run_id,
        )

    def suggest_name(self, change: Change, name: str) -> None:
        """Name the session with this change, unless it has a name."""
        assert isinstance(change, PendingChange)
        change.writes.append(RenameSession(self._hosted.incarnation, name, keep_existing=True))

    def spawn(self, task: Callable[[], Awaitable[None]]) -> None:
        """Run a task that belongs to the session, which stays open meanwhile. An exception in it is logged."""
        self._hosted.spawn(task)


class HostedSession:
    """The host's side of an open session. `public` is the side that its services see.

    The invariant: the services have folded exactly the entries that are stored. A change holds the lock from its
    decision until its commit, and its entries are folded in the step that learns of the commit.

    The registry decides when a session opens and closes. Calls, tasks and attachments `hold` it to keep it open.
    """

    def __init__(
        self,
        row: SessionRow,
        store: Store,
        accounts: Accounts,
        nursery: trio.Nursery,
        folder: Path,
        on_summary: Callable[["HostedSession"], None],
    ) -> None:
        self.summary = Summary()
        self._on_summary = on_summary
        self.public = Session(row, folder, row.epoch < store.first_epoch, self)
        self.id, self.incarnation, self.last_entry = row.id, row.incarnation, row.last_entry
        self.member, self.account = row.member, row.account
        self.store = store
        self.was_unloaded = row.epoch == store.epoch  # this very server wrote its last entry
        self.accounts = accounts
        self.services: dict[str, Hosted] = {}
        self.on_close: dict[Callable[[], None], None] = {}
        self.hang_ups: dict[object, Callable[[None], None]] = {}  # for the connection of each attached caller
        self.users = 0
        self.last_used = trio.current_time()
        self.released = Notifier()
        self.at_work = 0  # tasks, and calls of external methods: either may have work to resume after a crash
        self._dozing: trio.Event | None = None
        self._checkpointed = 0
        self._nursery = nursery
        self._lock = trio.StrictFIFOLock()

    @staticmethod
    def of(session: Session) -> "HostedSession":
        return session._hosted  # noqa: SLF001

    @property
    def closed(self) -> bool:
        return self._nursery.cancel_scope.cancel_called

    @asynccontextmanager
    async def change(self) -> AsyncIterator[PendingChange]:
        try:
            self._lock.acquire_nowait()  # no need to yield to other tasks here: the commit below does
        except trio.WouldBlock:
            await self._lock.acquire()
        try:
            change = PendingChange(self.last_entry, self.incarnation)
            yield change
            if change.entries:
                change.writes.append(AppendEntries(self.incarnation, change.entries, now_ms()))
                if self.last_entry - self._checkpointed >= _CHECKPOINT_EVERY:
                    self._add_checkpoint(change)
                # An operator's session is an account of its own from the first change that a guest makes.
                if account := self.account or (self.incarnation if change.by_member else None):
                    change.writes += self.accounts.for_entries(
                        account, self.incarnation, change.entries, checked=change.by_member
                    )
            await self.store.commit(Transaction(change.writes, change.receipts), self._fold)
        finally:
            self._lock.release()

    def spawn(self, task: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            sharer.set(self.id)
            try:
                await task()
            except Exception as error:
                log_failure("a session's task", error)
            finally:
                self.at_work -= 1
                self.release()

        if not self.closed:
            self.at_work += 1
            self.hold()
            self._nursery.start_soon(run)

    async def doze(self) -> None:
        """Wait for the next entry, in one of the session's tasks that `on_open` would start again.

        Meanwhile that task does not keep the session in memory, nor have it opened at the next start.
        """
        woken = self._dozing = trio.Event()
        self.release()
        try:
            with suppress(StoreError):  # then it is merely opened at the next start
                async with self.change() as change:
                    if self.at_work == 1 and not woken.is_set():
                        change.writes.append(SetInactive(self.incarnation, self.summary))
            await woken.wait()
        finally:
            self._wake()

    def _wake(self) -> None:
        if self._dozing is not None:
            self._dozing.set()
            self._dozing = None
            self.hold()

    def summarise(self, summary: Summary) -> None:
        if summary != self.summary:
            self.summary = summary
            self._on_summary(self)

    def hold(self) -> None:
        self.users += 1

    def release(self) -> None:
        self.users -= 1
        self.last_used = trio.current_time()
        self.released.notify()

    def close(self) -> None:
        self._nursery.cancel_scope.cancel()
        for callback in list(self.on_close):
            callback()

    async def load(self, factories: Sequence[ServiceFactory]) -> None:
        checkpoint = await self.store.read(lambda db: journal.read_checkpoint(db, self.incarnation))
        self._restore(factories, checkpoint)
        try:
            await self._catch_up(self._fold_page)
        except _FoldFailed:  # one by one, the service misses only the entries that it cannot take
            self._restore(factories, checkpoint)
            await self._catch_up(self._fold_each)
        for hosted in self.services.values():
            await hosted.service.on_open()

    def _restore(self, factories: Sequence[ServiceFactory], checkpoint: Checkpoint | None) -> None:
        self._build(factories)
        if checkpoint is not None:
            try:
                saved = msgspec.json.decode(checkpoint.body)
                for service in self._folding():
                    service.load_checkpoint(saved[service.service_id])
                self._checkpointed = checkpoint.entry
            except Exception:  # a checkpoint is only a cache
                self._build(factories)

    async def _catch_up(self, fold: Callable[[list[dict[str, Any]]], None]) -> None:
        """Fold the journal after the checkpoint, in pages."""
        folded = self._checkpointed
        while folded < self.last_entry:
            entries, _ = await self.public.history(after=folded)
            folded = entries[-1]["id"]
            fold(entries)

    def _fold_page(self, entries: list[dict[str, Any]]) -> None:
        try:
            for service in self._folding():
                service.on_entries(entries)
        except Exception as error:
            raise _FoldFailed from error

    def _fold_each(self, entries: list[dict[str, Any]]) -> None:
        for entry in entries:
            self._offer([entry])

    async def rest(self) -> None:
        """Store a checkpoint, and note that nothing needs resuming."""
        async with self.change() as change:
            if not self.users:
                self._add_checkpoint(change)
                change.writes.append(SetInactive(self.incarnation, self.summary))

    def _build(self, factories: Sequence[ServiceFactory]) -> None:
        self.services = {}
        for factory in factories:
            hosted = Hosted(factory(self.public))
            if self.services.setdefault(hosted.service.service_id, hosted) is not hosted:
                raise TypeError(f"two services have the id {hosted.service.service_id}")

    def _folding(self) -> list[Service]:
        services = (hosted.service for hosted in self.services.values())
        return [service for service in services if type(service).on_entries is not Service.on_entries]

    def _fold(self, write: Write) -> None:
        if type(write) is AppendEntries:
            self.last_entry = write.entries[-1].id
            self._wake()  # at once, so that the session cannot be put to rest with work in hand
            self._offer([msgspec.json.decode(row.body) for row in write.entries])  # exactly what a replay would see
        elif type(write) is Charge:
            self.account = write.account

    def _offer(self, entries: list[dict[str, Any]]) -> None:
        """Let each service fold the entries, even if another fails."""
        for service in self._folding():
            try:
                service.on_entries(entries)
            except Exception as error:
                log_failure("applying a change", error)

    def _add_checkpoint(self, change: PendingChange) -> None:
        if self._checkpointed == self.last_entry:
            return
        self._checkpointed = self.last_entry
        try:
            saved = {service.service_id: service.save_checkpoint() for service in self._folding()}
            body = msgspec.json.encode({name: value for name, value in saved.items() if value is not None})
        except Exception as error:
            log_failure("saving a checkpoint", error)
        else:
            checkpoint = Checkpoint(self.last_entry, body.decode())
            change.writes.append(SaveCheckpoint(self.incarnation, checkpoint))
