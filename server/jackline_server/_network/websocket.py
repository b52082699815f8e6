"""An open WebSocket as a byte stream. It has no task or queue of its own, so back-pressure reaches the socket."""

from contextlib import suppress

import trio
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import State
from websockets.server import ServerProtocol

_MESSAGE_BYTES = 256 * 1024  # within what libraries and proxies take by default
_READ_BYTES = 16 * 1024  # tiny frames are costly to parse, so this bounds one peer's turn


class WebSocketStream(trio.abc.Stream):
    __slots__ = ("_ended", "_protocol", "_received", "_sending", "_stream")

    def __init__(self, stream: trio.abc.Stream, protocol: ServerProtocol) -> None:
        self._stream = stream
        self._protocol = protocol
        self._received = bytearray()
        self._sending = trio.StrictFIFOLock()
        self._ended = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        for start in range(0, len(data), _MESSAGE_BYTES):
            if self._protocol.state is not State.OPEN:
                raise trio.BrokenResourceError
            self._protocol.send_binary(data[start : start + _MESSAGE_BYTES])
            await self._flush()

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if self._received or self._ended:
            await trio.lowlevel.checkpoint()
        while not (self._received or self._ended):
            await self._read()
        chunk = bytes(self._received[:max_bytes])
        del self._received[:max_bytes]
        return chunk

    async def aclose(self) -> None:
        try:
            if self._protocol.state is State.OPEN:
                self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await self._flush()
        finally:
            await self._stream.aclose()

    async def _read(self) -> None:
        protocol = self._protocol
        data = await self._stream.receive_some(_READ_BYTES)
        protocol.receive_data(data)
        for frame in protocol.events_received():
            assert isinstance(frame, Frame)
            if frame.opcode is Opcode.TEXT:
                protocol.fail(CloseCode.UNSUPPORTED_DATA, "send binary messages")
                break
            if frame.opcode in (Opcode.BINARY, Opcode.CONT):
                self._received += frame.data
        self._ended = not data or protocol.state is not State.OPEN
        with suppress(trio.BrokenResourceError):  # what the peer sent before it left is still read
            await self._flush()

    async def _flush(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            async with self._sending:
                await self._stream.send_all(data)
