"""A WebSocket as a stream of bytes."""

from contextlib import suppress

import anyio
from anyio.abc import ByteStream

from jackline_protocol._endpoint import Endpoint
from jackline_protocol._websocket import WebSocketClient


class WebSocketStream(ByteStream):
    """Nothing is queued: `send` returns once the socket has the bytes, so a link knows what may have left."""

    def __init__(self, stream: ByteStream, endpoint: Endpoint) -> None:
        self._stream = stream
        self._websocket = WebSocketClient(endpoint)
        self._sending = anyio.Lock(fast_acquire=True)

    async def open(self) -> None:
        await self._flush()
        while not self._websocket.opened():
            await self._fill()

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while (data := self._websocket.read(max_bytes)) is None:
            await self._fill()
            if not self._sending.locked():  # else that sender takes our pong along
                with suppress(anyio.BrokenResourceError, OSError):  # what has arrived must still be read
                    await self._flush()
        if not data:
            raise anyio.EndOfStream
        return data

    async def send(self, item: bytes) -> None:
        self._websocket.write(item)
        await self._flush()

    async def send_eof(self) -> None:
        raise NotImplementedError("a WebSocket cannot be half closed")

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def _fill(self) -> None:
        try:
            data = await self._stream.receive()
        except anyio.EndOfStream:
            data = b""
        self._websocket.feed(data)

    async def _flush(self) -> None:
        async with self._sending:
            while data := self._websocket.outgoing():
                await self._stream.send(data)
