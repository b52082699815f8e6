"""One connection to PostgreSQL, made to behave as the queries expect. Everything here blocks."""

import hashlib
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader

from .postgres_schema import HERE as HERE
from .postgres_schema import TIMELINE as TIMELINE
from .sql import Columns, Rows


class Silence(psycopg.OperationalError):
    """The database did not answer in time."""


class Unreplicated(psycopg.OperationalError):
    """A commit's wait for the standby was cancelled. PostgreSQL only warns of that, and shows the commit to all."""


class _Impatient(psycopg.Connection[Any]):
    """libpq would wait for ever on a host that is frozen, or behind a proxy that is."""

    is_overdue: Callable[[float], bool]  # takes the seconds waited

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._within_patience(gen), *args, **kwargs)

    def _within_patience(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        began = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted  # psycopg also resumes it, with nothing ready, several times a second
                if not ready and self.is_overdue(time.monotonic() - began):
                    self.close()
                    raise Silence("the database does not answer")
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value


# PostgreSQL's text cannot hold NUL, so U+0001 escapes it, and itself. JSON has neither.
def _escape(value: Any) -> Any:
    if isinstance(value, list):
        return [_escape(item) for item in value]
    return value.replace("\1", "\1\2").replace("\0", "\1\3") if isinstance(value, str) else value


class _Unescape(Loader):
    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace("\1\3", "\0").replace("\1\2", "\1")


class PostgresSql:
    may_append = "owner = ?"
    body_bytes = "octet_length(body)"
    for_key_share = " FOR KEY SHARE"

    def __init__(self, address: dict[str, Any], patience: float, abandoned: Callable[[], bool] = bool) -> None:
        """A statement fails with `Silence` after `patience` seconds, or once another thread makes `abandoned` true."""
        self.address, self.patience = address, patience
        self._unreplicated = False
        self._db = _Impatient.connect(autocommit=True, **address)
        self._db.is_overdue = lambda waited: waited > self.patience or abandoned()
        self._db.add_notice_handler(self._take_notice)
        self.announced_backend = self._db.info.backend_pid
        self._db.adapters.register_loader("text", _Unescape)

    @property
    def closed(self) -> bool:
        return self._db.closed

    def close(self) -> None:
        self._db.close()

    def configure(self, **timeouts: float) -> None:
        self.execute(
            "".join(f"SET {name} = {round(seconds * 1000)};" for name, seconds in timeouts.items())
            + "SET default_transaction_isolation = 'read committed'; SET client_min_messages = warning;"
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )

    def execute(self, query: str, values: Sequence[Any] = (), /) -> psycopg.Cursor[Any]:
        if not values:
            cursor = self._db.execute(query, prepare=False)
        else:
            cursor = self._db.execute(query.replace("%", "%%").replace("?", "%s"), [_escape(each) for each in values])
        if self._unreplicated:
            self.close()
            raise Unreplicated("the standby has not confirmed a commit")
        return cursor

    def _take_notice(self, notice: psycopg.errors.Diagnostic) -> None:
        # The warning has no code of its own, and its text is translated.
        self._unreplicated |= notice.source_function == "SyncRepWaitForLSN"

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> None:
        # No pipeline: a node that stops in the middle of one is not idle, so it would keep its locks.
        for row in rows:
            self.execute(query, row)

    def execute_over(self, given: Columns, rows: Rows, statement: str, values: Sequence[Any] = ()) -> int:
        if not rows:
            return 0
        # A lone row is the common case, and its values are much cheaper to send than arrays of them.
        lone = len(rows) == 1
        casts = ", ".join(f"?::{kind}{'' if lone else '[]'}" for kind in given.values())
        table = f"VALUES ({casts})" if lone else f"SELECT * FROM unnest({casts})"
        columns = rows[0] if lone else map(list, zip(*rows, strict=True))
        return self.execute(f"WITH given ({', '.join(given)}) AS ({table}) {statement}", [*columns, *values]).rowcount

    def lock(self, *names: tuple[str, ...]) -> None:
        digests = (hashlib.blake2b("\0".join(name).encode(), digest_size=8).digest() for name in names)
        numbers = sorted((int.from_bytes(digest, signed=True),) for digest in digests)  # so that no two deadlock
        self.execute_over({"number": "bigint"}, numbers, "SELECT pg_advisory_xact_lock(number) FROM given")

    def lock_rows(self, rows: str, values: Sequence[Any], strength: str) -> None:
        self.execute(f"SELECT 1 {rows} FOR {strength}", values)

    def entries_of_run(self, run: str) -> tuple[str, list[str]]:
        return "entries WHERE left(run, 200) = left(?, 200) AND run = ? AND", [run, run]

    def disk_bytes(self) -> int:
        return int(self.execute("SELECT pg_database_size(current_database())").fetchall()[0][0])

    def page_body(self, order: str, max_bytes: int) -> str:
        """All rows of a query arrive at once, so those past the page must come empty."""
        size = "(octet_length(body) + image_bytes)"
        earlier = f"sum({size}) OVER ({order} ROWS UNBOUNDED PRECEDING) - {size}"
        return f"CASE WHEN {earlier} > {max(max_bytes, 0):d} THEN '' ELSE body END"

    def copy(self, table: str, columns: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._db.cursor() as cursor:
            with cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row([_escape(value) for value in row])
