"""Moving a SQLite store into PostgreSQL, with its serverId. Everything here blocks.

Two stores under one id would each deny the other's receipts. So SQLite gives the id up before PostgreSQL commits it,
and notes where it went: a move that was cut short can be finished there, and nowhere else.
"""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from .database import FILE_NAME, Database, was_moved
from .errors import StoreError
from .postgres import PostgresSql
from .postgres_hosts import Hosts
from .postgres_setup import LONG_PATIENCE, set_up

_NOT_COPIED = ("server", "moved", "sqlite_sequence", "sqlite_stat1")


class Moved(NamedTuple):
    server_id: str
    sessions: int
    receipts: int


class _Source(Database):
    target: str | None = None
    finished = False
    _lock_wait = 5000

    def _take_over(self) -> tuple[str, int, int]:
        if not was_moved(self._db):
            return super()._take_over()
        query = "SELECT target, finished, moved.id, epoch, first_epoch FROM moved, server"
        self.target, self.finished, server_id, epoch, first_epoch = self._db.execute(query).fetchone()
        return server_id, epoch, first_epoch

    def copy_to(self, db: PostgresSql) -> None:
        for (table,) in self._db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if table not in _NOT_COPIED:
                rows = self._db.execute(f"SELECT * FROM {table}")
                db.copy(table, ", ".join(column[0] for column in rows.description), rows)
        (position,) = self._db.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = 'sessions'").fetchone()
        db.execute("SELECT setval(pg_get_serial_sequence('sessions', 'position'), ?)", (position or 1,))
        db.execute(
            "UPDATE server SET id = ?, epoch = ?, first_epoch = ?", (self.server_id, self.epoch, self.first_epoch)
        )

    def give_up_id(self, target: str) -> None:
        if self.target is None:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.execute("CREATE TABLE moved AS SELECT id, ? AS target, 0 AS finished FROM server", (target,))
            self._db.execute("UPDATE server SET id = NULL")
            self._db.execute("COMMIT")
            self.target = target

    def finish(self) -> Moved:
        self._db.execute("UPDATE moved SET finished = 1")
        counts = self._db.execute("SELECT (SELECT count(*) FROM sessions), (SELECT count(*) FROM receipts)").fetchone()
        return Moved(self.server_id, *counts)


def move(folder: Path, url: str) -> Moved:
    """Move the store in `folder`. A move is safe to run again, whether or not it got to its end."""
    if not (folder / FILE_NAME).exists():
        raise StoreError(f"there is no store in {folder}. Name its folder with --data.")
    with closing(_Source(folder)) as source:
        try:
            set_up(Hosts(url), lambda db: _fill(db, source), idle=60.0)
            return source.finish()
        except sqlite3.Error as error:
            raise StoreError(f"cannot move the store in {folder}: {error}. Run this command again.") from error
        except StoreError as error:
            if source.target is None:
                raise
            advice = "" if source.finished else " Run this command again, with the database that it began with."
            raise StoreError(
                f"{str(error).rstrip('.')}.{advice} If that database is lost, `jackline backup` makes a copy of "
                f"{folder} that can be served or moved, under a new serverId."
            ) from None


def _fill(db: PostgresSql, source: _Source) -> None:
    server_id, epoch, target = db.execute("SELECT id, epoch, store FROM server").fetchall()[0]
    if source.target == target and server_id == source.server_id:
        return
    if source.finished or source.target not in (None, target):
        raise StoreError(f"the store {source.path} was moved into another database")
    if epoch:
        raise StoreError("the database holds a store already. Make a new one, and start no node on it before the move.")
    # The tables must outlast a failed copy, so that the next try knows this database again.
    db.execute("COMMIT")
    db.execute("BEGIN")
    if db.execute("SELECT epoch FROM server FOR UPDATE").fetchone() != (0,):
        raise StoreError("a node has just started on the database. Make a new one, and move the store first.")
    db.patience = LONG_PATIENCE
    source.copy_to(db)
    source.give_up_id(target)
    db.execute("COMMIT")
