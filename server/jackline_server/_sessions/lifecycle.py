"""Creating, forking and removing sessions, as steps of a change."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import trio

from .._hosting import PendingChange, ServiceError, not_found, size_of
from .._store import SessionExists, Store, owners, slices
from .._store.journal import SessionRow
from .._store.writes import AddSession, ClaimEntries, CopyEntries, RemoveSession
from .._world import new_id, new_uuid, now_ms
from .directory import SIZE
from .registry import Registry

# Checks a new session's settings, given their sender and the member who is to own it. Returns them as they are stored.
SettingsCheck = Callable[[dict[str, Any], str, str | None], Awaitable[dict[str, Any]]]
# Copies, from a session's folder to its fork's, the files that the entries up to an id refer to. It blocks.
FileCopier = Callable[[Path, Path, int], None]


class Blueprint(NamedTuple):
    """A new session, as its creator describes it."""

    identity: str
    member: str | None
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

    async def find(self, member: str | None, session_id: str) -> SessionRow:
        row = await self.store.read(lambda db: owners.find(db, member, session_id))
        if row is None:
            raise not_found()
        return row

    async def create(
        self, change: PendingChange, new: Blueprint, incarnation: str | None = None, staged_bytes: int = 0
    ) -> SessionRow:
        settings = await self._check_settings(new.settings or {}, new.identity, new.member)
        # A chosen id is stored as @NAME/id, so the store would miss its clash with one that the server made up.
        if new.member is not None:
            await self._check_free(new.member, new.id)
        change.append({"type": "config", "settings": settings})
        return self._add(change, new, incarnation or new_id(10), staged_bytes)

    async def check_new(self, new: Blueprint) -> None:
        """Refuse now what `create` would refuse later."""
        await self._check_settings(new.settings or {}, new.identity, new.member)
        await self._check_free(new.member, new.id)
        await self.check_room(new.member, 0)

    async def check_room(self, member: str | None, stored_bytes: int) -> None:
        if member is not None:
            await self.registry.accounts.check_new_session(member, stored_bytes)

    async def _check_free(self, member: str | None, session_id: str | None) -> None:
        row = None if session_id is None else await self.store.read(lambda db: owners.find(db, member, session_id))
        if row is not None:
            raise SessionExists("a session with that id exists")

    async def fork(
        self, change: PendingChange, source: SessionRow, at: int, session_id: str | None, name: str | None
    ) -> SessionRow:
        """A fork has the owner of its source, whoever makes it, since it works in the same folder."""
        if at > source.last_entry:
            raise ServiceError("entry_not_found", f"the session's last entry is {source.last_entry}")
        await self._check_free(source.member, session_id)
        await self.check_room(source.member, source.stored_bytes)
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
        change.append({"type": "fork", "source": owners.shown_id(source.member, source.id), "at": at, "text": text})
        new = Blueprint("", source.member, session_id, name or source.name, labels=msgspec.json.decode(source.labels))
        return self._add(change, new, incarnation, source.stored_bytes)

    def remove(self, change: PendingChange, row: SessionRow) -> None:
        change.writes.append(RemoveSession(row, SIZE))

    def _add(self, change: PendingChange, new: Blueprint, incarnation: str, staged_bytes: int) -> SessionRow:
        session_id = new_uuid() if new.id is None else owners.stored_id(new.member, new.id)
        now, entries = now_ms(), change.entries
        row = SessionRow(session_id, incarnation, new.name, now, now, entries[-1].id, self.store.epoch)
        row = row._replace(labels=msgspec.json.encode(new.labels or {}).decode(), member=new.member)
        change.incarnation = incarnation
        change.writes.append(AddSession(row, entries))
        if new.member is not None:
            stored_bytes = staged_bytes + size_of(entries)
            change.writes += self.registry.accounts.for_new_session(new.member, incarnation, stored_bytes)
        return row
