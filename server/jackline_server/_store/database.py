"""The SQLite file: opening it safely, and running one batch of jobs. Everything here blocks."""

import fcntl
import functools
import itertools
import os
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from jackline_disk import publish
from jackline_disk.pages import PAGE
from jackline_protocol._advice import explain_file_error

from .._world import new_uuid
from .errors import CommitUnknown, Locked, StoreError
from .schema import APPLICATION_ID, latest_version, let_shrink, migrate, version_of
from .sql import Columns, Job, Rows

FILE_NAME = "jackline.db"

# A larger store is not read through at each start. Damage in it is found when its page is used.
_CHECKED_AT_START = 32 * 1024 * 1024
_ROWS_AT_ONCE = 64  # an older SQLite takes at most 999 values in a statement
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# These stop a commit before its last record is in the log, so it cannot come back after a crash.
_NOT_WRITTEN = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_BUSY)


class SqliteSql(sqlite3.Connection):
    """SQLite's dialect. It has one writer, which needs no locks, and it reads rows only as they are asked for."""

    may_append = "epoch <= ?"
    body_bytes = "length(CAST(body AS BLOB))"
    for_key_share = ""

    def execute_over(self, given: Columns, rows: Rows, statement: str, values: Sequence[Any] = ()) -> int:
        """`executemany` would give up the interpreter for every row, and wait to get it back."""
        before, start = self.total_changes, 0
        while left := len(rows) - start:
            count = min(1 << (left.bit_length() - 1), _ROWS_AT_ONCE)  # powers of two: few statements to cache
            some = itertools.chain(*rows[start : start + count], values)
            self.execute(_over(tuple(given), count, statement), tuple(some))
            start += count
        return self.total_changes - before

    def lock(self, *names: tuple[str, ...]) -> None:
        pass

    def lock_rows(self, rows: str, values: Sequence[Any], strength: str) -> None:
        pass

    def entries_of_run(self, run: str) -> tuple[str, list[str]]:
        return "entries INDEXED BY entries_by_run WHERE run = ? AND", [run]

    def disk_bytes(self) -> int:
        _, _, name = self.execute("PRAGMA database_list").fetchall()[0]
        return os.path.getsize(name) + os.path.getsize(f"{name}-wal")

    def page_body(self, order: str, max_bytes: int) -> str:
        return "body"


@functools.cache
def _over(columns: tuple[str, ...], count: int, statement: str) -> str:
    row = f"({', '.join('?' * len(columns))})"
    return f"WITH given ({', '.join(columns)}) AS (VALUES {', '.join([row] * count)}) {statement}"


