"""What a job may ask of either store. Queries are SQL that both understand, with `?` for each value."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def __iter__(self) -> Iterator[Any]: ...
    def close(self) -> None: ...


class Connection(Protocol):
    def execute(self, query: str, values: Sequence[Any] = ..., /) -> Cursor: ...
    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> object: ...


# A job that was rolled back may be run again.
Job = Callable[[Connection], Any]


class Backend(Protocol):
    server_id: str
    epoch: int
    first_epoch: int

    def run(self, reads: Sequence[Job], writes: Sequence[Job]) -> list[Any]: ...
    def close(self) -> None: ...


def is_shared(db: Connection) -> bool:
    """Whether other nodes write at the same time. SQLite has one writer, which needs no locks."""
    return not isinstance(db, sqlite3.Connection)


def lock(db: Connection, *name: str) -> None:
    """Hold a name until the transaction ends. Later statements see what its last holder committed."""
    if is_shared(db):
        digest = hashlib.blake2b("\0".join(name).encode(), digest_size=8).digest()
        db.execute("SELECT pg_advisory_xact_lock(?)", (int.from_bytes(digest, signed=True),))


def hold_session(db: Connection, incarnation: str | None) -> None:
    """Make the session's removal come wholly before this point, or after the transaction."""
    if is_shared(db) and incarnation is not None:
        db.execute("SELECT 1 FROM sessions WHERE incarnation = ? FOR KEY SHARE", (incarnation,))
