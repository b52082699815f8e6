"""What each account uses of a server. An account is a member, or a session that members' tokens were made for.

The invariant: a limit is checked in the transaction that adds to its sum, under a lock on the account. So requests that
race, on any nodes, cannot pass a limit together, and a restart forgets nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from .errors import OverLimit
from .sql import Sql

Measure = Literal["sessions", "runs", "bytes", "daily_cost"]  # each is limited by the setting member_max_MEASURE

MICRO = 1_000_000  # costs are stored in millionths of a dollar
_SUMS: dict[Measure, str] = {
    "sessions": "SELECT count(*) FROM sessions WHERE account = ?",
    # No run of a restored backup goes on.
    "runs": "SELECT count(*) FROM open_runs WHERE account = ? AND epoch >= (SELECT first_epoch FROM server)",
    "bytes": "SELECT coalesce(sum(stored_bytes), 0) FROM sessions WHERE account = ?",
    "daily_cost": f"SELECT coalesce(sum(cost), 0) / {MICRO}.0 FROM spending WHERE account = ? AND day >= ?",
}


class Room(NamedTuple):
    """A demand that an account's sums are at most these."""

    account: str
    day: int  # since 1970, in UTC
    limits: Mapping[Measure, float]
    more: Mapping[Measure, float] = {}  # what is about to be added


class Charge(NamedTuple):
    """What a transaction adds to an account through one session."""

    account: str
    incarnation: str
    stored_bytes: int
    begun: Sequence[str] = ()  # the ids of runs
    ended: Sequence[str] = ()


class Spend(NamedTuple):
    account: str
    day: int
    cost: int  # below zero to give back what was reserved


def check(db: Sql, room: Room) -> None:
    """Raises `OverLimit`. To hold against a race, it must follow `lock` in the transaction that adds."""
    for measure, limit in room.limits.items():
        values = (room.account, room.day) if measure == "daily_cost" else (room.account,)
        if float(db.execute(_SUMS[measure], values).fetchone()[0]) + room.more.get(measure, 0) > limit:
            raise OverLimit(measure, limit)


def lock(db: Sql, account: str) -> None:
    db.lock(("account", account))


def charge(db: Sql, epoch: int, added: Charge) -> None:
    account, incarnation = added.account, added.incarnation
    query = "UPDATE sessions SET account = ?, stored_bytes = stored_bytes + ? WHERE incarnation = ?"
    db.execute(query, (account, added.stored_bytes, incarnation))
    for run in added.begun:
        db.execute(
            "INSERT INTO open_runs VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", (incarnation, run, account, epoch)
        )
    for run in added.ended:
        db.execute("DELETE FROM open_runs WHERE incarnation = ? AND run = ?", (incarnation, run))


def spend(db: Sql, spent: Spend) -> None:
    """An account has one row, which starts anew each day. What is settled for an earlier day no longer matters."""
    db.execute(
        "INSERT INTO spending VALUES (?, ?, ?) ON CONFLICT (account) DO UPDATE SET day = excluded.day,"
        " cost = excluded.cost + CASE WHEN spending.day = excluded.day THEN spending.cost ELSE 0 END"
        " WHERE spending.day <= excluded.day",
        spent,
    )


def forget_session(db: Sql, incarnation: str) -> None:
    """A member's spending stays, or removing a session would undo it."""
    db.execute("DELETE FROM open_runs WHERE incarnation = ?", (incarnation,))
    db.execute("DELETE FROM spending WHERE account = ?", (incarnation,))
