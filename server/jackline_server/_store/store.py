"""The store as the event loop sees it: jobs go to a worker thread, and those that wait together share a commit."""

import copy
import logging
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import trio
from msgspec import Struct, field
from trio.lowlevel import Abort

from .. import _telemetry
from .._failures import log_failure
from .errors import CommitUnknown, Locked, StoreError
from .fair_queue import FairQueue, sharer
from .sql import Backend, Job, Sql
from .writes import Commit, Transaction, Write, added_up

T = TypeVar("T")
W = TypeVar("W", bound=Write)
log = logging.getLogger("jackline")

_LOCK_PATIENCE = 5.0  # seconds for which a write waits for another process's lock
_LOCK_POLL = 0.02
_CROWD = 8  # sharers with a write in the queue
_IN_USE = 0.25  # seconds after an ordinary job, during which long jobs hold back
_LULL = 0.002  # seconds without a job, which show that the others have caught up
_MOST_REST = 2  # times as long as a slice took, so that long jobs end even on a store that is never idle
_LONGEST_SLICE = 0.1  # a slower one was the disk's doing, and earns no longer rest


class _Waiter(Struct):
    job: Job
    then: Callable[[Any], None] | None = None
    task: trio.lowlevel.Task | None = field(default_factory=trio.lowlevel.current_task)  # None once it has left
    outcome: Any = None
    goes_alone: bool = False  # a sum that it was part of has failed
    whose: object = field(default_factory=sharer.get)
    since: float = field(default_factory=trio.current_time)

    async def wait(self, *, cancellable: bool) -> Any:
        """Returns or raises the outcome. It parks the task itself, which is much cheaper than a `trio.Event`."""

        def on_cancel(_: object) -> Abort:
            if cancellable:
                self.task = None
            return Abort.SUCCEEDED if cancellable else Abort.FAILED

        await trio.lowlevel.wait_task_rescheduled(on_cancel)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome

    def end(self, outcome: Any) -> None:
        self.outcome = outcome
        if self.then is not None and not isinstance(outcome, Exception):
            self.then(outcome)
        if self.task is not None:
            trio.lowlevel.reschedule(self.task)


