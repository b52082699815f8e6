"""Queries on receipts and fences.

The invariant: a key has at most one receipt, and an attempt is never both fenced and committed. A receipt is inserted
in the transaction that has the key's effect, by a statement that does nothing if the key has a receipt or the attempt
a fence. A fence is inserted only after a look for the receipt. Both hold the key's lock, so one sees the other.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from .sql import SLICE_BYTES, SLICE_ROWS, Columns, Sql, hold_sessions

# started: an external method is under way, or was when its epoch ended. unknown: it failed before it knew.
State = Literal["started", "committed", "erased", "unknown", "fenced"]

# A version and 64 bits, which are compared only under one key. A store of version 1 has longer ones that begin alike.
FINGERPRINT_LENGTH = 18


class Ticket(NamedTuple):
    """One attempt at one key."""

    principal: str
    key: str
    attempt: str


class Receipt(NamedTuple):
    attempt: str
    fingerprint: str
    state: State
    result: bytes | None = None  # CBOR
    incarnation: str | None = None
    epoch: int = 0


class KeyTaken(Exception):
    """The key has a receipt already, or this attempt is fenced."""


# Each is one statement, since every statement hands the interpreter's lock to the event loop and must win it back.
_FIELDS = ", ".join(Receipt._fields)
_FENCE = "FROM fences WHERE principal = ? AND key = ? AND attempt = ?"
_OF_A_REMOVED_SESSION = (
    "state = 'committed' AND incarnation IS NOT NULL"
    " AND NOT EXISTS (SELECT 1 FROM sessions WHERE incarnation = receipts.incarnation)"
)
_LOOK_UP = (
    f"SELECT attempt, '', 'fenced', NULL, NULL, 0, FALSE, 0 AS rank {_FENCE}"
    f" UNION ALL SELECT {_FIELDS}, {_OF_A_REMOVED_SESSION}, 1 FROM receipts"
    " WHERE principal = ? AND key = ? ORDER BY rank LIMIT 1"
)
_TAKEN: Columns = {
    **dict.fromkeys(("principal", "key", "attempt", "fingerprint", "state"), "text"),
    "result": "bytea",
    "incarnation": "text",
    "epoch": "bigint",
}
_TAKE = (
    f"INSERT INTO receipts ({', '.join(_TAKEN)}) SELECT * FROM given WHERE NOT EXISTS"
    " (SELECT 1 FROM fences WHERE principal = given.principal AND key = given.key AND attempt = given.attempt)"
    " ON CONFLICT (principal, key) DO NOTHING"
)
_KEPT: Columns = {**dict.fromkeys(("principal", "key", "attempt", "fingerprint"), "text"), "epoch": "bigint"}
# Without its incarnation, an erased receipt is not in the next slice's way.
_KEEP = f"INSERT INTO receipts ({', '.join(_KEPT)}, state) SELECT *, 'erased' FROM given"


def look_up(db: Sql, ticket: Ticket) -> Receipt | None:
    """What stands in this attempt's way: its own fence, or else the key's receipt."""
    row = db.execute(_LOOK_UP, (*ticket, *ticket[:2])).fetchone()
    if row is None:
        return None
    receipt, removed = Receipt(row[0], row[1][:FINGERPRINT_LENGTH], *row[2:-2]), row[-2]
    return receipt._replace(state="erased", result=None) if removed else receipt  # `erase` may not have got to it


def take(db: Sql, claims: Sequence[tuple[Ticket, Receipt]]) -> None:
    """Store receipts. Raises `KeyTaken` unless all of them can be."""
    db.lock(*(_name_of(ticket) for ticket, _ in claims))
    hold_sessions(db, [receipt.incarnation for _, receipt in claims if receipt.incarnation is not None])
    if db.execute_over(_TAKEN, [ticket[:2] + receipt for ticket, receipt in claims], _TAKE) < len(claims):
        raise KeyTaken


def finish(db: Sql, ticket: Ticket, state: State, result: bytes | None) -> None:
    """Complete a mark. A result is not kept for a session that was removed meanwhile."""
    db.lock(_name_of(ticket))
    marked = "SELECT incarnation FROM receipts WHERE principal = ? AND key = ?"
    db.lock_rows(f"FROM sessions WHERE incarnation = ({marked})", ticket[:2], "KEY SHARE")
    db.execute(
        "UPDATE receipts SET state = ?, result = ? WHERE principal = ? AND key = ? AND attempt = ?",
        (state, result, *ticket),
    )
    db.execute(
        "UPDATE receipts SET state = 'erased', result = NULL"
        f" WHERE principal = ? AND key = ? AND {_OF_A_REMOVED_SESSION}",
        ticket[:2],
    )


def release(db: Sql, ticket: Ticket) -> None:
    """Free the key of a mark whose method did nothing."""
    db.lock(_name_of(ticket))
    db.execute("DELETE FROM receipts WHERE principal = ? AND key = ? AND attempt = ?", ticket)
    db.execute("INSERT INTO fences VALUES (?, ?, ?) ON CONFLICT DO NOTHING", ticket)


def fence(db: Sql, ticket: Ticket) -> Receipt:
    """Make sure that the attempt never commits, unless its key is taken already."""
    db.lock(_name_of(ticket))
    if (receipt := look_up(db, ticket)) is not None:
        return receipt
    db.execute("INSERT INTO fences VALUES (?, ?, ?)", ticket)
    return Receipt(ticket.attempt, "", "fenced")


def erase(db: Sql, incarnation: str) -> bool:
    """Erase a slice of a removed session's results. Returns whether there were any."""
    some = "FROM receipts WHERE incarnation = ? AND state = 'committed' LIMIT ?"
    query = f"SELECT principal, key, attempt, fingerprint, epoch, coalesce(length(result), 0) {some}"
    kept, room = [], SLICE_BYTES
    for *row, size in list(db.execute(query, (incarnation, SLICE_ROWS // 5))):  # each is on a page of its own
        if room > 0:
            kept.append(row)
            room -= size
    # Written anew, because a row that shrank in place would keep its page nearly empty for ever.
    db.executemany("DELETE FROM receipts WHERE principal = ? AND key = ?", [row[:2] for row in kept])
    db.execute_over(_KEPT, kept, _KEEP)
    return bool(kept)


def _name_of(ticket: Ticket) -> tuple[str, ...]:
    """The name of a key's lock."""
    return "key", ticket.principal, ticket.key