class Database:
    _lock_wait = 0  # milliseconds. `Store` does the waiting, so that this thread stays free for reads.

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._damaged = False
        with ExitStack() as cleanup:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                cleanup.callback(os.close, _lock(folder))
                if not self.path.exists():
                    _create(self.path)
                inspect(self.path)
                # For `erasing`. It outlives the connection, since closing it would drop the connection's locks.
                self.descriptor = os.open(self.path, os.O_RDWR)
                cleanup.callback(os.close, self.descriptor)
                self._db = cleanup.enter_context(closing(_connect(self.path)))
                cleanup.callback(self._spare_if_damaged)
                migrate(self._db)
                self.server_id, self.epoch, self.first_epoch = self._take_over()
                let_shrink(self._db, self.path)
                self._db.execute(f"PRAGMA busy_timeout = {self._lock_wait}")
            except (OSError, sqlite3.Error) as error:
                if _is_damage(error):
                    raise self._translate(error) from error
                cause = explain_file_error(error)
                raise StoreError(f"cannot open the store in {folder}: {cause}. Name another with --data.") from error
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def _spare_if_damaged(self) -> None:
        if self._damaged:
            # The last connection to close would copy the log into the damaged file. A reader prevents that.
            with suppress(sqlite3.Error), closing(read_only(self.path)) as reader:
                version_of(reader)
                self._db.close()

    def run(self, reads: Sequence[Job], writes: Sequence[Job]) -> list[Any]:
        """Run the reads, then the writes under one commit. Each gives its value, or the exception that it met."""
        outcomes = [self._read(job) for job in reads]
        if writes:
            outcomes += self._write(writes)
        return outcomes

    def run_script(self, script: str) -> None:
        """For a job that is outside any transaction."""
        if self._damaged:
            raise _damaged(self.path)
        self._db.executescript(script)

    def _read(self, job: Job) -> Any:
        try:
            return job(self._db)
        except sqlite3.Error as error:
            return self._translate(error)
        except Exception as error:
            return error

    def _write(self, jobs: Sequence[Job]) -> list[Any]:
        if self._damaged:
            return [_damaged(self.path) for _ in jobs]
        committing = False
        try:
            self._db.execute("BEGIN IMMEDIATE")
            outcomes = [self._write_one(job, is_alone=len(jobs) == 1) for job in jobs]
            if committing := self._db.in_transaction:
                self._commit()
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                self._db.rollback()
            if committing and getattr(error, "sqlite_errorcode", None) not in _NOT_WRITTEN:
                return [CommitUnknown(f"a commit to {self.path} failed: {error}") for _ in jobs]
            return [self._translate(error) for _ in jobs]
        return outcomes

    def _commit(self) -> None:
        self._db.execute("COMMIT")

    def _write_one(self, job: Job, *, is_alone: bool) -> Any:
        if not is_alone:  # a savepoint costs a copy of each page that the job changes
            self._db.execute("SAVEPOINT job")
        try:
            outcome = job(self._db)
        except Exception as error:
            if isinstance(error, sqlite3.OperationalError) or type(error) is sqlite3.DatabaseError:
                raise  # the disk's fault, not this job's
            self._db.execute("ROLLBACK" if is_alone else "ROLLBACK TO job")
            outcome = error
        if not is_alone:
            self._db.execute("RELEASE job")
        return outcome

    def _translate(self, error: Exception) -> StoreError:
        if _is_damage(error):
            self._damaged = True
            return _damaged(self.path)
        kind = Locked if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY else StoreError
        return kind(f"the store {self.path} failed: {getattr(error, 'sqlite_errorname', 'error')}")

    def _take_over(self) -> tuple[str, int, int]:
        if was_moved(self._db):
            raise StoreError(
                f"the store {self.path} was moved into PostgreSQL. Serve it with --database, once `jackline migrate` "
                "has run to its end there."
            )
        self._db.execute("BEGIN IMMEDIATE")
        self._db.execute("UPDATE server SET epoch = epoch + 1")
        self._db.execute("UPDATE server SET id = ?, first_epoch = epoch WHERE id IS NULL", (new_uuid(),))
        row: tuple[str, int, int] = self._db.execute("SELECT id, epoch, first_epoch FROM server").fetchone()
        self._db.execute("COMMIT")
        return row


def was_moved(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master WHERE name = 'moved'").fetchone() is not None


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)


def inspect(path: Path) -> None:
    """Refuse a store that this version must not write to, without changing it."""
    size = path.stat().st_size
    if size == 0:
        raise _damaged(path)
    # A first start that is cut off as it turns the log on leaves a rollback journal, which only a writer can undo.
    connect = sqlite3.connect if path.with_name(f"{path.name}-journal").exists() else read_only
    try:
        with closing(connect(path)) as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise StoreError(f"{path} is not a Jackline store. Name another folder with --data.")
            if (version := version_of(db)) > latest_version():
                raise StoreError(
                    f"{path} was written by a newer Jackline (store version {version}; this one reads up to "
                    f"{latest_version()}). Upgrade Jackline, or name another folder with --data."
                )
            if size <= _CHECKED_AT_START and db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise _damaged(path)
    except sqlite3.DatabaseError as error:
        if _is_damage(error):
            raise _damaged(path) from error
        raise


def _is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE


def _damaged(path: Path) -> StoreError:
    return StoreError(
        f"the store {path} is damaged and was left untouched. Move its whole folder away, then restore a backup or "
        "start afresh."
    )


def _connect(path: Path) -> SqliteSql:
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False, factory=SqliteSql)
    db.executescript(
        """
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;
        PRAGMA secure_delete = ON;
        PRAGMA temp_store = MEMORY;
        PRAGMA journal_size_limit = 67108864;
        """
    )
    return db


def _create(path: Path) -> None:
    log = path.with_name(f"{path.name}-wal")
    if log.exists() and log.stat().st_size:  # SQLite would replay it into the new file
        raise StoreError(f"{path} is missing, but its log {log.name} is there. Put it back, or move the folder away.")
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.executescript(f"PRAGMA page_size = {PAGE}; PRAGMA auto_vacuum = INCREMENTAL")
        db.executescript(f"PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA application_id={APPLICATION_ID}")
        migrate(db)
    publish(draft, path)


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise StoreError(
            f"the store in {folder} is in use by another server. Stop that one, or name another folder with --data."
        ) from None
    return descriptor
