import socket

import pytest
import trio

from jackline_protocol._services import MANAGEMENT, PROBE
from jackline_server import StartError
from tests.network.links import ACCESS, TCP, WS, open_link
from tests.support.network import make_certificate, make_token
from tests.support.servers import running_server
from tests.support.wire import HELLO, framed, open_wire


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("scheme", ["tcp", "tls", "ws", "wss"])
async def test_each_transport_carries_calls_updates_and_large_frames(folder, certificate, scheme):
    ca, tls = certificate
    hosts = ["127.0.0.1", "localhost", *(["[::1]"] if has_ipv6() else [])]
    async with running_server(folder, listen=[f"{scheme}://{host}:0" for host in hosts], probe=True, **tls) as server:
        token, large = await make_token(server.url), "x" * 1_500_000
        assert len(server.urls) == 1 + len(hosts)
        async with open_wire(server.path, session="s"):
            for count, url in enumerate(server.urls[1:], 1):
                async with open_link(url, token, ca=ca) as wire:
                    await wire.call(MANAGEMENT, "attach", "s")
                    state = await wire.subscribe()
                    assert await wire.call(PROBE, "echo", large) == large
                    assert await wire.call(PROBE, "increment") == count
                    await wire.until(lambda: state()["counter"] == count)  # noqa: B023


@pytest.mark.parametrize("listen", [TCP, WS])
async def test_calls_may_follow_the_token_at_once_and_be_split_anywhere(folder, listen):
    async with running_server(folder, listen=[listen]) as server:
        token = await make_token(server.url)
        async with open_link(server.urls[1], hello=False) as wire:
            wire.server = {"serverId": server.server_id}
            calls = [wire.request(ACCESS, "authenticate", token), wire.request("jackline.sessions", "get", "x" * 9000)]
            data = b"".join(map(framed, [HELLO, *calls]))
            for piece in (data[:1], data[1:7], data[7:]):
                await wire.send(piece)
            assert (await wire.result(calls[0]))["role"] == "operator"
            assert (await wire.response(calls[1]))["error"]["code"] == "session_not_found"


async def test_a_websocket_answers_pings_and_refuses_text(folder):
    async with running_server(folder, listen=[WS]) as server:
        async with open_link(server.urls[1], await make_token(server.url)) as wire:
            protocol = wire.stream.protocol
            protocol.send_ping(b"there?")
            await wire.stream.flush()
            protocol.receive_data(await wire.stream.stream.receive_some())
            assert [frame.data for frame in protocol.events_received()] == [b"there?"]
            protocol.send_text(b"hello")
            await wire.stream.flush()
            assert await wire.until_closed() == []
            assert protocol.close_rcvd.code == 1003


async def start_error(folder, **options):
    with pytest.raises(StartError) as caught:
        async with running_server(folder, **options):
            await trio.lowlevel.checkpoint()
    return str(caught.value)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("ws://0.0.0.0:0", "wss:// with --tls-cert"),
        ("tcp://[::]:0", "--behind-proxy"),
        ("wss://127.0.0.1:0", "need a certificate"),
        ("http://127.0.0.1:0", "ws://"),
        ("ws://127.0.0.1", "HOST:PORT"),
        ("tcp://::1:80", "[::1]:PORT"),
        ("tcp://127.0.0.1:99999", "HOST:PORT"),
        ("ws://127.0.0.1:0/chat", "no path"),
    ],
)
async def test_a_bad_address_is_refused_with_advice(folder, url, advice):
    assert advice in await start_error(folder, listen=[url])


async def test_a_proxy_allows_a_plain_listener_off_loopback(folder):
    async with running_server(folder, listen=["tcp://0.0.0.0:0"], behind_proxy=True) as server:
        async with open_link(server.urls[1].replace("0.0.0.0", "127.0.0.1"), await make_token(server.url)) as wire:
            assert wire.access["role"] == "operator"


async def test_a_taken_port_a_bad_origin_and_bad_certificates_are_named(folder, certificate):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in await start_error(folder, listen=[f"tcp://127.0.0.1:{taken.getsockname()[1]}"])
    assert "https://HOST" in await start_error(folder, listen=[WS], origin=["example.org"])
    good, other = certificate[1], make_certificate(folder)[1]
    for key, advice in [(other["tls_key"], "not that certificate's"), (None, "PEM"), (f"{folder}/no", "cannot read")]:
        assert advice in await start_error(folder, listen=["tls://127.0.0.1:0"], **good | {"tls_key": key})
