"""Creating, forking and removing sessions, as steps of a change."""

import secrets
import uuid
from collections.abc import Callable
from typing import Any

from .._hosting.change import Change, now_ms
from .._hosting.errors import ServiceError
from .._hosting.tokens import Tokens
from .._store import journal, receipts
from .._store.connection import Connection
from .._store.errors import SessionExists
from .._store.journal import SessionRow
from .._store.store import Store
from .directory import SIZE, Directory
from .registry import Registry, not_found

# Checks a new session's settings and returns them as they are to be stored. It refuses with a ServiceError.
SettingsCheck = Callable[[dict[str, Any]], dict[str, Any]]


class Lifecycle:
    def __init__(
        self, store: Store, registry: Registry, directory: Directory, tokens: Tokens, check_settings: SettingsCheck
    ) -> None:
        self.store = store
        self.registry = registry
        self.directory = directory
        self._tokens = tokens
        self._check_settings = check_settings

    async def find(self, session_id: str) -> SessionRow:
        row = await self.store.read(lambda db: journal.find_session(db, session_id))
        if row is None:
            raise not_found()
        return row

    def create(
        self,
        change: Change,
        session_id: str | None,
        name: str | None,
        settings: dict[str, Any],
        incarnation: str | None = None,
    ) -> SessionRow:
        change.append({"type": "config", "settings": self._check_settings(settings)})
        return self._add(change, session_id, name, incarnation)

    async def check_new(self, session_id: str | None, settings: dict[str, Any]) -> None:
        """Refuse now what `create` would refuse later."""
        self._check_settings(settings)
        if session_id is None:
            return
        row = await self.store.read(lambda db: journal.find_session(db, session_id))
        if row is not None:
            raise SessionExists("a session with that id exists")

    def fork(self, change: Change, source: SessionRow, at: int, session_id: str | None, name: str | None) -> SessionRow:
        if at > source.last_entry:
            raise ServiceError("entry_not_found", f"the session's last entry is {source.last_entry}")
        change._last_entry = at
        text = "This session is a fork. Its history was copied; the files in its workspace were not."
        change.append({"type": "fork", "source": source.id, "at": at, "text": text})
        row = self._add(change, session_id, name or source.name)
        change._jobs.append(lambda db: journal.copy_entries(db, source.incarnation, row.incarnation, at))
        return row

    def remove(self, change: Change, row: SessionRow) -> None:
        next_oldest: list[SessionRow] = []

        def delete(db: Connection) -> None:
            journal.remove_session(db, row.incarnation)
            receipts.erase(db, row.incarnation)
            next_oldest.extend(journal.latest_sessions(db, 1, offset=SIZE - 1))

        change._jobs.append(delete)
        self._tokens.revoke_of_session(change, row.incarnation)
        change._afterwards.append(lambda: self.registry.removed(row.id, row.incarnation))
        change._afterwards.append(lambda: self.directory._remove(row.id, next(iter(next_oldest), None)))

    def _add(
        self, change: Change, session_id: str | None, name: str | None, incarnation: str | None = None
    ) -> SessionRow:
        incarnation = incarnation or secrets.token_hex(10)
        now, epoch, entries = now_ms(), self.store.epoch, change._rows
        row = SessionRow(session_id or str(uuid.uuid4()), incarnation, name, now, now, entries[-1].id, epoch)
        change._incarnation = row.incarnation
        change._jobs.append(lambda db: journal.add_session(db, row))
        change._jobs.append(lambda db: journal.insert_entries(db, row.incarnation, epoch, entries))
        change._afterwards.append(lambda: self.directory._add(row))
        return row
