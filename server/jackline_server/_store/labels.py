"""Queries on sessions' labels. A session's row holds them as JSON, and the table `labels` is an index of that."""

from collections.abc import Mapping

import msgspec

from .journal import SELECT_SESSIONS, SessionRow, expect_session
from .sql import Sql


def index(db: Sql, incarnation: str, labels: str) -> None:
    rows = [(name, value, incarnation) for name, value in msgspec.json.decode(labels).items()]
    db.executemany("INSERT INTO labels (name, value, incarnation) VALUES (?, ?, ?)", rows)


def replace(db: Sql, incarnation: str, labels: str) -> None:
    expect_session(db.execute("UPDATE sessions SET labels = ? WHERE incarnation = ?", (labels, incarnation)))
    remove(db, incarnation)
    index(db, incarnation, labels)


def remove(db: Sql, incarnation: str) -> None:
    db.execute("DELETE FROM labels WHERE incarnation = ?", (incarnation,))


def latest_with(
    db: Sql, labels: Mapping[str, str], status: str | None, member: str | None, limit: int, before: int | None
) -> list[SessionRow]:
    """Newest first. An active session may have any status, so all of those are among the rows."""
    conditions = ["position < ?"]
    values: list[object] = [before or 2**62]
    if member is not None:
        conditions.append("member = ?")
        values.append(member)
    for label in labels.items():
        conditions.append("incarnation IN (SELECT incarnation FROM labels WHERE name = ? AND value = ?)")
        values += label
    if status not in (None, "idle"):  # a restored session is idle, whatever its row says
        conditions.append("(active = 1 OR status = ?)")
        values.append(status)
    query = f"{SELECT_SESSIONS} WHERE {' AND '.join(conditions)} ORDER BY position DESC LIMIT ?"
    return [SessionRow(*row) for row in db.execute(query, [*values, limit])]
