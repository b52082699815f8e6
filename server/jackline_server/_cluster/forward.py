"""Attaching to a session wherever it is, and giving up on an owner whose lease has ended."""

import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from .._hosting import Caller, HostedSession, ServiceError, over_limit
from .._network import SocketStream, tcp
from .._sessions import LocalSessions
from .._store import StoreError, journal
from .._store.writes import RemoveSession
from .forward_link import ForwardingCaller, OwnerLink
from .leases import LiveNode, OwnedElsewhere
from .socket_names import is_socket_on_another_host
from .term import Term

log = logging.getLogger("jackline")

_MAX_LINKS = 64  # for one connection: all but one are to sessions that it left with calls in flight
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5  # seconds
_MARGIN = 3.0  # seconds beyond a lease, in which a dead owner's session is surely free
_QUIET = 10.0  # seconds between two lines of the log
_FINAL = ("limit_exceeded", "forbidden", "internal_error")  # refusals that waiting for another owner would not mend


class Forwarder:
    def __init__(self, term: Term, lease: float, trust: Callable[[], ssl.SSLContext]) -> None:
        self._term = term
        self._lease = lease
        self._trust = trust
        self._links: dict[int, set[OwnerLink]] = {}  # by the owner's epoch
        self._next_line = float("-inf")
        term.follow(RemoveSession, lambda removed: self._removed(removed.row.id))

    async def attach(self, caller: Caller, session_id: str, here: LocalSessions) -> None:
        """An owner that does not answer is waited for until its lease ends, and then the session is taken."""
        deadline, pause = trio.current_time() + self._lease + _MARGIN, _FIRST_PAUSE
        while True:
            try:
                return caller.attach(await self._open_here(session_id, here))
            except OwnedElsewhere as elsewhere:
                if not isinstance(caller, ForwardingCaller):  # its own node looks again, so that no call takes two hops
                    raise
                owner = elsewhere.owner
            with trio.move_on_at(deadline):
                if await self._attach_at(owner, caller, session_id):
                    return
                await trio.sleep(pause)
            if trio.current_time() >= deadline:
                raise ServiceError("store_unavailable", "nothing was done: the session's node cannot be reached")
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _removed(self, session_id: str) -> None:
        """The owner hears of a removal later, but this node's clients must hear before the answer to `remove`."""
        for link in [link for links in self._links.values() for link in links if link.session_id == session_id]:
            link.detach_caller()

    async def _open_here(self, session_id: str, here: LocalSessions) -> HostedSession:
        """The session in memory may have been removed by another node since the last poll, and its id reused."""
        while True:
            session = await here.open(session_id)
            row = await self._term.read(lambda db: journal.find_session(db, session_id))
            if session.closed:
                continue
            if row is not None and row.incarnation == session.incarnation:
                return session
            here.removed(session_id, session.incarnation)

    async def _attach_at(self, owner: LiveNode, caller: ForwardingCaller, session_id: str) -> bool:
        current = caller.remote
        if current is not None and current.session_id == session_id:
            await current.attach_again()
            if caller.remote is current and current in self._links.get(owner.epoch, ()):
                return True
        if len(caller.links) >= _MAX_LINKS:
            raise over_limit("calls are in flight on too many sessions", "on one connection", _MAX_LINKS)
        link = OwnerLink(caller, session_id)
        if owner.epoch not in self._links:
            self._links[owner.epoch] = set()
            caller.host.nursery.start_soon(self._watch, owner.epoch)
        self._links[owner.epoch].add(link)
        caller.host.nursery.start_soon(self._run, link, owner, self._links[owner.epoch])
        try:
            refusal = await link.join(owner.secret)
            if refusal is None and link.attachment_id:
                caller.attach_remote(link)
                return True
        finally:
            if caller.remote is not link:
                link.scope.cancel()
        if refusal is not None and refusal.code in _FINAL:
            raise ServiceError(refusal.code, refusal.message)
        return False

    async def _run(self, link: OwnerLink, owner: LiveNode, links: set[OwnerLink]) -> None:
        try:
            await link.run(partial(self._dial, owner.address))
        finally:
            links.discard(link)

    async def _watch(self, epoch: int) -> None:
        """A paused node keeps its sockets open, so only its lease tells that it is gone."""
        links = self._links[epoch]
        while links:
            await trio.sleep(min(self._lease / 6, 1))
            with suppress(StoreError):
                if links and not await self._term.is_live(epoch):
                    for link in links:
                        link.scope.cancel()
        del self._links[epoch]

    async def _dial(self, address: str) -> trio.abc.Stream:
        try:
            if address.startswith("tls://"):
                return await self._dial_host(tcp.parse_address(address))
            with socket.socket(socket.AF_UNIX) as opened:
                opened.setblocking(False)
                opened.connect(address.removeprefix("unix://"))  # never waits: a full queue is an error
                return SocketStream(socket.socket(fileno=opened.detach()))
        except (OSError, trio.BrokenResourceError) as error:
            if trio.current_time() >= self._next_line:
                self._next_line = trio.current_time() + _QUIET
                advice = " (a node on another host needs --node-url)" if is_socket_on_another_host(address) else ""
                log.warning("cannot reach the node at %s: %s%s", address, error.__cause__ or error, advice)
            raise

    async def _dial_host(self, address: tcp.ListenAddress) -> trio.abc.Stream:
        plain = await trio.open_tcp_stream(address.host, address.port)
        try:
            tcp.tune(plain.socket)
            secured = trio.SSLStream(plain, self._trust(), server_hostname=address.host)
            await secured.do_handshake()
        except BaseException:
            await trio.aclose_forcefully(plain)
            raise
        return secured
