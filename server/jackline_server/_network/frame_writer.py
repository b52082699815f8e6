"""Writing queued frames to a stream: a client's, or the one to another node."""

from contextlib import suppress

import trio

from .._hosting import Host, SendQueue
from .._socket_stream import SocketStream

_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)


class FrameWriter(SendQueue):
    """Writes at once what the kernel takes, and starts a task only for the rest. Frames wait while `stream` is None.

    A broken stream closes the queue but not the stream, so what the peer sent before it left is still read.
    """

    __slots__ = ("_nursery", "stream")

    def __init__(self, host: Host, stream: trio.abc.Stream | None) -> None:
        super().__init__(host.backlog)
        self._nursery = host.nursery
        self.stream = stream

    def flush(self) -> None:
        if self.blocked or self.stream is None or not (data := self.take()):
            return
        written = 0
        if isinstance(self.stream, SocketStream):
            try:
                written = self.stream.send_nowait(data)
            except _BROKEN:
                return self.close()
            self.sent(written)
        if written < len(data):
            self.blocked = True
            self._nursery.start_soon(self._write, self.stream, memoryview(data)[written:])

    async def _write(self, stream: trio.abc.Stream, data: bytes | memoryview) -> None:
        try:
            with suppress(*_BROKEN):
                while data:
                    await stream.send_all(data)
                    self.sent(len(data))
                    data = self.take()
        finally:
            self.blocked = False
            if data:
                self.close()
