"""The sockets under the HTTP library. Importing this imports that library.

A model's stream is read once for each token, so reads must be cheap. Unlike the library's own sockets, these set no
timeout for each read, since the model call has a watchdog, and they wake the event loop together, through `Rounds`.
"""

import math
import select
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpcore2
import httpx2
import trio

from ..._socket_stream import SocketStream
from .rounds import Rounds

_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)


def use_for_direct_connections(client: httpx2.AsyncClient, rounds: Rounds) -> None:
    """httpcore2 takes a backend as an argument, but httpx2 has no way to pass one on."""
    transport: Any = client._transport  # noqa: SLF001
    transport._pool._network_backend = _Backend(rounds)  # noqa: SLF001


class _Socket(SocketStream):
    def __init__(self, connected: socket.socket, rounds: Rounds) -> None:
        super().__init__(connected, rounds.wait_readable)
        self._rounds = rounds

    async def aclose(self) -> None:
        self._rounds.forget(self.socket)
        await super().aclose()


class _Backend(httpcore2.AsyncNetworkBackend):
    def __init__(self, rounds: Rounds) -> None:
        self._rounds = rounds

    async def connect_tcp(self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any) -> "_Connected":
        with _connecting(timeout):
            opened = await trio.open_tcp_stream(host, port)
        raw = socket.socket(fileno=opened.socket.detach())
        return _Connected(_Socket(raw, self._rounds), raw)


class _Connected(httpcore2.AsyncNetworkStream):
    """Reads and writes have no timeout."""

    def __init__(self, stream: trio.abc.Stream, raw: socket.socket) -> None:
        self._stream = stream
        self._raw = raw

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return bytes(await self._stream.receive_some(max_bytes))
        except _BROKEN as error:
            raise httpcore2.ReadError(str(error.__cause__ or error)) from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            await self._stream.send_all(buffer)
        except _BROKEN as error:
            raise httpcore2.WriteError(str(error.__cause__ or error)) from error

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> "_Connected":
        secured = trio.SSLStream(self._stream, ssl_context, server_hostname=server_hostname, https_compatible=True)
        try:
            with _connecting(timeout):
                await secured.do_handshake()
        except BaseException:
            await trio.aclose_forcefully(self._stream)
            raise
        return _Connected(secured, self._raw)

    def get_extra_info(self, info: str) -> Any:
        if info != "is_readable":  # asked of an idle connection, to learn whether the server has closed it
            return None
        poll = select.poll()
        poll.register(self._raw, select.POLLIN)
        return bool(poll.poll(0))


@contextmanager
def _connecting(timeout: float | None) -> Iterator[None]:
    try:
        with trio.fail_after(timeout or math.inf):
            yield
    except trio.TooSlowError as error:
        raise httpcore2.ConnectTimeout(f"no answer in {timeout:g} s") from error
    except (OSError, trio.BrokenResourceError) as error:
        raise httpcore2.ConnectError(str(error.__cause__ or error)) from error
