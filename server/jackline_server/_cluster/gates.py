"""How a node lets clients in, and what they meet while it has no lease."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio

from jackline_protocol import encode_server_message
from jackline_protocol._messages import HelloError, WireError

from .._hosting.host import Host
from .._hosting.limits import Limits
from .._network.connection import Connection
from .._network.entrances import Entrances
from .._network.gate import Gate
from .._network.listener import accept_forever
from .._network.lobby import Lobby
from .._network.socket_stream import SocketStream
from .._store.store import Store

CatchUp = Callable[[], Awaitable[bool]]

_AWAY = WireError("store_unavailable", "this node cannot reach its database; its log says why")
_PARTING = 1.0  # seconds
_QUICK_RETURN = 0.5  # seconds for which connections wait for the node to join again


class _NodeGate(Gate):
    def __init__(self, catch_up: CatchUp, *gate: Any) -> None:
        super().__init__(*gate)
        self._catch_up = catch_up

    async def _open(self, socket: SocketStream) -> trio.abc.Stream | None:
        stream = await super()._open(socket)
        return stream if stream is not None and await _may_enter(stream, self._catch_up) else None


async def _may_enter(stream: trio.abc.Stream, catch_up: CatchUp) -> bool:
    if await catch_up():
        return True
    with trio.move_on_after(_PARTING), suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        await stream.receive_some(4096)  # closing ahead of the peer's hello would break its write, and hide why
        await stream.send_all(encode_server_message(HelloError(_AWAY)))
        await stream.aclose()
    return False


def admit(host: Host, catch_up: CatchUp, entrances: Entrances) -> None:
    """Refuse a connection unless the node can catch up: a token that another just made must not be called wrong."""

    async def serve_local(stream: SocketStream) -> None:
        try:
            if await _may_enter(stream, catch_up):
                await Connection(host, stream).serve()
        finally:
            await trio.aclose_forcefully(stream)

    def accept_local(stream: SocketStream) -> None:
        host.nursery.start_soon(serve_local, stream)

    lobby = Lobby(host.limits)
    tls, origins = entrances.tls, entrances.origins
    for listening, address in entrances.sockets:
        accept = _NodeGate(catch_up, host, lobby, address, tls, origins).accept if address else accept_local
        host.nursery.start_soon(accept_forever, listening, accept)


async def turn_away(closed: Store, limits: Limits, entrances: Entrances) -> None:
    """Answer health checks and nothing else, until cancelled."""

    async def never() -> bool:
        return False

    await trio.sleep(_QUICK_RETURN)
    async with trio.open_nursery() as nursery:
        host = Host(closed, limits, nursery)
        host.reaches_store = lambda: False
        admit(host, never, entrances)
