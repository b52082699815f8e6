"""A network listener's connections, from the socket through TLS and HTTP to the protocol."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import trio

from .._hosting.errors import log_failure
from .._hosting.host import Host
from .connection import Connection
from .lobby import Lobby
from .origins import Origin
from .socket_stream import SocketStream
from .tcp import Address, tune

if TYPE_CHECKING:
    import ssl


class Gate:
    def __init__(
        self, host: Host, lobby: Lobby, address: Address, tls: "ssl.SSLContext | None", origins: Sequence[Origin]
    ) -> None:
        self._host = host
        self._lobby = lobby
        self._tls = tls if address.has_tls else None
        self._site = None
        if address.is_web:
            from .web import Site  # a server without it starts faster

            self._site = Site(host, lobby, address, origins)

    def accept(self, socket: SocketStream) -> None:
        self._host.nursery.start_soon(self._serve, socket)

    async def _serve(self, socket: SocketStream) -> None:
        visitor = self._lobby.enter(socket)
        try:
            with visitor.scope, suppress(OSError, trio.BrokenResourceError, trio.ClosedResourceError):
                stream = None
                with trio.move_on_at(visitor.deadline):
                    stream = await self._open(socket)
                if stream is not None:
                    await Connection(self._host, stream, visitor).serve()
        except Exception as error:
            log_failure("a handshake", error)
        finally:
            visitor.leave()
            await trio.aclose_forcefully(socket)

    async def _open(self, socket: SocketStream) -> trio.abc.Stream | None:
        """None if it was a request for a page, and has been answered."""
        tune(socket.socket)
        local_ip = socket.socket.getsockname()[0]
        stream: trio.abc.Stream = socket
        if self._tls is not None:
            stream = secured = trio.SSLStream(socket, self._tls, server_side=True)
            await secured.do_handshake()
        return stream if self._site is None else await self._site.answer(stream, local_ip)
