"""Queries on sessions and their journals."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec

from . import images, staging
from .errors import SessionExists, SessionGone, SessionInUse
from .sql import Columns, Sql, hold_sessions


class SessionRow(NamedTuple):
    id: str
    incarnation: str
    name: str | None
    created_at: int
    updated_at: int
    last_entry: int
    epoch: int
    position: int = 0
    labels: str = "{}"  # JSON
    active: int = 0  # it may have work in hand, and then the next two may be out of date
    status: str = "idle"
    stop_reason: str | None = None
    member: str | None = None  # who owns it, unless the operators do
    account: str | None = None  # whose limits it counts against
    stored_bytes: int = 0  # since it has had an account


class Want(NamedTuple):
    """A session waits for one of this principal's clients that serves this tool."""

    principal: str
    tool: str


class Summary(NamedTuple):
    """What others may know of a session without opening it. It is only a copy of what its journal says."""

    status: str = "idle"
    stop_reason: str | None = None  # of the last run
    wants: tuple[Want, ...] = ()
    waiting_since: int | None = None  # when its run asked for the person or the client that it waits for

    def as_columns(self) -> tuple[str, str | None, str | None, int | None]:
        wants = msgspec.json.encode(self.wants).decode() if self.wants else None
        return self.status, self.stop_reason, wants, self.waiting_since


class EntryRow(NamedTuple):
    id: int
    type: str
    run: str | None
    body: str


class AppendEntries(NamedTuple):
    incarnation: str
    entries: list[EntryRow]  # the journal must end just before the first
    time: int


class Checkpoint(NamedTuple):
    entry: int
    body: str


class Page(NamedTuple):
    entries: list[dict[str, Any]]
    more: bool


SELECT_SESSIONS = f"SELECT {', '.join(SessionRow._fields)} FROM sessions"
SET_SUMMARY = "status = ?, stop_reason = ?, wants = ?, waiting_since = ?"
_ENDS: Columns = {"incarnation": "text", "old_end": "bigint", "new_end": "bigint", "time": "bigint"}
_MOVE_ENDS = (
    "UPDATE sessions SET epoch = ?, active = 1,"
    " (last_entry, updated_at) = (SELECT new_end, time FROM given WHERE incarnation = sessions.incarnation)"
    " WHERE (incarnation, last_entry) IN (SELECT incarnation, old_end FROM given) AND "
)
_ENTRY: Columns = {
    "incarnation": "text",
    "epoch": "bigint",
    "id": "bigint",
    "type": "text",
    "run": "text",
    "body": "text",
    "image_bytes": "bigint",
}
_INSERT = f"INSERT INTO entries ({', '.join(_ENTRY)}) SELECT * FROM given"


def find_session(db: Sql, session_id: str) -> SessionRow | None:
    row = db.execute(f"{SELECT_SESSIONS} WHERE id = ?", (session_id,)).fetchone()
    return None if row is None else SessionRow(*row)


def latest_sessions(db: Sql, limit: int, before: int | None = None, offset: int = 0) -> list[SessionRow]:
    rows = db.execute(
        f"{SELECT_SESSIONS} WHERE position < ? ORDER BY position DESC LIMIT ? OFFSET ?",
        (before or 2**62, limit, offset),
    )
    return [SessionRow(*row) for row in rows]


def active_sessions(db: Sql) -> list[str]:
    return [session_id for (session_id,) in db.execute("SELECT id FROM sessions WHERE active = 1")]


def add_session(db: Sql, row: SessionRow) -> None:
    added = db.execute(
        "INSERT INTO sessions"
        " (id, incarnation, name, created_at, updated_at, last_entry, epoch, labels, member, active)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (id) DO NOTHING",
        (*row[:7], row.labels, row.member),
    )
    if not added.rowcount:
        raise SessionExists("a session with that id exists")


def rename_session(db: Sql, incarnation: str, name: str, *, keep_existing: bool = False) -> None:
    value = "coalesce(name, ?)" if keep_existing else "?"
    expect_session(db.execute(f"UPDATE sessions SET name = {value} WHERE incarnation = ?", (name, incarnation)))


def remove_session(db: Sql, incarnation: str, last_entry: int | None = None) -> None:
    """With `last_entry`, only if the journal still ends there. `staging.discard_slice` deletes what is left."""
    delete = "DELETE FROM sessions WHERE incarnation = ?"
    if last_entry is None:
        expect_session(db.execute(delete, (incarnation,)))
    elif not db.execute(f"{delete} AND last_entry = ?", (incarnation, last_entry)).rowcount:
        raise SessionInUse("it was used or removed just now")
    db.execute("DELETE FROM checkpoints WHERE incarnation = ?", (incarnation,))
    staging.begin(db, incarnation)
    staging.discard_slice(db, incarnation)


def append(db: Sql, epoch: int, appends: Sequence[AppendEntries]) -> None:
    """Add entries to journals, provided that each ends just before its new entries and has no other owner."""
    ends = [(incarnation, entries[0].id - 1, entries[-1].id, time) for incarnation, entries, time in appends]
    if db.execute_over(_ENDS, ends, _MOVE_ENDS + db.may_append, (epoch, epoch)) < len(appends):
        raise SessionGone("the session was removed")
    _insert(db, epoch, [(each.incarnation, entry) for each in appends for entry in each.entries])


