"""A Unix socket as a stream. Under asyncio, anyio's own logs an error when data and a cancellation arrive together."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import anyio.lowlevel
from anyio.abc import ByteStream


async def connect_unix(path: str) -> ByteStream:
    stream = _UnixStream(socket.socket(socket.AF_UNIX))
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


class _UnixStream(ByteStream):
    def __init__(self, raw: socket.socket) -> None:
        raw.setblocking(False)
        self.socket = raw

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while True:
            with self._translated():
                await anyio.wait_readable(self.socket)
                if data := self.socket.recv(max_bytes):
                    return data
                raise anyio.EndOfStream

    async def send(self, item: bytes) -> None:
        await anyio.lowlevel.checkpoint()
        rest = memoryview(item)
        while rest:
            with self._translated():
                rest = rest[self.socket.send(rest) :]
            if rest:
                await anyio.wait_writable(self.socket)

    async def send_eof(self) -> None:
        with self._translated():
            self.socket.shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        if self.socket.fileno() != -1:
            anyio.notify_closing(self.socket)
            self.socket.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        if self.socket.fileno() == -1:
            raise anyio.ClosedResourceError
        try:
            yield
        except BlockingIOError:
            pass
        except OSError as error:
            raise anyio.BrokenResourceError from error
