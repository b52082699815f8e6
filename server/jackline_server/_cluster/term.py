"""A node's life under one epoch: from joining until its lease ends. What it has in memory ends with it."""

import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import trio

from .._store import CommitUnknown, Job, LeaseLost, Sql, Store, StoreAway, StoreError
from . import leases
from .database import PostgresDatabase

T = TypeVar("T")
log = logging.getLogger("jackline")

_RENEWALS = 6  # in the time of one lease
_RETRY = 0.2  # seconds
_PARTING = 2.0


class Term(Store):
    def __init__(self, database: PostgresDatabase, seconds: float, address: str) -> None:
        super().__init__(database)
        self.healthy = True  # the latest renewal reached the database
        self.secret = database.secret
        self.database = database
        self._aside = database.twin(patience=max(seconds / 3, 1))  # so that no queue of jobs delays a renewal
        self._aside_lock = threading.Lock()
        self._seconds = seconds
        self._address = address
        self._scope = trio.CancelScope()
        self._why = "its lease ran out"

    async def read(self, job: Callable[[Sql], T], size: int = 0) -> T:
        """A failure is `StoreAway`, since either the database comes back or the lease ends."""
        try:
            return await super().read(job, size)
        except StoreError as error:
            raise StoreAway(*error.args) from error

    async def write(self, job: Callable[[Sql], T], then: Callable[[T], None] | None = None, size: int = 0) -> T:
        try:
            return await self.write_repeatable(job, then, size)
        except CommitUnknown:
            self._end("a commit was cut off, so what it holds in memory may be behind the database")
            raise

    async def write_repeatable(
        self, job: Callable[[Sql], T], then: Callable[[T], None] | None = None, size: int = 0
    ) -> T:
        """Write a job whose unknown outcome does no harm, so that a commit that is cut off need not end the term."""
        try:
            return await super().write(job, then, size)
        except LeaseLost as error:
            self._end(str(error))
            raise

    async def confirm(self) -> None:
        """After a crash or a cancelled wait, PostgreSQL shows commits that no standby has. A new one waits for them."""
        try:
            await self.write_repeatable(lambda db: None)
        except StoreError as error:
            raise StoreAway(*error.args) from error

    async def is_live(self, epoch: int) -> bool:
        return await self.read(lambda db: leases.is_live(db, epoch))

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Cancels the block when the lease may have ended. Leaving it gives all sessions up."""
        try:
            await self._renew()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.serve)
                nursery.start_soon(self._keep_renewing)
                with self._scope:
                    async with trio.open_nursery() as watching:
                        watching.start_soon(self._abandon_at_the_end)
                        yield
                        watching.cancel_scope.cancel()
                if self._scope.cancel_called:
                    log.warning("this node dropped its sessions and connections, because %s", self._why)
                nursery.cancel_scope.cancel()
        finally:
            await self.leave()

    async def leave(self) -> None:
        with trio.move_on_after(_PARTING, shield=True):
            await on_a_thread(self._resign)

    async def _abandon_at_the_end(self) -> None:
        """Tasks wait for their writes even when cancelled, so a silent primary would hold up the next term."""
        try:
            await trio.sleep_forever()
        finally:
            if self._scope.cancel_called:
                self.database.abandon()

    async def _keep_renewing(self) -> None:
        while not self._scope.cancel_called:
            await trio.sleep(min(self._seconds / _RENEWALS, 1 if self.healthy else _RETRY))
            try:
                await self._renew()
                self.healthy = True
            except StoreError as error:
                self.healthy = False
                if isinstance(error, LeaseLost):
                    self._end(str(error))

    async def _renew(self) -> None:
        asked = trio.current_time()  # the database starts counting later, so this node's clock runs out first
        job = partial(leases.renew, epoch=self.epoch, seconds=self._seconds, address=self._address)
        if await on_a_thread(partial(self._run_aside, job)):
            self._scope.deadline = asked + self._seconds
        else:
            self._end("its lease ran out")

    def _resign(self) -> None:
        self._database.close()
        with suppress(StoreError):  # then the node resigns when it joins again, or the lease runs out
            self._run_aside(partial(leases.resign, epoch=self.epoch))
        self._aside.close()

    def _run_aside(self, job: Job) -> Any:
        with self._aside_lock:
            [outcome] = self._aside.run([job], [])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _end(self, why: str) -> None:
        if not self._scope.cancel_called:
            self._why = why
            self._scope.cancel()


async def on_a_thread(function: Callable[[], T]) -> T:
    """Run `function` under a limiter of its own, so that busy tools cannot delay it."""
    return await trio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))
