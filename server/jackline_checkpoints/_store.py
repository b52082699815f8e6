"""One workspace's checkpoints, in a SQLite file that all its sessions share.

Contents and folders are stored once each, under their hash, so a checkpoint is only the id of the top folder's tree.
A step names the checkpoints before and after it, and belongs to a session. What no step needs is deleted.
The table `folders` spares the next checkpoint work, and `plans` has each session's latest undo.

Each job holds a lock on a file beside the store from its start to its end, so that no checkpoint sees half an undo,
and no store is deleted while it is in use.
"""

import fcntl
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from jackline_disk import sync_folder, sync_name
from jackline_disk.pages import wipe_whole

from ._errors import Missing
from ._files import Entry, id_of

SUFFIX = ".db"
Tree = dict[str, Entry]

_SCHEMA = """
CREATE TABLE IF NOT EXISTS objects (id TEXT NOT NULL UNIQUE, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS folders (path TEXT PRIMARY KEY, tree TEXT NOT NULL, seen TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS steps (
    session TEXT NOT NULL, id TEXT NOT NULL, run TEXT NOT NULL, entry INTEGER NOT NULL,
    began INTEGER NOT NULL, ended INTEGER, file_time INTEGER NOT NULL, before TEXT, after TEXT, paths TEXT,
    written TEXT, late TEXT, PRIMARY KEY (session, id)
);
CREATE TABLE IF NOT EXISTS plans (
    session TEXT NOT NULL, id TEXT NOT NULL, goal TEXT NOT NULL, failure TEXT, PRIMARY KEY (session)
);
CREATE INDEX IF NOT EXISTS steps_by_end ON steps (ended);
CREATE INDEX IF NOT EXISTS steps_by_written ON steps (written) WHERE written IS NOT NULL;
"""
_SETTINGS = "auto_vacuum = FULL", "synchronous = FULL", "fullfsync = ON", "journal_size_limit = 0"
_PARTS = ("-wal", "-shm", "-journal", "", "-lock")  # in the order in which they are deleted


class Taken(NamedTuple):
    """A checkpoint. `paths` were to be in it even if they are ignored."""

    began: float
    paths: set[str]
    tree: str


class Store:
    """Use it only inside `locked`."""

    def __init__(self, path: str, *, over_network: bool = False) -> None:
        self.path = path
        self.seen: dict[str, Any] | None = None  # the table `folders`, while no other process has changed the store
        self.latest: Taken | None = None  # holds only while `seen` does
        self._over_network = over_network
        self._db: sqlite3.Connection | None = None
        self._version = 0
        self._inode = 0
        self._lock = -1

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Commits if the block is left without an exception."""
        os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
        with lock(self.path, wait=True) as self._lock:
            try:
                self._open()
                yield
                self.commit()
            except BaseException as error:
                self.seen = None
                if getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    self.delete()  # or else this workspace would never have a checkpoint again
                elif self._db is not None:
                    self._db.rollback()
                raise
            finally:
                if self._db is not None and not self.execute("SELECT 1 FROM steps LIMIT 1").fetchone():
                    self.delete()

    def _open(self) -> None:
        if not os.path.exists(self.path):
            self.close()
            os.close(os.open(self.path, os.O_CREAT, 0o600))
            sync_name(self.path)
        if self._inode != (inode := os.stat(self.path).st_ino) or self._db is None:
            self.close()
            db = sqlite3.connect(self.path)
            # A write-ahead log needs fewer syncs, and memory that all processes share.
            mode = "TRUNCATE" if self._over_network else "WAL"
            settings = *_SETTINGS, "secure_delete = ON", f"journal_mode = {mode}"
            db.executescript("".join(f"PRAGMA {each};" for each in settings) + f"BEGIN; {_SCHEMA} COMMIT;")
            self._db, self._inode = db, inode
        if self._version != (version := self.execute("PRAGMA data_version").fetchone()[0]):
            self._version, self.seen = version, None

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
        self._db = self.seen = None

    def delete(self) -> None:
        self.close()
        delete(self.path)

    def execute(self, query: str, *values: object) -> sqlite3.Cursor:
        assert self._db is not None
        return self._db.execute(query, values)

    def commit(self) -> None:
        assert self._db is not None
        self._db.commit()

    def empty_log(self) -> None:
        """Commit, and leave no copy in the write-ahead log of what was deleted."""
        self.commit()
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def erase(self) -> None:
        """Commit, and leave no copy anywhere of what was deleted. Other processes drop their caches at a commit."""
        self.commit()
        if self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise sqlite3.OperationalError("another program is reading it")
        seen = self.seen
        self.close()
        wipe_whole(self.path)
        self._open()
        self.seen = seen

    def file_time(self) -> int:
        """Returns the time that a file would get if it were changed now, and notes that the store is in use."""
        os.utime(self._lock)
        return os.fstat(self._lock).st_ctime_ns

    @property
    def size(self) -> int:
        return int(self.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0])

    def put(self, content: str, data: bytes) -> None:
        if not self.execute("SELECT 1 FROM objects WHERE id = ?", content).fetchone():
            self.execute("INSERT INTO objects VALUES (?, ?)", content, zlib.compress(data, 1))

    def get(self, content: str) -> bytes:
        if (row := self.execute("SELECT data FROM objects WHERE id = ?", content).fetchone()) is not None:
            with suppress(zlib.error):
                return zlib.decompress(row[0])
        raise Missing("a stored checkpoint is damaged")

    def put_tree(self, tree: Tree) -> str:
        data = json.dumps(tree, sort_keys=True, separators=(",", ":")).encode()
        self.put(content := id_of(data), data)
        return content

    def tree(self, content: str) -> Tree:
        return {name: Entry(*fields) for name, fields in json.loads(self.get(content)).items()}


@contextmanager
def lock(store: str, *, wait: bool) -> Iterator[int]:
    """Gives the descriptor of a store's lock. Raises `BlockingIOError` if it is held and we are not to `wait`."""
    while True:
        descriptor = os.open(f"{store}-lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if os.fstat(descriptor).st_nlink:  # otherwise its holder deleted it, with the store
                yield descriptor
                return
        finally:
            os.close(descriptor)


def delete(store: str) -> None:
    """The caller holds the lock."""
    for part in _PARTS:
        with suppress(FileNotFoundError):
            os.unlink(store + part)
    sync_folder(os.path.dirname(store))
