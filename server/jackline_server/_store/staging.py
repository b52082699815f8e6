"""Queries on entries that belong to no session: an unfinished import or fork, or what a removed session left.

The invariant: such entries have their incarnation in `removed`, from the commit that stores or frees the first of them
until they are claimed or gone. So a big job can take many commits, and a crash between two leaves only rows that
nobody sees and the next sweep finds. Entries are staged from the first on, and also discarded from the first on, so a
journal that lacks its first entry can never be claimed.
"""

from collections.abc import Sequence

from . import images, receipts
from .errors import SessionGone
from .sql import SLICE_BYTES, SLICE_ROWS, Sql

_ANY_ENTRY = "SELECT 1 FROM entries WHERE incarnation = removed.incarnation"


def begin(db: Sql, incarnation: str) -> None:
    db.lock(("upload", incarnation))
    db.execute("INSERT INTO removed VALUES (?) ON CONFLICT DO NOTHING", (incarnation,))


def claim(db: Sql, incarnation: str, staged: int) -> None:
    db.lock(("upload", incarnation))
    if _ends(db, incarnation) != ((1, staged) if staged else (None, None)):
        raise SessionGone("the upload has expired")
    db.execute("DELETE FROM removed WHERE incarnation = ?", (incarnation,))


def copy(db: Sql, source: str, incarnation: str, epoch: int, after: int, through: int) -> None:
    # The lock keeps the source, and so its images, until this transaction ends.
    if not db.execute("SELECT 1 FROM sessions WHERE incarnation = ?" + db.for_key_share, (source,)).fetchone():
        raise SessionGone("the session was removed")
    copied = db.execute(
        "INSERT INTO entries (incarnation, epoch, id, type, run, body, image_bytes)"
        " SELECT ?, ?, id, type, run, body, image_bytes FROM entries WHERE incarnation = ? AND id > ? AND id <= ?",
        (incarnation, epoch, source, after, through),
    )
    if copied.rowcount != through - after:
        raise SessionGone("the session was removed")
    images.share(db, source, incarnation, after, through)


def copy_slice(db: Sql, source: str, incarnation: str, epoch: int, after: int, through: int, at_least: int = 0) -> int:
    """Stage the next slice, unless it is the last. Returns how many entries are staged now: `at_least` or more."""
    if (end := _slice_end(db, source, after)) >= through:
        end = max(after, at_least)
    if end == after:
        return after
    begin(db, incarnation)
    copy(db, source, incarnation, epoch, after, end)
    return end


def discard_slice(db: Sql, incarnation: str) -> bool:
    """Delete a slice of unclaimed entries, and of a removed session's results. Returns whether there were any."""
    db.lock(("upload", incarnation))
    if not db.execute("SELECT 1 FROM removed WHERE incarnation = ?", (incarnation,)).fetchone():
        return False
    first, _ = _ends(db, incarnation)
    if first is not None:
        end = _slice_end(db, incarnation, first - 1)
        db.execute("DELETE FROM entries WHERE incarnation = ? AND id >= ? AND id <= ?", (incarnation, first, end))
        images.release(db, incarnation, end)
    return receipts.erase(db, incarnation) or first is not None


def removed(db: Sql) -> list[str]:
    return [incarnation for (incarnation,) in db.execute("SELECT incarnation FROM removed")]


def with_remains(db: Sql, incarnations: Sequence[str]) -> list[str]:
    """Those of the removed incarnations that have something left to discard."""
    results = "SELECT 1 FROM receipts WHERE incarnation = removed.incarnation AND state = 'committed'"
    remains = f"EXISTS ({_ANY_ENTRY}) OR EXISTS ({results})"
    query = f"SELECT incarnation FROM removed WHERE {_among(incarnations)} AND ({remains})"
    return [incarnation for (incarnation,) in db.execute(query, incarnations)]


def claimed(db: Sql, incarnations: Sequence[str]) -> set[str]:
    """Those of the incarnations that have a session."""
    return {
        name for (name,) in db.execute(f"SELECT incarnation FROM sessions WHERE {_among(incarnations)}", incarnations)
    }


def forget(db: Sql, incarnations: Sequence[str]) -> None:
    """Take discarded incarnations out of `removed`, unless an import has staged more since."""
    db.lock(*(("upload", incarnation) for incarnation in incarnations))
    db.execute(f"DELETE FROM removed WHERE {_among(incarnations)} AND NOT EXISTS ({_ANY_ENTRY})", incarnations)


def _among(incarnations: Sequence[str]) -> str:
    return f"incarnation IN ({', '.join('?' * len(incarnations)) or 'NULL'})"


def _ends(db: Sql, incarnation: str) -> tuple[int | None, int | None]:
    end = "(SELECT id FROM entries WHERE incarnation = ? ORDER BY id {} LIMIT 1)"
    first, last = db.execute(f"SELECT {end.format('ASC')}, {end.format('DESC')}", (incarnation,) * 2).fetchone()
    return first, last


def _slice_end(db: Sql, incarnation: str, after: int) -> int:
    """The last id of the slice that follows `after`. It is past the journal's end if the slice has room to spare."""
    # Recursive, so that no entry beyond the slice is read to be measured.
    size = f"SELECT {db.body_bytes} + image_bytes FROM entries WHERE incarnation = ? AND id = slice.last + 1"
    (end,) = db.execute(
        "WITH RECURSIVE slice (last, bytes) AS (SELECT CAST(? AS bigint), CAST(0 AS bigint)"
        f" UNION ALL SELECT last + 1, bytes + ({size}) FROM slice WHERE bytes < ? AND last < ?)"
        " SELECT max(last) FROM slice",
        (after, incarnation, SLICE_BYTES, after + SLICE_ROWS),
    ).fetchone()
    return int(end)
