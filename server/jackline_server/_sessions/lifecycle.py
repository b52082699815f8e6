"""Creating, forking and removing sessions, as steps of a change."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec

from .._hosting import MIB, PendingChange, ServiceError, not_found, size_of
from .._store import SessionExists, Store, owners, slices
from .._store.journal import Page, SessionRow
from .._store.writes import AddSession, ClaimEntries, CopyEntries, RemoveSession
from .._world import new_id, new_uuid, now_ms
from .directory import SIZE
from .registry import Registry

# Checks a new session's settings, given their sender and the member who is to own it. Returns them as they are stored.
SettingsCheck = Callable[[dict[str, Any], str, str | None], Awaitable[dict[str, Any]]]


class ForkFiles(Protocol):
    """`source` and `fork` are sessions' folders."""

    async def copy(self, source: Path, fork: Path, at: int) -> None:
        """Copy the files that the entries up to `at` refer to."""

    async def own_workspace(
        self, history: Callable[..., Awaitable[Page]], source: Path, fork: Path, at: int | None
    ) -> tuple[Path, str]:
        """Make a workspace as the source's was at an entry, or is now. Returns it, with words on what it holds."""


class Blueprint(NamedTuple):
    """A new session, as its creator describes it."""

    identity: str
    member: str | None
    id: str | None = None
    name: str | None = None
    settings: dict[str, Any] | None = None
    labels: dict[str, str] | None = None


class Lifecycle:
    def __init__(self, store: Store, registry: Registry, check_settings: SettingsCheck, files: ForkFiles) -> None:
        self.store = store
        self.registry = registry
        self._check_settings = check_settings
        self._files = files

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
        self,
        change: PendingChange,
        source: SessionRow,
        given_at: int | None,
        session_id: str | None,
        name: str | None,
        *,
        own_workspace: bool,
    ) -> SessionRow:
        """A fork has the owner of its source, whoever makes it, since it works in the same folder."""
        at = given_at or source.last_entry
        if own_workspace and source.member is not None:
            raise ServiceError("forbidden", "a member has one workspace, so a fork of its session cannot have its own")
        if at > source.last_entry:
            raise ServiceError("entry_not_found", f"the session's last entry is {source.last_entry}")
        await self._check_free(source.member, session_id)
        await self.check_room(source.member, source.stored_bytes)
        incarnation = new_id(10)
        change.writes.append(ClaimEntries(incarnation, at))  # from here on, a failure discards what was staged
        folder, own_folder = self.registry.folder_of(source.incarnation), self.registry.folder_of(incarnation)
        has_files = own_workspace or folder.exists()
        staged = await slices.stage_copy(self.store, source.incarnation, incarnation, at, has_files=has_files)
        change.writes.insert(0, CopyEntries(source.incarnation, incarnation, staged, at))
        if has_files:  # now, since the source may be removed
            await self._files.copy(folder, own_folder, at)
        change.start_after(at)
        text = "This session is a fork. Its history was copied; the files in its workspace were not."
        if own_workspace:
            history = partial(self._history, source)
            workspace, words = await self._files.own_workspace(history, folder, own_folder, given_at)
            text = f"This session is a fork. {words}"
            change.append({"type": "config", "settings": {"workspace": str(workspace)}})
        change.append({"type": "fork", "source": owners.shown_id(source.member, source.id), "at": at, "text": text})
        new = Blueprint("", source.member, session_id, name or source.name, labels=msgspec.json.decode(source.labels))
        return self._add(change, new, incarnation, source.stored_bytes)

    async def _history(
        self,
        row: SessionRow,
        *,
        types: list[str],
        after: int = 0,
        before: int | None = None,
        newest_first: bool = False,
    ) -> Page:
        bounds = {"after": after, "before": before or row.last_entry + 1, "limit": 1000, "max_bytes": MIB}
        return await slices.read_page(
            self.store, row.incarnation, **bounds, newest_first=newest_first, types=types, run=None
        )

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
