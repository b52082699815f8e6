"""Queries on receipts. Fence, mark and commit each check the key again inside their own transaction."""

from sqlite3 import Connection
from typing import Literal, NamedTuple

# started: an external method is under way, or was when its epoch ended. unknown: it failed before it knew.
State = Literal["started", "committed", "erased", "unknown", "fenced"]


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


def look_up(db: Connection, ticket: Ticket) -> Receipt | None:
    """What stands in this attempt's way: its own fence, or else the key's receipt."""
    if db.execute("SELECT 1 FROM fences WHERE principal = ? AND key = ? AND attempt = ?", ticket).fetchone():
        return Receipt(ticket.attempt, "", "fenced")
    row = db.execute(
        f"SELECT {', '.join(Receipt._fields)} FROM receipts WHERE principal = ? AND key = ?", ticket[:2]
    ).fetchone()
    return None if row is None else Receipt(*row)


def take(db: Connection, ticket: Ticket, receipt: Receipt) -> None:
    if look_up(db, ticket) is not None:
        raise KeyTaken
    db.execute(
        f"INSERT INTO receipts (principal, key, {', '.join(Receipt._fields)}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (*ticket[:2], *receipt),
    )


def finish(db: Connection, ticket: Ticket, state: State, result: bytes | None) -> None:
    """Complete a mark. A result is not kept for a session that was removed meanwhile."""
    db.execute(
        "UPDATE receipts SET state = ?, result = ? WHERE principal = ? AND key = ? AND attempt = ?",
        (state, result, *ticket),
    )
    db.execute(
        "UPDATE receipts SET state = 'erased', result = NULL WHERE principal = ? AND key = ? AND state = 'committed'"
        " AND incarnation IS NOT NULL AND NOT EXISTS (SELECT 1 FROM sessions WHERE incarnation = receipts.incarnation)",
        ticket[:2],
    )


def release(db: Connection, ticket: Ticket) -> None:
    """Free the key of a mark whose method did nothing."""
    db.execute("DELETE FROM receipts WHERE principal = ? AND key = ? AND attempt = ?", ticket)
    db.execute("INSERT INTO fences VALUES (?, ?, ?) ON CONFLICT DO NOTHING", ticket)


def fence(db: Connection, ticket: Ticket) -> Receipt:
    """Make sure that the attempt never commits, unless its key is taken already."""
    if (receipt := look_up(db, ticket)) is not None:
        return receipt
    db.execute("INSERT INTO fences VALUES (?, ?, ?)", ticket)
    return Receipt(ticket.attempt, "", "fenced")


def erase(db: Connection, incarnation: str) -> None:
    db.execute(
        "UPDATE receipts SET state = 'erased', result = NULL WHERE incarnation = ? AND state = 'committed'",
        (incarnation,),
    )
