"""Where other nodes reach this one, on behalf of their clients."""

import functools
import hmac
import socket
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec import UNSET

from jackline_protocol._codec import encode_server_message, result_frame
from jackline_protocol._messages import Request, Response, WireError

from .._hosting import OWNER, Caller, Dispatcher, Grant, Host, Peer, ServiceError
from .._network import (
    ListenError,
    Lobby,
    SocketStream,
    accept_forever,
    own_certificate,
    serve_stranger,
    tcp,
    trusted_authorities,
    unix_socket,
)
from .._settings import Settings
from .forward import Forwarder
from .forward_link import NODE
from .term import Term


class NodeListener:
    """Its sockets are bound once, and outlast each term. `address` is what this node publishes with its lease."""

    def __init__(self, settings: Settings, choose_path: Callable[[], Path], resources: ExitStack) -> None:
        self._settings = settings
        # Only when needed, since the system's authorities are slow to load.
        self._trust = functools.cache(lambda: trusted_authorities(settings.node_ca))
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
        self._tls = own_certificate(settings.tls_cert, settings.tls_key)
        address, self._sockets = tcp.bind(address, resources, behind_proxy=False)
        self.address = str(address)

    def forwarder(self, term: Term) -> Forwarder:
        """What takes this node's clients to other nodes."""
        return Forwarder(term, self._settings.lease, lambda: self._trust().current())

    def serve(self, host: Host, term: Term) -> None:
        """Accept the clients of other nodes, for as long as `host` lives."""
        relayed = functools.partial(_Relayed, term.secret)
        serve = functools.partial(serve_stranger, host, Lobby(host.limits), self._open, relayed)
        for listening in self._sockets:
            host.nursery.start_soon(accept_forever, listening, serve, host.nursery)

    async def _open(self, accepted: SocketStream) -> trio.abc.Stream:
        if self._tls is None:
            return accepted
        tcp.tune(accepted.socket)
        return trio.SSLStream(accepted, self._tls.current(), server_side=True)


class _Relayed(Dispatcher):
    """A client of another node. That node has checked its token, and shows this one's secret in its place."""

    __slots__ = ("_secret",)

    def __init__(self, secret: str, host: Host, peer: Peer) -> None:
        super().__init__(Caller(host, peer))
        self._secret = secret

    def request(self, request: Request, size: int) -> None:
        if self.caller.peer.is_stranger:
            return self._join(request)
        match _arguments(request, "part"):
            case [bool(expelled)]:
                self.caller.peer.hang_up(WireError("unauthorized", "its token has ended") if expelled else None)
            case _:
                super().request(request, size)

    def _join(self, request: Request) -> None:
        refusal = WireError("unauthorized", "this address is for the server's other nodes, which know its secret")
        match _arguments(request, "join"):
            case [str(secret), described] if hmac.compare_digest(secret.encode(), self._secret.encode()):
                grant = msgspec.convert(described, Grant)
                try:
                    self.caller.admit(OWNER if grant == OWNER else grant)
                except ServiceError as error:
                    refusal = WireError(error.code, error.message)
                else:
                    self.caller.has_called = True
                    return self.caller.outbox.send(result_frame(request.id, None))
        self.caller.outbox.send(encode_server_message(Response(request.id, ok=False, error=refusal)))


def _arguments(request: Request, member: str) -> Any:
    """The request's arguments if it calls this member of `NODE`, else None."""
    call = request.call
    if request.target.session_id is not UNSET or not isinstance(call, dict):
        return None
    return call.get("args") if (call.get("serviceId"), call.get("member")) == (NODE, member) else None
