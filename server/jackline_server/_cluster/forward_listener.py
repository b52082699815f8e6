"""Where other nodes reach this one, on behalf of their clients."""

import functools
import hmac
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec import UNSET

from jackline_protocol._codec import encode_server_message, result_frame
from jackline_protocol._messages import Request, Response, WireError

from .._hosting.errors import ServiceError, log_failure
from .._hosting.host import Host
from .._hosting.permissions import OWNER, Grant
from .._network import tcp
from .._network.connection import Connection
from .._network.listener import ListenError, accept_forever
from .._network.lobby import Lobby, Visitor
from .._network.socket_stream import SocketStream
from .._network.unix import unix_socket
from .._sessions.registry import Registry
from .._settings import Settings
from .forward import Forwarder, trusted
from .forward_link import NODE
from .term import Term


class NodeListener:
    """Bound once. `address` is what this node publishes with its lease."""

    def __init__(self, settings: Settings, choose_path: Callable[[], Path], resources: ExitStack) -> None:
        self._settings = settings
        self._trust = functools.cache(lambda: trusted(settings.node_ca))  # the system's authorities are slow to load
        self._tls = None
        if settings.node_ca is not None:
            self._trust()
        if settings.node_url is None:
            path = choose_path()
            self._sockets: list[socket.socket] = [resources.enter_context(unix_socket(path))]
            self.address = f"unix://{path}"
            return
        if not settings.node_url.startswith("tls://"):
            raise ListenError("--node-url must be tls://HOST:PORT, with the name by which other nodes reach this one")
        address = tcp.parse_address(settings.node_url)
        if address.host in ("0.0.0.0", "::"):
            raise ListenError(f"other nodes cannot reach {address}: give --node-url this host's own name")
        self._tls = tcp.tls_context(settings.tls_cert, settings.tls_key)
        address, self._sockets = tcp.bind(address, resources, behind_proxy=False)
        self.address = str(address)

    def forwarder(self, host: Host, term: Term, registry: Registry) -> Forwarder:
        """What takes `host`'s clients to other nodes."""
        return Forwarder(host, term, registry, self._settings.lease, self._trust)

    def serve(self, host: Host, term: Term) -> None:
        """Accept the clients of other nodes, for as long as `host` lives."""
        lobby = Lobby(host.limits)

        def accept(accepted: SocketStream) -> None:
            host.nursery.start_soon(self._serve, host, lobby, term.secret, accepted)

        for listening in self._sockets:
            host.nursery.start_soon(accept_forever, listening, accept)

    async def _serve(self, host: Host, lobby: Lobby, secret: str, accepted: SocketStream) -> None:
        visitor = lobby.enter(accepted)
        try:
            with visitor.scope, suppress(OSError, trio.BrokenResourceError, trio.ClosedResourceError):
                stream: trio.abc.Stream = accepted
                if self._tls is not None:
                    tcp.tune(accepted.socket)
                    stream = trio.SSLStream(accepted, self._tls, server_side=True)
                await _Relayed(host, stream, visitor, secret).serve()
        except Exception as error:
            log_failure("a link from another node", error)
        finally:
            visitor.leave()
            await trio.aclose_forcefully(accepted)


class _Relayed(Connection):
    """A client of another node. That node has checked its token, and shows this one's secret in its place."""

    __slots__ = ("_secret",)

    def __init__(self, host: Host, stream: trio.abc.Stream, visitor: Visitor, secret: str) -> None:
        super().__init__(host, stream, visitor)
        self._secret = secret
        self._dispatcher.caller.is_relayed = True

    def _request(self, request: Request, size: int) -> None:
        if self._visitor is not None:
            return self._join(request)
        match _arguments(request, "part"):
            case [True]:
                self._end_access("its token has ended")
            case [False]:
                self._hang_up(None)
            case _:
                super()._request(request, size)

    def _join(self, request: Request) -> None:
        refusal = WireError("unauthorized", "this address is for the server's other nodes, which know its secret")
        match _arguments(request, "join"):
            case [str(secret), described] if hmac.compare_digest(secret.encode(), self._secret.encode()):
                grant = msgspec.convert(described, Grant)
                caller = self._dispatcher.caller
                try:
                    caller.admit(OWNER if grant == OWNER else grant)
                except ServiceError as error:
                    refusal = WireError(error.code, error.message)
                else:
                    caller.has_called = True
                    return self._outbox.send(result_frame(request.id, None))
        self._outbox.send(encode_server_message(Response(request.id, ok=False, error=refusal)))


def _arguments(request: Request, member: str) -> Any:
    """Those of a call of `NODE`'s `member`, else None."""
    call = request.call
    if request.target.session_id is not UNSET or not isinstance(call, dict):
        return None
    return call.get("args") if (call.get("serviceId"), call.get("member")) == (NODE, member) else None
