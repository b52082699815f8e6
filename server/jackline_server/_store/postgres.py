"""One connection to PostgreSQL, made to behave as the queries expect. Everything here blocks."""

import hashlib
import re
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict

from .errors import StoreError
from .postgres_schema import HERE as HERE
from .postgres_schema import migrate, refuse_a_copy
from .sql import Columns, Rows

_DEFAULTS = {"connect_timeout": "3", "application_name": "jackline", "keepalives_idle": "10"}
_SET_UP_PATIENCE = 600.0  # a migration, or a whole store's copy, may be ahead of this one


class Silence(psycopg.OperationalError):
    """The database did not answer in time."""


class _Impatient(psycopg.Connection[Any]):
    """libpq would wait for ever on a host that is frozen, or behind a proxy that is."""

    patience = _SET_UP_PATIENCE

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._within_patience(gen), *args, **kwargs)

    def _within_patience(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        deadline = time.monotonic() + self.patience
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted  # psycopg also resumes it, with nothing ready, several times a second
                if not ready and time.monotonic() > deadline:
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

    def __init__(self, url: str, patience: float) -> None:
        self._db = _Impatient.connect(autocommit=True, **_parse(url))
        self._db.patience = patience
        self._db.adapters.register_loader("text", _Unescape)

    @property
    def closed(self) -> bool:
        return self._db.closed

    def close(self) -> None:
        self._db.close()

    def configure(self, **timeouts: float) -> None:
        self.execute(
            "".join(f"SET {name} = {round(seconds * 1000)};" for name, seconds in timeouts.items())
            + "SET default_transaction_isolation = 'read committed';"
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )

    def execute(self, query: str, values: Sequence[Any] = (), /) -> psycopg.Cursor[Any]:
        if not values:
            return self._db.execute(query, prepare=False)
        return self._db.execute(query.replace("%", "%%").replace("?", "%s"), [_escape(value) for value in values])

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


@contextmanager
def setting_up(url: str, idle: float) -> Iterator[PostgresSql]:
    """A transaction on up-to-date tables, with no other node setting up. The caller commits it."""
    try:
        link = PostgresSql(url, _SET_UP_PATIENCE)
    except psycopg.Error as error:
        reason = str(error).partition("\n")[0]
        raise StoreError(f"cannot connect to the database: {reason}") from None
    with closing(link):
        try:
            link.configure(idle_in_transaction_session_timeout=idle, lock_timeout=0, statement_timeout=0)
            link.execute("BEGIN")
            migrate(link)
            refuse_a_copy(link)
            yield link
        except psycopg.errors.DuplicateTable as error:
            reason = f"{error.diag.message_primary}. Give Jackline a database of its own"
            raise StoreError(f"the database holds another program's tables: {reason}.") from None
        except psycopg.Error as error:
            reason = error.diag.message_primary or "the link was lost"
            raise StoreError(f"cannot set up the database: {reason}") from None


def _parse(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:  # its text quotes the URL
        given = {}
    # An unescaped password spills into these, which errors quote.
    spilled = "@" in f"{given.get('host')}{given.get('dbname')}" or re.search(r"[^\d,]", str(given.get("port", "")))
    if spilled or not given:
        raise StoreError(
            "the database's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/NAME. In a password, write "
            "@ as %40, / as %2F and % as %25."
        )
    return {**_DEFAULTS, **given, "client_encoding": "UTF8"}
