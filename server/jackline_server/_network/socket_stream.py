"""A connected socket as a trio stream that can also write without waiting."""

import socket

import trio


class SocketStream(trio.abc.Stream):
    __slots__ = ("allowance", "socket")

    def __init__(self, connected: socket.socket) -> None:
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
        if self.allowance is None:
            return await self._receive(max_bytes or 65536)
        if not self.allowance:
            raise trio.BrokenResourceError
        data = await self._receive(min(max_bytes or 65536, self.allowance))
        self.allowance -= len(data)
        return data

    async def _receive(self, max_bytes: int) -> bytes:
        while True:
            # Waiting first is the turn that others get, and saves a read that would usually find nothing.
            await trio.lowlevel.wait_readable(self._open_socket())
            try:
                return self.socket.recv(max_bytes)
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def aclose(self) -> None:
        if self.socket.fileno() != -1:
            trio.lowlevel.notify_closing(self.socket)
            self.socket.close()
        await trio.lowlevel.checkpoint()

    def _open_socket(self) -> socket.socket:
        if self.socket.fileno() == -1:
            raise trio.ClosedResourceError
        return self.socket
