"""Queries on tokens. Only a token's hash is stored."""

from typing import NamedTuple

from .errors import SessionGone
from .sql import Sql, hold_sessions


class TokenRow(NamedTuple):
    id: str
    hash: str
    principal: str
    role: str
    session_id: str | None
    incarnation: str | None
    created_at: int
    expires_at: int | None
    epoch: int


def since(db: Sql, first_epoch: int) -> list[TokenRow]:
    """Tokens older than `first_epoch` came from a backup, which does not know whether they were revoked later."""
    query = f"SELECT {', '.join(TokenRow._fields)} FROM tokens WHERE epoch >= ? ORDER BY created_at, id"
    return [TokenRow(*row) for row in db.execute(query, (first_epoch,))]


def add(db: Sql, row: TokenRow) -> None:
    hold_sessions(db, [] if row.incarnation is None else [row.incarnation])
    session = db.execute("SELECT 1 FROM sessions WHERE incarnation = ?", (row.incarnation,)).fetchone()
    if row.incarnation is not None and session is None:
        raise SessionGone("the session was removed")
    db.execute("DELETE FROM tokens WHERE expires_at <= ?", (row.created_at,))
    db.execute(f"INSERT INTO tokens ({', '.join(TokenRow._fields)}) VALUES ({', '.join('?' * len(row))})", row)


def remove(db: Sql, token_id: str) -> None:
    db.execute("DELETE FROM tokens WHERE id = ?", (token_id,))


def remove_of_session(db: Sql, incarnation: str) -> None:
    db.execute("DELETE FROM tokens WHERE incarnation = ?", (incarnation,))