def insert_entries(db: Sql, incarnation: str, epoch: int, entries: Sequence[EntryRow]) -> None:
    _insert(db, epoch, [(incarnation, entry) for entry in entries])


def _insert(db: Sql, epoch: int, entries: Sequence[tuple[str, EntryRow]]) -> None:
    rows = [
        (incarnation, epoch, entry_id, kind, run, *images.take_out(db, incarnation, entry_id, body))
        for incarnation, (entry_id, kind, run, body) in entries
    ]
    db.execute_over(_ENTRY, rows, _INSERT)


def read_entries(
    db: Sql,
    incarnation: str,
    *,
    after: int,
    before: int,
    newest_first: bool,
    limit: int,
    max_bytes: int,
    types: Collection[str] | None,
    run: str | None,
    at_least_one: bool = True,
) -> tuple[Page, int]:
    """Entries with ids strictly between the bounds, and what is left of `max_bytes`, which counts images too."""
    order = f"ORDER BY id {'DESC' if newest_first else 'ASC'}"
    column = db.page_body(order, max_bytes)
    source, of_run = ("entries WHERE", []) if run is None else db.entries_of_run(run)
    query = f"SELECT {column}, id, image_bytes FROM {source} incarnation = ? AND id > ? AND id < ?"
    values: list[Any] = [*of_run, incarnation, after, before]
    if types is not None:
        query += f" AND type IN ({', '.join('?' * len(types)) or 'NULL'})"
        values += types
    entries: list[dict[str, Any]] = []
    cursor = db.execute(f"{query} {order} LIMIT {limit + 1}", values)
    try:
        for body, entry_id, image_bytes in cursor:
            max_bytes -= image_bytes + (len(body) if body.isascii() else len(body.encode()))
            if len(entries) == limit or (max_bytes < 0 and (entries or not at_least_one)):
                return Page(entries, more=True), max_bytes
            entries.append(msgspec.json.decode(body))
            if image_bytes:
                images.put_back(db, incarnation, entry_id, entries[-1])
    finally:
        cursor.close()
    return Page(entries, more=False), max_bytes


def id_beyond(
    db: Sql, incarnation: str, *, after: int, before: int, newest_first: bool, run: str | None, count: int
) -> int | None:
    """The id of the entry that follows the first `count` between the bounds, if there is one."""
    source, of_run = ("entries WHERE", []) if run is None else db.entries_of_run(run)
    row = db.execute(
        f"SELECT id FROM {source} incarnation = ? AND id > ? AND id < ?"
        f" ORDER BY id {'DESC' if newest_first else 'ASC'} LIMIT 1 OFFSET {count:d}",
        [*of_run, incarnation, after, before],
    ).fetchone()
    return None if row is None else int(row[0])


def read_checkpoint(db: Sql, incarnation: str) -> Checkpoint | None:
    row = db.execute("SELECT entry, body FROM checkpoints WHERE incarnation = ?", (incarnation,)).fetchone()
    return None if row is None else Checkpoint(*row)


def write_checkpoint(db: Sql, incarnation: str, checkpoint: Checkpoint) -> None:
    hold_sessions(db, [incarnation])
    db.execute(
        "INSERT INTO checkpoints SELECT incarnation, ?, ? FROM sessions WHERE incarnation = ?"
        " ON CONFLICT (incarnation) DO UPDATE SET entry = excluded.entry, body = excluded.body",
        (*checkpoint, incarnation),
    )


def set_inactive(db: Sql, incarnation: str, summary: Summary) -> None:
    query = f"UPDATE sessions SET active = 0, {SET_SUMMARY} WHERE incarnation = ?"
    db.execute(query, (*summary.as_columns(), incarnation))


def stored_wants(db: Sql) -> dict[str, tuple[Want, ...]]:
    """By session id. Those of an active session may be out of date."""
    rows = db.execute("SELECT id, wants FROM sessions WHERE wants IS NOT NULL")
    return {session_id: msgspec.json.decode(wants, type=tuple[Want, ...]) for session_id, wants in rows}


def stored_waits(db: Sql, first_epoch: int) -> dict[str, int | None]:
    """`waiting_since` by session id. That of an active session may be out of date, and no run of a backup goes on."""
    query = "SELECT id, waiting_since FROM sessions WHERE waiting_since IS NOT NULL AND epoch >= ?"
    return dict(iter(db.execute(query, (first_epoch,))))


def names_workspace_of(db: Sql, fork: str) -> bool:
    """Whether any journal has set its workspace to the one that was made for a fork, given the fork's incarnation."""
    indexed = "type = 'config' AND body LIKE '%forks/%'"  # the condition of `configs_in_forks`, word for word
    query = f"SELECT 1 FROM entries WHERE {indexed} AND body LIKE ? LIMIT 1"
    return db.execute(query, (f"%forks/{fork}%",)).fetchone() is not None


def expect_session(cursor: Any) -> None:
    if not cursor.rowcount:
        raise SessionGone("the session was removed")
