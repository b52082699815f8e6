"""Running changes so that a key has at most one effect, and saying afterwards what became of an attempt.

The invariant: no effect happens unless its attempt holds the key's one receipt. A transactional method only decides,
and its writes commit with the receipt, so the loser of a race writes nothing and replays the winner's result. An
external method commits a `started` receipt, the mark, before it runs, and records the outcome afterwards. A mark whose
epoch has ended is therefore unknown for good. `resolve` answers "not committed" only after it has stored a fence, which
keeps that attempt from committing later.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio

from jackline_protocol._cbor import decode_cbor

from .. import _telemetry
from .._failures import log_failure
from .._store import CommitUnknown, Job, Store, StoreError, receipts
from .._store.receipts import KeyTaken, Receipt, Ticket
from .._store.writes import ClaimEntries, Transaction
from .change import PendingChange
from .errors import ServiceError
from .invocation import Invocation
from .service import Kind

_POLL = 0.05
_RETRY_STORE = 1.0


def _unknown() -> ServiceError:
    return ServiceError("outcome_unknown", "the operation started and its outcome is not recorded; a person must look")


class ChangeRunner:
    def __init__(
        self,
        store: Store,
        nursery: trio.Nursery,
        is_live: Callable[[int], Awaitable[bool]],
        sweep: Callable[[str], None],
    ) -> None:
        """`is_live` says whether an epoch other than the store's own can still commit.

        `sweep` is given the incarnation of each fork or import that failed.
        """
        self._sweep = sweep
        self._store = store
        self._nursery = nursery
        self._is_live = is_live
        self._running: dict[tuple[str, str], trio.Event] = {}

    async def perform(
        self, invocation: Invocation, ticket: Ticket | None, admitted: Callable[[], None]
    ) -> bytes | None:
        """`admitted` is called early when the connection's next change need not wait for this one to end."""
        external = invocation.method.kind is Kind.EXTERNAL
        if ticket is None:
            if not external:
                return await self._transact(invocation, None, "")
            admitted()
            return await invocation.run()
        fingerprint = invocation.fingerprint()
        # The commit finds a repeated key. A fork or an import does too much before its commit to leave it to that.
        may_prepare = invocation.session is None and invocation.method.is_async
        receipt = await self._look_up(ticket) if may_prepare else None
        while True:
            if receipt is None:
                with suppress(KeyTaken):
                    if external:
                        result = await self._run_marked(invocation, ticket, fingerprint, admitted)
                    else:
                        result = await self._transact(invocation, ticket, fingerprint)
                    _telemetry.count("receipts", "first", "committed")
                    return result
            elif receipt.fingerprint == fingerprint and self._is_running(receipt):
                admitted()
                finished = self._running.get(ticket[:2])
                await (trio.sleep(_POLL) if finished is None else finished.wait())
            else:
                await self._store.confirm()
                conflict = receipt.state != "fenced" and receipt.fingerprint != fingerprint
                _telemetry.count("receipts", "repeat", "key_conflict" if conflict else receipt.state)
                return _replay(receipt, fingerprint)
            receipt = await self._look_up(ticket)

    async def resolve(self, ticket: Ticket) -> dict[str, Any]:
        resolution = await self._resolution(ticket)
        _telemetry.count("receipts", "resolve", resolution["status"])
        return resolution

    async def _resolution(self, ticket: Ticket) -> dict[str, Any]:
        # Reading first lets a committed attempt be confirmed even while the disk is full.
        receipt = await self._look_up(ticket)
        if receipt is None:
            receipt = await self._store.write(lambda db: receipts.fence(db, ticket))
            if self._marked_elsewhere(receipt):
                return await self._resolution(ticket)
        else:
            await self._store.confirm()
        if receipt.attempt != ticket.attempt:
            return {"status": "key_used"}
        match receipt.state:
            case "fenced":
                return {"status": "not_committed"}
            case "committed":
                return {"status": "committed", "result": receipt.result and decode_cbor(receipt.result)}
            case "erased":
                return {"status": "committed", "erased": True}
        return {"status": "running" if self._is_running(receipt) else "unknown"}

    async def _look_up(self, ticket: Ticket) -> Receipt | None:
        """A mark of another live epoch comes back with this epoch, so that it reads as running."""
        over = None
        while True:
            receipt = await self._store.read(lambda db: receipts.look_up(db, ticket))
            if receipt is None or not self._marked_elsewhere(receipt) or receipt.epoch == over:
                return receipt
            if await self._is_live(receipt.epoch):
                return receipt._replace(epoch=self._store.epoch)
            over = receipt.epoch  # look again: that epoch may have finished just before it ended

    def _marked_elsewhere(self, receipt: Receipt) -> bool:
        return receipt.state == "started" and receipt.epoch != self._store.epoch

    def _is_running(self, receipt: Receipt) -> bool:
        return receipt.state == "started" and receipt.epoch == self._store.epoch

    async def _transact(self, invocation: Invocation, ticket: Ticket | None, fingerprint: str) -> bytes | None:
        session = invocation.session
        try:
            async with self._server_change() if session is None else session.change() as change:
                change.by_member = invocation.grant is not None and invocation.grant.role == "member"
                result = await invocation.run(change)
                if ticket is not None:
                    kept, epoch = change.receipt_result or result, self._store.epoch
                    receipt = Receipt(ticket.attempt, fingerprint, "committed", kept, change.incarnation, epoch)
                    change.receipts.append((ticket, receipt))
        except Exception as error:
            if ticket is not None:
                await self._check_not_repeated(ticket, error)
            raise
        return result

    async def _check_not_repeated(self, ticket: Ticket, error: Exception) -> None:
        """Raises `KeyTaken` if an attempt that failed was a repeat, which is owed the first one's result."""
        if not isinstance(error, KeyTaken | CommitUnknown) and await self._look_up(ticket) is not None:
            raise KeyTaken from None

    @asynccontextmanager
    async def _server_change(self) -> AsyncIterator[PendingChange]:
        change = PendingChange()
        try:
            yield change
            await self._store.commit(Transaction(change.writes, change.receipts))
        except BaseException:
            for write in change.writes:
                if isinstance(write, ClaimEntries):  # nothing else will claim what was staged for it
                    self._sweep(write.incarnation)
            raise

    async def _run_marked(
        self, invocation: Invocation, ticket: Ticket, fingerprint: str, admitted: Callable[[], None]
    ) -> bytes | None:
        incarnation = None if invocation.session is None else invocation.session.incarnation
        mark = Receipt(ticket.attempt, fingerprint, "started", None, incarnation, self._store.epoch)
        try:
            await self._store.commit(Transaction([], [(ticket, mark)]))
        except Exception as error:
            await self._check_not_repeated(ticket, error)
            raise
        finished = self._running[ticket[:2]] = trio.Event()
        outcome: bytes | ServiceError | None = _unknown()

        async def run_and_record(task_status: trio.TaskStatus[None]) -> None:
            nonlocal outcome
            task_status.started()
            try:
                outcome = await self._run_and_record(invocation, ticket)
            finally:
                if self._running.get(ticket[:2]) is finished:
                    del self._running[ticket[:2]]
                finished.set()

        # From the mark on, the work is the server's: only its stopping can cancel it.
        with trio.CancelScope(shield=True):
            await self._nursery.start(run_and_record)
            admitted()  # only now, so that the connection's next change cannot begin ahead of this one
            await finished.wait()
        if isinstance(outcome, ServiceError):
            raise outcome
        return outcome

    async def _run_and_record(self, invocation: Invocation, ticket: Ticket) -> bytes | ServiceError | None:
        try:
            result = await invocation.run()
        except Exception as error:
            if isinstance(error, ServiceError) and error.code != "outcome_unknown":
                await self._record(lambda db: receipts.release(db, ticket))
                return error
            log_failure(invocation.method.label, error)
            await self._record(lambda db: receipts.finish(db, ticket, "unknown", None))
            return _unknown()
        stored = await self._record(lambda db: receipts.finish(db, ticket, "committed", result))
        return result if stored else _unknown()

    async def _record(self, job: Job) -> bool:
        """Returns whether it is stored now. If not, it is tried until it is, and the mark reads as running."""

        async def keep_trying() -> None:
            while True:
                await trio.sleep(_RETRY_STORE)
                with suppress(StoreError):
                    await self._store.write(job)
                    return

        try:
            await self._store.write(job)
        except StoreError:
            self._nursery.start_soon(keep_trying)
            return False
        return True


def _replay(receipt: Receipt, fingerprint: str) -> bytes | None:
    if receipt.state == "fenced":
        raise ServiceError("attempt_fenced", "this attempt was resolved as not committed; send a new attempt")
    if receipt.fingerprint != fingerprint:
        raise ServiceError("key_conflict", "this key was used for another operation")
    if receipt.state == "erased":
        raise ServiceError("session_not_found", "this key's operation was done, and its session was removed since")
    if receipt.state != "committed":
        raise _unknown()
    return receipt.result