class Store:
    """Each queued job has a task waiting on it, so the limits on calls bound the queues."""

    def __init__(self, database: Backend) -> None:
        self._database = database
        self.server_id, self.epoch, self.first_epoch = database.server_id, database.epoch, database.first_epoch
        self._reads = FairQueue[_Waiter]()
        self._writes = FairQueue[_Waiter]()
        self._reading: list[_Waiter] = []
        self._writing: list[_Waiter] = []  # the batch under way, or what is left of it to try again
        self._slicing = trio.StrictFIFOLock()
        self._turnstile = trio.StrictFIFOLock()
        self._batch_taken = trio.lowlevel.ParkingLot()
        self._last_used = self._slice_ended = -math.inf
        self._batch_took = self._slice_took = 0.0
        self._wake = trio.Event()
        self._own_thread = trio.CapacityLimiter(1)  # so that tools cannot use up the threads
        self._stopped = False
        self._failing = False
        self._followers: dict[type, list[Callable[[Any], None]]] = {}

    @property
    def backend(self) -> Backend:
        return self._database

    def follow(self, kind: type[W], follower: Callable[[W], None]) -> None:
        """Call `follower` with each write of this kind once it is committed, before the writer's task goes on."""
        self._followers.setdefault(kind, []).append(follower)

    async def commit(self, transaction: Transaction, fold: Callable[[Write], None] | None = None) -> None:
        """Store a transaction, or raise as `write` does. Once it is stored, `fold` is called with each write."""
        if transaction.writes or transaction.receipts:
            began = trio.current_time()
            await self.write(Commit(transaction, self.epoch), partial(self._publish, fold), transaction.size())
            _telemetry.observe("commit", trio.current_time() - began)
        else:
            await trio.lowlevel.checkpoint()

    async def read(self, job: Callable[[Sql], T], size: int = 0) -> T:
        """`size` is what the job counts as in its sharer's turn, in bytes."""
        await trio.lowlevel.checkpoint_if_cancelled()
        result: T = await self._submit(self._reads, _Waiter(job), size).wait(cancellable=True)
        return result

    async def write(self, job: Callable[[Sql], T], then: Callable[[T], None] | None = None, size: int = 0) -> T:
        """Return once the job's commit is synced. A job that raises is rolled back alone.

        `then` runs right after the commit, in commit order. Cancellation takes effect before the job is queued, or
        not at all.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        result: T = await self._submit(self._writes, _Waiter(job, then), size).wait(cancellable=False)
        return result

    async def let_calls_ahead(self) -> None:
        """Called before a commit that no client waits for, so that a crowd of those cannot fill the queue."""
        async with self._turnstile:
            if len(self._writes) >= _CROWD:
                await self._batch_taken.park()

    async def write_repeatable(self, job: Callable[[Sql], T]) -> T:
        """Write a job whose unknown outcome does no harm."""
        return await self.write(job)

    async def confirm(self) -> None:
        """Return once all that was read so far is as safe as an acknowledged commit. In a lone store it always is."""

    async def write_slice(self, job: Callable[[Sql], T]) -> T:
        """Write one repeatable step of a long job. All long jobs take turns, and give way to ordinary ones."""
        return await self._slice(self.write_repeatable, job)

    async def tidy_slice(self, job: Callable[[Sql], T]) -> T:
        """As `write_slice`, for a step that changes no row and cannot run inside a transaction."""
        return await self._slice(self.read, job)

    async def _slice(self, submit: Callable[[Callable[[Sql], T]], Awaitable[T]], job: Callable[[Sql], T]) -> T:
        async with self._slicing:
            await self._give_way()
            usual = sharer.set(self._slicing)
            try:
                return await submit(job)
            finally:
                sharer.reset(usual)
                self._slice_ended, self._slice_took = trio.current_time(), min(self._batch_took, _LONGEST_SLICE)

    async def _give_way(self) -> None:
        """If others use the store, rest as long as the last slice took, and then until they have caught up."""
        if trio.current_time() < self._last_used + _IN_USE:
            await trio.sleep_until(self._slice_ended + self._slice_took)
            with trio.move_on_at(self._slice_ended + _MOST_REST * self._slice_took):
                while self._reading or self._writing or trio.current_time() < self._last_used + _LULL:
                    await trio.sleep(_LULL / 2)

    async def serve(self) -> None:
        try:
            while True:
                self._wake = trio.Event()
                if self._reads or self._writes or self._writing:
                    await self._serve_batch()
                else:
                    await self._wake.wait()
                if self._writing and not self._reads:
                    with trio.move_on_after(_LOCK_POLL):
                        await self._wake.wait()
        finally:
            self._stopped = True
            left = self._reading + self._writing
            while self._reads or self._writes:
                left += self._reads.take() + self._writes.take()
            for waiter in left:
                waiter.end(StoreError("the store is closed"))

    def _publish(self, fold: Callable[[Write], None] | None, committed: list[Write]) -> None:
        for write in committed:
            for follower in filter(None, (fold, *self._followers.get(type(write), ()))):
                try:
                    follower(write)
                except Exception as error:  # the change is stored, so its caller must still hear of success
                    log_failure("applying a change", error)

    def _submit(self, queue: FairQueue[_Waiter], waiter: _Waiter, size: int = 0) -> _Waiter:
        if self._stopped:
            raise StoreError("the store is closed")
        queue.add(waiter.whose, waiter, size)
        self._wake.set()
        return waiter

    async def _serve_batch(self) -> None:
        reads = self._reading = self._reads.take()
        writes = self._writing = self._writing or self._writes.take()
        self._batch_taken.unpark()
        summed, commits, others = _sort_out(writes)
        jobs = ([added_up(commits)] if summed else []) + [waiter.job for waiter in others]
        start = trio.current_time()
        outcomes = await self._run([waiter.job for waiter in reads], jobs)
        now = trio.current_time()
        self._reading, self._writing, self._batch_took = [], [], now - start
        if any(waiter.whose is not None and waiter.whose is not self._slicing for waiter in reads + writes):
            self._last_used = now
        for waiter, outcome in zip(reads, outcomes, strict=False):
            waiter.end(outcome)
        if summed:
            self._end_sum(summed, commits, outcomes[len(reads)], now)
        for waiter, outcome in zip(others, outcomes[len(reads) + bool(summed) :], strict=True):
            self._end_write(waiter, outcome, now)
        if len(self._writing) < len(writes):
            self._report(outcomes[-1])

    def _end_sum(self, summed: list[_Waiter], commits: list[Commit], outcome: Any, now: float) -> None:
        for waiter, commit in zip(summed, commits, strict=True):
            if not isinstance(outcome, Exception):
                waiter.end(commit.transaction.writes)
            elif type(outcome) in (CommitUnknown, Locked):
                self._end_write(waiter, copy.copy(outcome), now)
            else:  # nothing was stored, and any one of them may be to blame
                waiter.goes_alone = True
                self._writing.append(waiter)
                self._wake.set()

    def _end_write(self, waiter: _Waiter, outcome: Any, now: float) -> None:
        if type(outcome) is Locked and now < waiter.since + _LOCK_PATIENCE:
            self._writing.append(waiter)
        else:
            waiter.end(outcome)

    async def _run(self, reads: list[Job], writes: list[Job]) -> list[Any]:
        return await trio.to_thread.run_sync(self._database.run, reads, writes, limiter=self._own_thread)

    def _report(self, outcome: Any) -> None:
        failing = type(outcome) in (StoreError, CommitUnknown, Locked)
        if failing and not self._failing:
            log.error("changes are refused until the store recovers: %s", outcome)
        elif self._failing and not failing:
            log.info("the store accepts changes again")
        self._failing = failing


def _sort_out(writes: list[_Waiter]) -> tuple[list[_Waiter], list[Commit], list[_Waiter]]:
    """Returns the writes that go as one sum, their commits, and the other writes."""
    summed, commits, others = [], [], []
    for waiter in writes:
        if type(waiter.job) is Commit and not waiter.goes_alone and waiter.job.can_be_added:
            summed.append(waiter)
            commits.append(waiter.job)
        else:
            others.append(waiter)
    return (summed, commits, others) if len(summed) > 1 else ([], [], writes)
