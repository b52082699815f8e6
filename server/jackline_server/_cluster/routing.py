"""The routing of a node among several: it takes sessions that have no live owner, and forwards to the others."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import trio

from jackline_protocol._messages import WireError

from .._agent import end_marked
from .._hosting import Caller, Dispatcher, Host, HostedSession, Peer
from .._sessions import LocalSessions, Routing
from .._store import Sql, StoreError, sharer
from .._store.journal import SessionRow
from . import leases
from .forward import Forwarder
from .forward_dispatch import ForwardingDispatcher
from .forward_link import ForwardingCaller
from .leases import OwnedElsewhere
from .sharing import Freshness
from .term import Term

T = TypeVar("T")
log = logging.getLogger("jackline")

_SETTLING = 0.25  # seconds
_AWAY = WireError("store_unavailable", "this node cannot reach its database; its log says why")


class Away(Routing):
    """The routing of a node that has no lease. It serves nothing."""

    def reaches_store(self) -> bool:
        return False

    async def refusal(self) -> WireError | None:
        return _AWAY


class NodeRouting(Routing):
    """`forget` is told of each session that this node takes after another node has had it."""

    def __init__(
        self, term: Term, database_number: int, forwarder: Forwarder, forget: Callable[[str], Awaitable[None]] | None
    ) -> None:
        super().__init__(term)
        self.freshness = Freshness()
        self._forwarder = forwarder
        self._forget = forget
        self._term = term
        # With the database's number, so that a node on a copy of it does not end the original's processes.
        self._prefix = f"{term.server_id}.{database_number}."
        self.mark = f"{self._prefix}{term.epoch}"
        self._spared: tuple[frozenset[int], int] = frozenset(), 0
        self._ending = trio.Lock()

    def reaches_store(self) -> bool:
        return self._term.healthy

    async def refusal(self) -> WireError | None:
        """The node catches up first, because a token that another node just made must not be called wrong."""
        return None if await self.freshness.catch_up() else _AWAY

    def dispatcher(self, host: Host, peer: Peer) -> Dispatcher:
        return ForwardingDispatcher(ForwardingCaller(host, peer))

    async def attach(self, caller: Caller, session_id: str, here: LocalSessions) -> None:
        await self._forwarder.attach(caller, session_id, here)

    async def is_live(self, epoch: int) -> bool:
        return await self._term.is_live(epoch)

    async def abandoned(self) -> list[str]:
        return await self._term.read(leases.abandoned)

    async def take(self, session_id: str) -> SessionRow | None:
        taken = await self._in_order(lambda db: leases.take(db, session_id, self._term.epoch))
        if taken is None:
            return None
        row, owner, previous = taken
        if owner.epoch != self._term.epoch:
            raise OwnedElsewhere(owner)
        if previous != self._term.epoch and self._forget is not None:
            await self._forget(session_id)
        await self.end_leftover_processes()  # so that a tool's old processes cannot work beside its new ones
        return row._replace(epoch=previous)

    async def give_up(self, incarnation: str) -> None:
        with suppress(StoreError):  # then the next poll finds it
            await self._in_order(lambda db: leases.release(db, incarnation, self._term.epoch))

    async def _in_order(self, job: Callable[[Sql], T]) -> T:
        """Taking and giving up share one line of the store's queue, so that neither overtakes the other."""
        usual = sharer.set(self)
        try:
            return await self._term.write_repeatable(job)
        finally:
            sharer.reset(usual)

    async def hands_over(self, session: HostedSession) -> bool:
        """A paused session moves to another node without waiting for the rest, unless a call or a task holds it."""
        with trio.move_on_after(_SETTLING):
            while session.users:
                if session.users == len(session.hang_ups):
                    for hang_up in list(session.hang_ups.values()):
                        hang_up(None)  # its client attaches again, through another node
                await session.released.wait()
        return not session.users

    def is_current(self, row: SessionRow) -> bool:
        return True  # the owner of an active session publishes its summary

    def wants_a_client(self) -> None:
        self.freshness.hurry()

    async def end_leftover_processes(self) -> None:
        """End the tools' processes on this host whose node has died since the last look."""
        live, latest = now = await self._term.read(leases.live_epochs)

        def is_left_over(mark: str) -> bool:
            epoch = mark.removeprefix(self._prefix).partition(":")[0]
            return (
                mark.startswith(self._prefix) and epoch.isdecimal() and int(epoch) <= latest and int(epoch) not in live
            )

        async with self._ending:
            if now != self._spared:
                if count := await end_marked(is_left_over):
                    log.warning("ended %d processes that tools of a dead node had left", count)
                self._spared = now
