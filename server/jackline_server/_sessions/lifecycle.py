"""Creating, forking and removing sessions, as steps of a change."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import trio

from .._hosting import PendingChange, ServiceError
from .._store import SessionExists, Store, journal, slices
from .._store.journal import SessionRow
from .._store.writes import AddSession, ClaimEntries, CopyEntries, RemoveSession
from .._world import new_id, new_uuid, now_ms
from .directory import SIZE
from .registry import Registry, not_found

# Checks the settings that a principal gives a new session, and returns them as they are to be stored.
SettingsCheck = Callable[[dict[str, Any], str], Awaitable[dict[str, Any]]]
# Copies, from a session's folder to its fork's, the files that the entries up to an id refer to. It blocks.
FileCopier = Callable[[Path, Path, int], None]


class Blueprint(NamedTuple):
    """A new session, as its creator describes it."""

    principal: str
    id: str | None = None
    name: str | None = None
    settings: dict[str, Any] | None = None
    labels: dict[str, str] | None = None


class Lifecycle:
    def __init__(self, store: Store, registry: Registry, check_settings: SettingsCheck, copy_files: FileCopier) -> None:
        self.store = store
        self.registry = registry
        self._check_settings = check_settings
        self._copy_files = copy_files

    async def find(self, session_id: str) -> SessionRow:
        row = await self.store.read(lambda db: journal.find_session(db, session_id))
        if row is None:
            raise not_found()
        return row

    async def create(self, change: PendingChange, new: Blueprint, incarnation: str | None = None) -> SessionRow:
        change.append({"type": "config", "settings": await self._check_settings(new.settings or {}, new.principal)})
        return self._add(change, new.id, new.name, msgspec.json.encode(new.labels or {}).decode(), incarnation)

    async def check_new(self, new: Blueprint) -> None:
        """Refuse now what `create` would refuse later."""
        await self._check_settings(new.settings or {}, new.principal)
        await self._check_free(new.id)

    async def _check_free(self, session_id: str | None) -> None:
        row = None if session_id is None else await self.store.read(lambda db: journal.find_session(db, session_id))
        if row is not None:
            raise SessionExists("a session with that id exists")

    async def fork(
        self, change: PendingChange, source: SessionRow, at: int, session_id: str | None, name: str | None
    ) -> SessionRow:
        if at > source.last_entry:
            raise ServiceError("entry_not_found", f"the session's last entry is {source.last_entry}")
        await self._check_free(session_id)
        incarnation = new_id(10)
        change.writes.append(ClaimEntries(incarnation, at))  # from here on, a failure discards what was staged
        folder = self.registry.folder_of(source.incarnation)
        has_files = folder.exists()
        staged = await slices.stage_copy(self.store, source.incarnation, incarnation, at, has_files=has_files)
        change.writes.insert(0, CopyEntries(source.incarnation, incarnation, staged, at))
        if has_files:  # now, since the source may be removed
            await trio.to_thread.run_sync(self._copy_files, folder, self.registry.folder_of(incarnation), at)
        change.start_after(at)
        text = "This session is a fork. Its history was copied; the files in its workspace were not."
        change.append({"type": "fork", "source": source.id, "at": at, "text": text})
        return self._add(change, session_id, name or source.name, source.labels, incarnation)

    def remove(self, change: PendingChange, row: SessionRow) -> None:
        change.writes.append(RemoveSession(row, SIZE))

    def _add(
        self, change: PendingChange, session_id: str | None, name: str | None, labels: str, incarnation: str | None
    ) -> SessionRow:
        incarnation = incarnation or new_id(10)
        now, epoch, entries = now_ms(), self.store.epoch, change.entries
        row = SessionRow(session_id or new_uuid(), incarnation, name, now, now, entries[-1].id, epoch, labels=labels)
        change.incarnation = row.incarnation
        change.writes.append(AddSession(row, entries))
        return row
