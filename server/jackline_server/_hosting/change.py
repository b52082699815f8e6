"""What one transaction will write."""

import time
from collections.abc import Callable
from typing import Any

import msgspec

from jackline_protocol._cbor import encode_nested
from jackline_protocol._frames import MAX_FRAME_LENGTH

from .._store.connection import Connection
from .._store.journal import EntryRow
from .._store.store import Store
from .errors import ServiceError, log_failure
from .members import Injected

_MAX_ENTRY = MAX_FRAME_LENGTH - 64 * 1024
_ENTRY_DEPTH = 8  # an entry must still fit the wire inside a snapshot


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Change(Injected):
    """Entries for a session's journal. They commit together or not at all."""

    _needs_transaction = True

    def __init__(self, last_entry: int = 0, incarnation: str | None = None) -> None:
        self._last_entry = last_entry
        self._incarnation = incarnation  # the session with which the change's receipt is erased
        self._receipt_result: bytes | None = None  # stored in place of a result that holds a secret
        self._rows: list[EntryRow] = []
        self._jobs: list[Callable[[Connection], object]] = []
        self._afterwards: list[Callable[[], None]] = []

    def append(self, entry: dict[str, Any] | msgspec.Struct) -> int:
        """Add a JSON map with a text `type`, and return its id. The journal sets its `id` and `time`."""
        fields = msgspec.to_builtins(entry)
        if not isinstance(fields.get("type"), str):
            raise TypeError("an entry needs a text `type`")
        entry_id = self._last_entry + len(self._rows) + 1
        fields.update(id=entry_id, time=now_ms())
        self._add_row(fields)
        return entry_id

    def _add_row(self, fields: dict[str, Any]) -> None:
        if len(encode_nested(fields, _ENTRY_DEPTH)) > _MAX_ENTRY:
            raise ServiceError("limit_exceeded", f"an entry may hold at most {_MAX_ENTRY} bytes")
        body = msgspec.json.encode(fields).decode()
        self._rows.append(EntryRow(fields["id"], fields["type"], fields.get("runId"), body))

    async def _commit(self, store: Store) -> None:
        def write(db: Connection) -> None:
            for job in self._jobs:
                job(db)

        def then(_: None) -> None:
            for step in self._afterwards:
                try:
                    step()
                except Exception as error:  # the change is stored, so its caller must still hear of success
                    log_failure("applying a change", error)

        if self._jobs:
            await store.write(write, then)
