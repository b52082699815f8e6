"""What a connection can cost before it has shown a token."""

from contextlib import suppress

import pytest
import trio

from tests.network.links import ACCESS, TCP, WS, dial, open_link, read_to_end
from tests.support.network import make_token
from tests.support.servers import running_server
from tests.support.wire import framed


async def test_the_time_limit_covers_each_handshake(folder, certificate):
    listen = [TCP, "tls://127.0.0.1:0", WS]
    async with running_server(folder, listen=listen, handshake_timeout=0.05, **certificate[1]) as server:
        for url, beginning in zip(server.urls[2:], (b"\x16\x03\x01", b"GET / HTTP/1.1\r\n"), strict=True):
            async with await dial(url) as stream:
                await stream.send_all(beginning)
                assert await read_to_end(stream) == b""
        async with open_link(server.urls[1], hello=False) as wire:
            await wire.send({"type": "hello", "version": 8})
            assert "handshake_timeout" in (await wire.until_closed())[-1]["error"]["message"]


async def test_a_token_lifts_the_time_limit(folder, mock_clock):
    mock_clock.rate = 1
    async with running_server(folder, listen=[WS]) as server:
        async with open_link(server.urls[1], await make_token(server.url)) as known, open_link(server.urls[1]) as other:
            mock_clock.jump(5)
            assert "no token arrived" in (await other.until_closed())[-1]["error"]["message"]
            await known.sync()


@pytest.mark.parametrize("listen", [TCP, WS])
async def test_4_kib_in_one_frame_or_in_many_is_the_most(folder, listen):
    async with running_server(folder, listen=[listen]) as server:
        cancel = framed({"type": "cancel", "id": "1", "target": {"serverId": server.server_id}})
        for data in ((5000).to_bytes(4), cancel * (5000 // len(cancel))):
            async with open_link(server.urls[1]) as wire:
                await wire.send(data)
                assert "4096 bytes" in (await wire.until_closed())[-1]["error"]["message"]


async def test_long_headers_and_a_long_websocket_message_are_cut_off(folder):
    async with running_server(folder, listen=[WS], handshake_timeout=600) as server:
        async with await dial(server.urls[1]) as stream:
            await stream.send_all(b"GET / HTTP/1.1\r\n" + b"X: %s\r\n" % (b"x" * 4000) * 9)
            assert await read_to_end(stream) == b""
        async with open_link(server.urls[1]) as wire:
            wire.stream.protocol.send_binary(bytes(1_000_000))
            with suppress(trio.BrokenResourceError):
                await wire.stream.stream.send_all(wire.stream.protocol.data_to_send()[0][:40_000])
            assert await wire.until_closed() == []


async def test_idle_strangers_make_way_and_use_up_no_connections(folder, caplog):
    limits = {"max_unauthenticated": 2, "max_connections": 2, "handshake_timeout": 600}
    async with running_server(folder, listen=[TCP], **limits) as server:
        url, token = server.urls[1], await make_token(server.url)
        async with open_link(url) as oldest, open_link(url) as second, open_link(url) as third:
            assert await oldest.until_closed() == []
            async with open_link(url, token) as known:
                assert await second.until_closed() == []
                await third.call(ACCESS, "authenticate", token)
                await known.sync()
    assert caplog.text.count("max_unauthenticated") == 1
