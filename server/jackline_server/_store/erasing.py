"""Getting deleted rows out of SQLite's files, and giving their space back.

A deleted row lives on in three places. Its own bytes stay in the file, unless `secure_delete` zeroes them. Older
versions of its page stay in the write-ahead log, until that is emptied. And when SQLite rearranged a page, it may have
left a copy of the row in the page's unused middle, which `jackline_disk.pages` wipes.

The invariant: when `erase` returns, none of the three holds a row that was deleted before it was called. Other jobs
commit between its slices, and can give a page that is not yet wiped a number that the wiping has passed. So each slice
also wipes the pages that the log has gained since the last, and SQLite may not empty the log by itself meanwhile.
"""

import logging
from contextlib import suppress
from pathlib import Path

import trio

from jackline_disk import pages

from .database import Database
from .errors import Locked, StoreError
from .sql import Sql
from .store import Store

log = logging.getLogger("jackline")

_RETURNED_AT_ONCE = 256  # pages, each of which may have to be moved
_WIPED_AT_ONCE = 1024  # pages, of which most are only read
_LOG_PAGES = 1000  # after which SQLite empties its log by default
_RETRY = 0.5  # seconds


async def erase(store: Store) -> float:
    """Returns the seconds that the work took. It waits while another process reads the store, or the store fails.

    PostgreSQL's files are its own, so there it does nothing.
    """
    if not isinstance(database := store.backend, Database):
        return 0.0
    complaint = None
    while True:
        began, erasure = trio.current_time(), _Erasure(database)
        try:
            await store.tidy_slice(_empty_log)  # first, since a full disk may need the log's space
            while await store.tidy_slice(erasure.give_back_slice):
                pass
            while await store.tidy_slice(erasure.wipe_slice):
                pass
            return trio.current_time() - began
        except (StoreError, OSError) as error:
            if complaint != (complaint := str(error)):
                log.warning("removed sessions cannot be erased from the store's files yet: %s", complaint)
        with suppress(StoreError):
            await store.read(erasure.end)
        await trio.sleep(_RETRY)


class _Erasure:
    """Its methods are jobs for the store's thread, outside any transaction. A slice returns whether more follow."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._log = Path(f"{database.path}-wal")
        self._next_page = 1

    def give_back_slice(self, db: Sql) -> bool:
        free = _pragma(db, "freelist_count")
        # `execute` would stop after the first page.
        self._database.run_script(f"PRAGMA incremental_vacuum({_RETURNED_AT_ONCE})")
        return 0 < _pragma(db, "freelist_count") < free

    def wipe_slice(self, db: Sql) -> bool:
        file, first = self._database.descriptor, self._next_page
        db.execute("PRAGMA wal_autocheckpoint = 0").close()
        changed = pages.in_log(self._log) if first > 1 else ()
        _empty_log(db)
        db.execute("BEGIN IMMEDIATE")  # keeps out any other process that might write
        try:
            if self._log.stat().st_size:
                raise Locked("another process wrote to the store")
            passed = [range(page, page + 1) for page in changed if page < first]
            pages.wipe(file, [*passed, range(first, first + _WIPED_AT_ONCE)])
        finally:
            db.execute("ROLLBACK")
            db.execute("PRAGMA shrink_memory")  # or a cached page would bring its old bytes back
        self._next_page += _WIPED_AT_ONCE
        if is_done := self._next_page > _pragma(db, "page_count"):
            self.end(db)
        return not is_done

    def end(self, db: Sql) -> None:
        db.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}").close()


def _empty_log(db: Sql) -> None:
    if _pragma(db, "wal_checkpoint(TRUNCATE)"):
        raise Locked("another process is reading the store")


def _pragma(db: Sql, name: str) -> int:
    [row] = db.execute(f"PRAGMA {name}")
    return int(row[0])
