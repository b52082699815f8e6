"""The store in PostgreSQL, as one node sees it: running one batch of jobs. Everything here blocks."""

import copy
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import psycopg
from psycopg.errors import DeadlockDetected, LockNotAvailable, UndefinedColumn, UndefinedTable

from .._store import CommitUnknown, Job, LeaseLost, StoreError
from .._store.postgres import HERE, TIMELINE, PostgresSql, Silence
from .._store.postgres_hosts import Hosts, WrongHost
from .._store.postgres_setup import set_up
from . import leases
from .joining import join

T = TypeVar("T")

_DEADLOCK_TRIES = 3
_SETTLE_RETRY = 0.1  # seconds
_UNREACHABLE = "the database cannot be reached"
_NEW_PRIMARY = "the database has a new primary, or was restored"
_STANDING = (
    f"SELECT place = {HERE}, coalesce((SELECT commits FROM progress WHERE epoch = ?), -1), generation, id, {TIMELINE}"
    " FROM server"
)
# A transaction that holds the locks of earlier jobs commits them rather than wait, so batches cannot deadlock.
_NEXT_JOB = "SET LOCAL lock_timeout = 20; SAVEPOINT job"


class PostgresDatabase:
    """A new node, with a fresh epoch and a lease of `lease` seconds that its user must renew.

    `data` is the folder that the nodes share, and `after` is this node in its previous term. No statement waits longer
    than `patience` seconds for its answer. An epoch lasts no longer than the primary on which it began.
    """

    def __init__(
        self, url: str, data: Path, lease: float = 6.0, *, patience: float = 15.0, after: Self | None = None
    ) -> None:
        self._hosts: Hosts = Hosts(url) if after is None else after._hosts  # noqa: SLF001
        self._patience = patience
        self._idle = min(max(lease / 2, 0.5), 5.0)  # for so long a stopped node keeps its locks
        self._link: PostgresSql | None = None
        self._closed = False
        self.secret: str = secrets.token_urlsafe(32)
        work = partial(join, data=data, lease=lease, secret=self.secret, former_secret=after.secret if after else None)
        self._mark, self.first_epoch, self.place, self._witness = set_up(self._hosts, work, idle=5.0)
        self.server_id, self.epoch = self._mark.server_id, self._mark.epoch
        self._under_way = self._mark.progress

    def twin(self, *, patience: float | None = None) -> Self:
        """The same node on a connection of its own, for another thread's reads. It connects when it is first used."""
        other = copy.copy(self)
        other._link, other._patience = None, patience or self._patience  # noqa: SLF001
        return other

    def abandon(self) -> None:
        """Make the batch under way fail soon, and all later ones at once. Any thread may call this."""
        self._closed = True

    def close(self) -> None:
        """The lease runs on, unless it was resigned."""
        self._closed = True
        self._disconnect()

    def run(self, reads: Sequence[Job], writes: Sequence[Job]) -> list[Any]:
        """Run the reads, then the writes. Each gives its value, or the exception that it met.

        Writes share a commit, unless one must wait for another node. Each read's statements commit as they go.
        """
        outcomes: list[Any] = []
        total = len(reads) + len(writes)
        try:
            for job in reads:
                outcomes.append(self._read(job))
            while len(outcomes) < total:
                outcomes += self._write_some(writes[len(outcomes) - len(reads) :])
        except (psycopg.Error, StoreError) as error:
            self._disconnect()  # which ends its transaction
            outcomes += [_translate(error) for _ in range(total - len(outcomes))]
        return outcomes

    def _read(self, job: Job) -> Any:
        return _outcome(self._on_fresh_link(lambda db: _attempt(db, job)))

    def _write_some(self, jobs: Sequence[Job]) -> list[Any]:
        """One transaction. Returns the outcomes of the jobs that it settled: at least the first."""
        for _ in range(_DEADLOCK_TRIES):
            db = self._on_fresh_link(self._begin)
            first = _attempt(db, jobs[0])
            if not isinstance(first, Exception):
                break
            db.execute("ROLLBACK")
            if not isinstance(first, DeadlockDetected):
                break
        if isinstance(first, Exception):
            return [_outcome(first)]
        outcomes = [first]
        for job in jobs[1:]:
            db.execute(_NEXT_JOB if len(outcomes) == 1 else "RELEASE job; SAVEPOINT job")
            outcome = _attempt(db, job)
            if isinstance(outcome, Exception):
                db.execute("ROLLBACK TO job")
                if isinstance(outcome, LockNotAvailable | DeadlockDetected):
                    break
            outcomes.append(_outcome(outcome))
        failure = self._commit(db)
        return outcomes if failure is None else [_translate(failure) for _ in outcomes]

    def _begin(self, db: PostgresSql) -> PostgresSql:
        db.execute("BEGIN")
        self._under_way = leases.hold(db, self.epoch)
        return db

    def _commit(self, db: PostgresSql) -> StoreError | None:
        """Returns the failure, unless the commit may be acknowledged."""
        try:
            committed: bool | None = db.execute("COMMIT").statusmessage == "COMMIT"
        except psycopg.Error:
            self._disconnect()
            committed = self._settle()
        if committed is None:
            return CommitUnknown("the link to the database failed during a commit")
        if not committed:
            return StoreError("the database rolled the transaction back")
        was_synchronous = self._mark.progress.synchronous
        self._mark = self._mark._replace(progress=self._under_way)
        try:
            self._witness.leave(self._mark, synced=was_synchronous or self._under_way.synchronous)
            if self._witness.generation() <= self._mark.generation:
                return None
        except OSError:
            return CommitUnknown("a commit could not be noted in the data folder")
        self._disconnect()
        return CommitUnknown("the database's primary changed during a commit")

    def _settle(self) -> bool | None:
        """Whether the commit that got no answer took place, or None if that cannot be learned soon.

        An empty transaction finds it in the node's count. Its own commit comes later in the log, so a standby that
        confirms it has the first one too.
        """
        lost, committed, deadline = self._under_way.commits, None, time.monotonic() + self._idle
        while not self._closed and time.monotonic() < deadline:
            try:
                db = self._begin(self._connect())
                if committed is None:  # a later try may find an earlier try's commit
                    committed = self._under_way.commits > lost
                db.execute("COMMIT")
                return committed
            except LeaseLost:
                self._disconnect()
                break
            except (psycopg.Error, StoreError):
                self._disconnect()
                time.sleep(_SETTLE_RETRY)
        return None

    def _on_fresh_link(self, step: Callable[[PostgresSql], T]) -> T:
        """A link may have died while it was idle, so a step that is safe to repeat gets a second one."""
        if self._link is not None and not self._closed:
            try:
                return step(self._link)
            except Silence:
                raise
            except psycopg.Error:
                self._disconnect()
        return step(self._connect())

    def _connect(self) -> PostgresSql:
        if self._closed:
            raise StoreError("the store is closed")
        with suppress(OSError):  # then the next commit fails
            if self._witness.generation() > self._mark.generation:
                raise LeaseLost(_NEW_PRIMARY)
        try:
            self._link = self._hosts.first(self._check, self._patience, lambda: self._closed)
        except WrongHost:
            raise StoreError(_UNREACHABLE) from None
        return self._link

    def _check(self, db: PostgresSql) -> PostgresSql:
        """Accept only the primary that this node joined, with all of this node's commits."""
        db.configure(
            idle_in_transaction_session_timeout=self._idle,
            lock_timeout=self._idle + 2,
            statement_timeout=self._patience,
        )
        mark = self._mark
        try:
            [(here, commits, generation, server_id, timeline)] = db.execute(_STANDING, (self.epoch,))
        except (UndefinedTable, UndefinedColumn):  # a standby that was promoted before it had the tables
            raise LeaseLost(_NEW_PRIMARY) from None
        if not here:
            raise LeaseLost("the database now holds another server's store, or a copy of this one's")
        if generation < mark.generation and timeline < mark.timeline:
            raise WrongHost("an old primary")
        is_the_same = (server_id, generation, timeline) == (mark.server_id, mark.generation, mark.timeline)
        if not is_the_same or commits < mark.progress.commits:
            raise LeaseLost(_NEW_PRIMARY)
        return db

    def _disconnect(self) -> None:
        if (link := self._link) is not None:
            if link.closed and not self._closed:  # it failed
                self._hosts.blame(link.address)
            link.close()
            self._link = None


def _attempt(db: PostgresSql, job: Job) -> Any:
    """The job's value or its own failure. That of the link is raised."""
    try:
        return job(db)
    except Exception as error:
        if db.closed:
            raise
        return error


def _outcome(value: Any) -> Any:
    return _translate(value) if isinstance(value, psycopg.Error) else value


def _translate(error: psycopg.Error | StoreError) -> StoreError:
    # PostgreSQL's own text may quote a payload or name a host, and this one goes to clients.
    if isinstance(error, StoreError):
        return type(error)(*error.args)
    if error.sqlstate is None and isinstance(error, psycopg.OperationalError):
        return StoreError(_UNREACHABLE)
    return StoreError(f"the database failed: {type(error).__name__}")
