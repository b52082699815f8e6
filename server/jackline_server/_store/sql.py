"""What a job may ask of either store. Queries are SQL that both understand, with `?` for each value."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol

# What one step of a long job may touch. A slice ends with the row that reaches either bound.
SLICE_ROWS = 500
SLICE_BYTES = 256 * 1024

Rows = Sequence[Sequence[Any]]
Columns = Mapping[str, Literal["text", "bigint", "bytea"]]


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def __iter__(self) -> Iterator[Any]: ...
    def close(self) -> None: ...


class Sql(Protocol):
    """A connection to a database. The members after `executemany` are its dialect."""

    def execute(self, query: str, values: Sequence[Any] = ..., /) -> Cursor: ...
    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    may_append: str  # a condition on a session's row, which takes the writer's epoch
    body_bytes: str  # an expression for the size of an entry's body
    for_key_share: str  # ends a SELECT whose rows must not be deleted before this transaction ends

    def execute_over(self, given: Columns, rows: Rows, statement: str, values: Sequence[Any] = ()) -> int:
        """Run a statement that reads `rows` as the table `given`. Returns how many rows it changed."""

    def lock(self, *names: tuple[str, ...]) -> None:
        """Hold names until the transaction ends. Later statements see what their last holders committed."""

    def lock_rows(self, rows: str, values: Sequence[Any], strength: str) -> None:
        """Hold the rows that `SELECT 1 {rows}` finds until the transaction ends."""

    def entries_of_run(self, run: str) -> tuple[str, list[str]]:
        """The start of a query's FROM and WHERE that finds a run's entries by their index, and its values."""

    def disk_bytes(self) -> int:
        """The size of the store's files."""

    def page_body(self, order: str, max_bytes: int) -> str:
        """An expression for an entry's body, which may be empty once the rows before it exceed `max_bytes`."""


# A job that was rolled back may be run again.
Job = Callable[[Sql], Any]


class Backend(Protocol):
    server_id: str
    epoch: int
    first_epoch: int

    def run(self, reads: Sequence[Job], writes: Sequence[Job]) -> list[Any]: ...
    def close(self) -> None: ...


def hold_sessions(db: Sql, incarnations: list[str]) -> None:
    """Make each session's removal come wholly before this point, or after the transaction."""
    if incarnations:
        db.lock_rows("FROM sessions WHERE incarnation = ANY(?)", (incarnations,), "KEY SHARE")
