"""Sessions' ids as members see them.

Each member chooses ids in a space of its own, so that no id can tell of another's session, nor be taken from an
operator. The id `x` that `ann` chose is stored, and shown to operators, as `@ann/x`. An id that the server made up is
the same for everyone.
"""

from .journal import SessionRow, find_session
from .sql import Sql


def stored_id(member: str | None, chosen: str) -> str:
    return chosen if member is None else f"@{member}/{chosen}"


def shown_id(member: str | None, stored: str) -> str:
    return stored.removeprefix(stored_id(member, ""))


def find(db: Sql, member: str | None, session_id: str) -> SessionRow | None:
    """The session that a member knows by this id. With no member, any session, by its stored id."""
    for candidate in dict.fromkeys([stored_id(member, session_id), session_id]):
        row = find_session(db, candidate)
        if row is not None and member in (None, row.member) and shown_id(member, row.id) == session_id:
            return row
    return None


def rank_of(db: Sql, member: str, position: int) -> int:
    """A place among a member's sessions, from 1. Unlike a position, it does not tell how many others there are."""
    query = "SELECT count(*) FROM sessions WHERE member = ? AND position <= ?"
    return max(1, int(db.execute(query, (member, position)).fetchone()[0]))


def position_at(db: Sql, member: str, rank: int) -> int | None:
    query = "SELECT position FROM sessions WHERE member = ? ORDER BY position LIMIT 1 OFFSET ?"
    row = db.execute(query, (member, rank - 1)).fetchone()
    return None if row is None else int(row[0])
