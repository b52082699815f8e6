"""Letting connections in: from an accepted socket, through TLS and HTTP, to the protocol."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from jackline_protocol import encode_server_message
from jackline_protocol._messages import HelloError

from .._failures import log_failure
from .._hosting import Host
from .._sessions import Routing
from .._socket_stream import SocketStream
from .connection import ClientConnection, NewDispatcher
from .entrances import Entrances
from .listener import accept_forever
from .lobby import Lobby
from .tcp import ListenAddress, tune

_PARTING = 1.0  # seconds

# Makes a socket ready for the protocol. It returns None if the socket has been answered some other way.
Opener = Callable[[SocketStream], Awaitable[trio.abc.Stream | None]]


def open_gates(host: Host, routing: Routing, entrances: Entrances) -> None:
    """Accept connections on every socket, for as long as the host's nursery lives."""
    lobby = Lobby(host.limits)
    for listening, address in entrances.sockets:
        serve: Callable[[SocketStream], Awaitable[None]] = partial(serve_local, host, routing)
        if address is not None:
            opener = _opener(host, routing, lobby, address, entrances)
            serve = partial(serve_stranger, host, lobby, opener, routing.dispatcher)
        host.nursery.start_soon(accept_forever, listening, serve, host.nursery)


async def serve_local(host: Host, routing: Routing, stream: trio.abc.Stream) -> None:
    """Serve a connection that needs no token."""
    try:
        if await _may_enter(stream, routing):
            await ClientConnection(host, stream, routing.dispatcher).serve()
    finally:
        await trio.aclose_forcefully(stream)


async def _may_enter(stream: trio.abc.Stream, routing: Routing) -> bool:
    if (refusal := await routing.refusal()) is None:
        return True
    with trio.move_on_after(_PARTING), suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        await stream.receive_some(4096)  # closing ahead of the peer's hello would break its write, and hide why
        await stream.send_all(encode_server_message(HelloError(refusal)))
        await stream.aclose()
    return False


async def serve_stranger(host: Host, lobby: Lobby, opener: Opener, new: NewDispatcher, socket: SocketStream) -> None:
    """Serve a connection that must prove who it is, within the lobby's limits."""
    visitor = lobby.enter(socket)
    try:
        with visitor.scope, suppress(OSError, trio.BrokenResourceError, trio.ClosedResourceError):
            stream = None
            with trio.move_on_at(visitor.deadline):
                stream = await opener(socket)
            if stream is not None:
                await ClientConnection(host, stream, new, visitor).serve()
    except Exception as error:
        log_failure("a handshake", error)
    finally:
        visitor.leave()
        await trio.aclose_forcefully(socket)


def _opener(host: Host, routing: Routing, lobby: Lobby, address: ListenAddress, entrances: Entrances) -> Opener:
    tls, site = entrances.tls if address.has_tls else None, None
    if address.is_web:
        from .web import Site  # a server without it starts faster

        site = Site(host, routing, lobby, address, entrances.origins)

    async def open_stream(socket: SocketStream) -> trio.abc.Stream | None:
        tune(socket.socket)
        local_ip = socket.socket.getsockname()[0]
        stream: trio.abc.Stream = socket
        if tls is not None:
            stream = secured = trio.SSLStream(socket, tls.current(), server_side=True)
            await secured.do_handshake()
        opened = stream if site is None else await site.answer(stream, local_ip)
        return opened if opened is not None and await _may_enter(opened, routing) else None

    return open_stream
