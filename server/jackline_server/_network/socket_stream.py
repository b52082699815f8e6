"""A connected socket as a trio stream that can also write without waiting."""

import socket

import trio


class SocketStream(trio.abc.Stream):
    __slots__ = ("_socket",)

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        self._socket = connected

    def send_nowait(self, data: bytes | memoryview) -> int:
        """Write what the kernel takes now, and return how much that was."""
        try:
            return self._socket.send(data)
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
        while True:
            # Waiting first is the turn that others get, and saves a read that would usually find nothing.
            await trio.lowlevel.wait_readable(self._open_socket())
            try:
                return self._socket.recv(max_bytes or 65536)
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def aclose(self) -> None:
        if self._socket.fileno() != -1:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()
        await trio.lowlevel.checkpoint()

    def _open_socket(self) -> socket.socket:
        if self._socket.fileno() == -1:
            raise trio.ClosedResourceError
        return self._socket
