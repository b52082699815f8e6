"""A connected socket as a trio stream that can also write without waiting."""

import socket
from collections.abc import Awaitable, Callable

import trio

_Wait = Callable[[socket.socket], Awaitable[None]]


class SocketStream(trio.abc.Stream):
    __slots__ = ("_wait_readable", "allowance", "socket")

    def __init__(self, connected: socket.socket, wait_readable: _Wait = trio.lowlevel.wait_readable) -> None:
        self._wait_readable = wait_readable
        connected.setblocking(False)
        self.socket = connected
        self.allowance: int | None = None  # the bytes that may still be read

    def send_nowait(self, data: bytes | memoryview) -> int:
        """Write what the kernel takes now, and return how much that was."""
        try:
            return self.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise trio.BrokenResourceError from error

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            await self.wait_send_all_might_not_block()
            rest = rest[self.send_nowait(rest) :]

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._open_socket())

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        size = max_bytes or 65536
        if self.allowance is not None and not (size := min(size, self.allowance)):
            raise trio.BrokenResourceError
        while True:
            # Waiting first is the turn that others get, and saves a read that would usually find nothing.
            await self._wait_readable(self._open_socket())
            try:
                data = self.socket.recv(size)
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error
            if self.allowance is not None:
                self.allowance -= len(data)
            return data

    async def aclose(self) -> None:
        if self.socket.fileno() != -1:
            trio.lowlevel.notify_closing(self.socket)
            self.socket.close()
        await trio.lowlevel.checkpoint()

    def _open_socket(self) -> socket.socket:
        if self.socket.fileno() == -1:
            raise trio.ClosedResourceError
        return self.socket
