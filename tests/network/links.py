"""The raw client of tests/support/wire.py over each network transport."""

import ssl
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import trio
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from tests.support.wire import HELLO, Wire

ACCESS = "jackline.access"
WS, TCP = "ws://127.0.0.1:0", "tcp://127.0.0.1:0"


async def dial(url):
    return await trio.open_tcp_stream(urlsplit(url).hostname, urlsplit(url).port)


class WebSocket:
    def __init__(self, stream, url):
        self.stream, self.protocol = stream, ClientProtocol(parse_uri(url))

    async def open(self):
        self.protocol.send_request(self.protocol.connect())
        await self.flush()
        while not self.protocol.events_received():
            data = await self.stream.receive_some(1)
            assert data
            self.protocol.receive_data(data)
        assert self.protocol.handshake_exc is None
        return self

    async def flush(self):
        await self.stream.send_all(b"".join(self.protocol.data_to_send()))

    async def send_all(self, data):
        self.protocol.send_binary(data)
        await self.flush()

    async def receive_some(self):
        while data := await self.stream.receive_some():
            self.protocol.receive_data(data)
            frames = [each for each in self.protocol.events_received() if isinstance(each, Frame)]
            if payload := b"".join(frame.data for frame in frames if frame.opcode is Opcode.BINARY):
                return payload
        return b""


@asynccontextmanager
async def open_link(url, token=None, *, ca=None, hello=True):
    async with await dial(url) as stream:
        if url.startswith(("tls", "wss")):
            context = ssl.create_default_context(cafile=ca)
            stream = trio.SSLStream(stream, context, server_hostname=urlsplit(url).hostname)
        wire = Wire(await WebSocket(stream, url).open() if url.startswith("ws") else stream)
        if hello:
            await wire.send(HELLO)
            wire.server = {"serverId": (await wire.receive())["serverId"]}
        if token is not None:
            wire.access = await wire.call(ACCESS, "authenticate", token)
        yield wire


async def read_to_end(stream):
    data = b""
    with trio.fail_after(30):
        try:
            async for chunk in stream:
                data += chunk
        except trio.BrokenResourceError:
            pass
    return data


async def http(url, path="/", method="GET", **headers):
    """Returns the status, the head and the body."""
    headers = {"Host": urlsplit(url).netloc} | {name.replace("_", "-"): value for name, value in headers.items()}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items() if value), "", ""]
    async with await dial(url) as stream:
        await stream.send_all("\r\n".join(lines).encode())
        await stream.send_eof()
        head, _, body = (await read_to_end(stream)).partition(b"\r\n\r\n")
    if not head:
        raise trio.BrokenResourceError("the server closed the connection without an answer")
    return int(head.split()[1]), head.decode(), body
