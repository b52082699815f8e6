"""What a method decides to write, before it becomes a `Transaction`."""

from typing import Any

import msgspec

from jackline_journal.entries import Entry, misfit
from jackline_protocol._cbor import encode_nested
from jackline_protocol._frames import MAX_FRAME_LENGTH

from .._store.journal import EntryRow
from .._store.receipts import Receipt, Ticket
from .._store.writes import Write
from .._world import now_ms
from .errors import ServiceError
from .members import InjectedInTransaction

_MAX_ENTRY = MAX_FRAME_LENGTH - 64 * 1024
_ENTRY_DEPTH = 8  # an entry must still fit the wire inside a snapshot


class Change(InjectedInTransaction):
    """Entries for a session's journal. They commit together or not at all."""

    def __init__(self, last_entry: int) -> None:
        self._last_entry = last_entry
        self._rows: list[EntryRow] = []
        self._writes: list[Write] = []

    def append(self, entry: dict[str, Any] | msgspec.Struct) -> int:
        """Add a JSON map with a text `type`, and return its id. The journal sets its `id` and `time`."""
        fields = msgspec.to_builtins(entry)
        if not isinstance(fields.get("type"), str):
            raise TypeError("an entry needs a text `type`")
        entry_id = self._last_entry + len(self._rows) + 1
        fields.update(id=entry_id, time=now_ms())
        if not isinstance(entry, Entry) and (fault := misfit(fields)):
            advice = f"the type `{fields['type']}` is the agent's, so give this entry another. {fault}"
            raise ServiceError("service_invalid_value", advice)
        self._add_row(fields)
        return entry_id

    def _add_row(self, fields: dict[str, Any]) -> None:
        if len(encode_nested(fields, _ENTRY_DEPTH)) > _MAX_ENTRY:
            raise ServiceError("limit_exceeded", f"an entry may hold at most {_MAX_ENTRY} bytes")
        body = msgspec.json.encode(fields).decode()
        run_id = fields.get("runId")
        self._rows.append(EntryRow(fields["id"], fields["type"], run_id if isinstance(run_id, str) else None, body))


class PendingChange(Change):
    """A change as the server's own parts see it: the data from which its `Transaction` is made."""

    def __init__(self, last_entry: int = 0, incarnation: str | None = None) -> None:
        super().__init__(last_entry)
        self.entries, self.writes = self._rows, self._writes
        self.incarnation = incarnation  # the session with which the change's receipt is erased
        self.receipts: list[tuple[Ticket, Receipt]] = []
        self.by_member = False  # then it must keep a member's limits
        self.receipt_result: bytes | None = None  # stored in place of a result that holds a secret

    def start_after(self, last_entry: int) -> None:
        """Number the entries as the continuation of a journal that is copied or staged."""
        self._last_entry = last_entry

    def append_stamped(self, fields: dict[str, Any]) -> None:
        """Add an imported entry, which keeps its own id and time."""
        self._add_row(fields)
