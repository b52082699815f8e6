"""Sockets as streams.

Under asyncio, anyio's own streams hide a failed write, so a request that never left would pass for an unknown one.
They also log an error when data and a cancellation arrive together.
"""

import os
import socket
from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel
from anyio.abc import ByteStream

_SECONDS_PER_ADDRESS = 1.5  # while another is left to try


async def connect_tcp(host: str, port: int) -> ByteStream:
    found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    # The two families take turns, since one of them is often broken as a whole.
    turns = [sum(other[0] == each[0] for other in found[:at]) for at, each in enumerate(found)]
    *others, last = [each for _, each in sorted(zip(turns, found, strict=True), key=lambda pair: pair[0])]
    for family, *_, address in others:
        with anyio.move_on_after(_SECONDS_PER_ADDRESS), suppress(OSError):
            return await _connect_to(family, address)
    return await _connect_to(last[0], last[4])


async def _connect_to(family: socket.AddressFamily, address: Any) -> ByteStream:
    stream = SocketStream(socket.socket(family))
    try:
        stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(BlockingIOError):
            stream.socket.connect(address)
        await anyio.wait_writable(stream.socket)
        if number := stream.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(number, os.strerror(number))
    except BaseException:
        await stream.aclose()
        raise
    return stream


async def connect_unix(path: str) -> "SocketStream":
    stream = SocketStream(socket.socket(socket.AF_UNIX))
    try:
        while True:
            await anyio.lowlevel.checkpoint()
            try:
                stream.socket.connect(path)
            except BlockingIOError:  # the server's queue is full, and there is nothing to wait on
                await anyio.sleep(0.05)
            else:
                return stream
    except BaseException:
        stream.socket.close()
        raise


class SocketStream(ByteStream):
    def __init__(self, raw: socket.socket) -> None:
        raw.setblocking(False)
        self.socket = raw

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while True:
            try:
                await anyio.wait_readable(self._descriptor())
                data = self.socket.recv(max_bytes)
            except BlockingIOError:
                continue
            except OSError as error:
                raise anyio.BrokenResourceError from error
            if not data:
                raise anyio.EndOfStream
            return data

    def send_nowait(self, item: bytes | memoryview) -> int:
        """Returns how many bytes left. None did if it raises."""
        self._descriptor()
        try:
            return self.socket.send(item)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise anyio.BrokenResourceError from error

    async def send(self, item: bytes) -> None:
        await anyio.lowlevel.checkpoint()
        rest = memoryview(item)
        while rest := rest[self.send_nowait(rest) :]:
            await anyio.wait_writable(self._descriptor())

    async def send_eof(self) -> None:
        self._descriptor()
        try:
            self.socket.shutdown(socket.SHUT_WR)
        except OSError as error:
            raise anyio.BrokenResourceError from error

    async def aclose(self) -> None:
        if self.socket.fileno() != -1:
            anyio.notify_closing(self.socket)
            self.socket.close()

    def _descriptor(self) -> int:
        if (descriptor := self.socket.fileno()) == -1:
            raise anyio.ClosedResourceError
        return descriptor
