"""How a node lets clients in, and what they meet while it has no lease."""

import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import trio

from .._hosting.host import Host
from .._hosting.limits import Limits
from .._network.connection import Connection
from .._network.gate import Gate
from .._network.listener import accept_forever
from .._network.lobby import Lobby
from .._network.origins import Origin
from .._network.socket_stream import SocketStream
from .._network.tcp import Address
from .._store.store import Store

Listeners = Sequence[tuple[socket.socket, Address | None]]
CatchUp = Callable[[], Awaitable[bool]]


class _NodeGate(Gate):
    def __init__(self, catch_up: CatchUp, *gate: Any) -> None:
        super().__init__(*gate)
        self._catch_up = catch_up

    async def _open(self, socket: SocketStream) -> trio.abc.Stream | None:
        stream = await super()._open(socket)
        return stream if stream is not None and await self._catch_up() else None


def admit(
    host: Host, catch_up: CatchUp, listeners: Listeners, tls: ssl.SSLContext | None, origins: Sequence[Origin]
) -> None:
    """Close a new connection unless the node can catch up: a token that another just made must not be called wrong."""

    async def serve_local(stream: SocketStream) -> None:
        try:
            if await catch_up():
                await Connection(host, stream).serve()
        finally:
            await trio.aclose_forcefully(stream)

    def accept_local(stream: SocketStream) -> None:
        host.nursery.start_soon(serve_local, stream)

    lobby = Lobby(host.limits)
    for listening, address in listeners:
        accept = _NodeGate(catch_up, host, lobby, address, tls, origins).accept if address else accept_local
        host.nursery.start_soon(accept_forever, listening, accept)


async def turn_away(
    closed: Store, limits: Limits, listeners: Listeners, tls: ssl.SSLContext | None, origins: Sequence[Origin]
) -> None:
    """Answer health checks and nothing else, until cancelled."""

    async def never() -> bool:
        return False

    async with trio.open_nursery() as nursery:
        host = Host(closed, limits, nursery)
        host.reaches_store = lambda: False
        admit(host, never, listeners, tls, origins)
