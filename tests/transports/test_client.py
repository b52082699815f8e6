import logging
import socket
import struct
import subprocess
import sys

import anyio
import pytest
import trio
from websockets.trio.server import serve

import jackline
from jackline._transport import connector_for
from tests.transports.helpers import ANSWER, PROBE, SCHEMES, try_to_connect

LOOPS = pytest.mark.parametrize("loop", ["trio", "asyncio"])


@LOOPS
@pytest.mark.parametrize("transport", [*SCHEMES, "tcp6", "wss6"])
def test_a_run_and_large_calls_cross_each_transport(remote, transport, loop, caplog):
    if transport not in remote.urls:
        pytest.skip("this machine has no IPv6")
    caplog.set_level(logging.DEBUG)

    async def main():
        async with jackline.connect(remote.urls[transport], token=remote.token, ca=remote.ca) as client:
            session = await client.create_session()
            assert (await (await session.prompt("Hello")).wait()).text == ANSWER

            async def echo(text):
                assert await session.call(PROBE, "echo", text, change=False) == text

            async with anyio.create_task_group() as tasks:
                for letter in "abc":
                    tasks.start_soon(echo, letter * 1_500_000)
            assert [fact for fact in client.evidence if fact.kind == "closed"] == []
            assert remote.token not in repr([client.evidence, client.access, vars(client), vars(session)])

    anyio.run(main, backend=loop)
    assert [record for record in caplog.records if record.name != "asyncio" or record.levelno > logging.INFO] == []
    assert remote.token not in remote.log


def test_the_blocking_client_connects_by_name(remote):
    url = remote.urls["wss"].replace("127.0.0.1", "localhost")
    with jackline.sync.connect(url, token=remote.token + "\n", ca=str(remote.ca)) as client:
        assert client.access.role == "operator"
        assert client.create_session().prompt("Hello").wait().text == ANSWER


@LOOPS
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dead_already", [True, False])
def test_a_change_is_unsent_only_if_its_link_was_dead_already(remote, scheme, loop, dead_already):
    streams = []

    async def only_once():
        if streams:
            raise ConnectionRefusedError
        streams.append(await connector_for(remote.urls[scheme], remote.ca)())
        return streams[0]

    async def main():
        async with jackline.connect(
            only_once, token=remote.token, reconnect_timeout=0.05 if dead_already else 5
        ) as client:
            raw = streams[0]
            while not hasattr(raw, "socket"):
                raw = getattr(raw, "transport_stream", None) or raw._stream
            send, writes = raw.send, []

            async def send_on_a_dying_link(data):
                if len(writes) == (0 if dead_already else 1):
                    raw.socket.shutdown(socket.SHUT_RDWR)
                writes.append(data)
                await send(data)

            raw.send = send_on_a_dying_link
            with pytest.raises(jackline.NotSent if dead_already else jackline.OutcomeUnknown):
                await client.create_session()
            assert writes and len(client.unknown_requests) == (0 if dead_already else 1)

    anyio.run(main, backend=loop)


@LOOPS
def test_the_first_write_to_a_reset_socket_fails(loop):
    async def main():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            async with await connector_for(f"tcp://127.0.0.1:{listener.getsockname()[1]}")() as stream:
                with listener.accept()[0] as peer:
                    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                await anyio.wait_readable(stream.socket)
                with pytest.raises(anyio.BrokenResourceError):
                    await stream.send(b"x")

    anyio.run(main, backend=loop)


async def test_a_websocket_answers_pings_joins_fragments_and_refuses_text(nursery):
    async def handle(peer):
        await (await peer.ping()).wait()
        await peer.send([b"ab", b"", b"c"])
        await peer.send("text")
        await peer.wait_closed()

    server = await nursery.start(lambda task_status: serve(handle, 0, host="127.0.0.1", task_status=task_status))
    received = b""
    async with await connector_for(f"ws://127.0.0.1:{server.listeners[0].socket.getsockname()[1]}")() as stream:
        with trio.fail_after(30), pytest.raises(ConnectionError, match="text"):
            async for chunk in stream:
                received += chunk
    assert received == b"abc"


@pytest.mark.parametrize(
    ("spoken", "served", "words"),
    [("tls", "tcp", "TLS handshake"), ("ws", "tcp", "WebSocket"), ("ws", "wss", "WebSocket|reset")],
)
async def test_the_wrong_scheme_is_named(remote, spoken, served, words):
    with pytest.raises(jackline.ConnectError, match=words):
        await try_to_connect(remote.urls[served].replace(served, spoken, 1), token=remote.token, ca=remote.ca)


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("http://{at}/#token=SECRET", "write ws://"),
        ("ws://{at}/#token=SECRET", "apart"),
        ("ws://{at}/?token=SECRET", "apart"),
        ("ws://me:SECRET@{at}", "apart"),
        ("tcp://{at}/SECRET", "have a path"),
        ("tcp://{at}SECRET", "bad host or port"),
        ("tcp://127.0.0.1", "a host and a port"),
        ("tcp://::1:0", "brackets"),
    ],
)
async def test_a_bad_address_is_explained_and_not_quoted(remote, form, words):
    with pytest.raises(ValueError, match=words) as caught:
        await try_to_connect(form.format(at=remote.urls["ws"].removeprefix("ws://")))
    assert "SECRET" not in str(caught.value)


def test_websockets_is_loaded_only_for_a_websocket():
    program = "import sys, jackline, jackline_conformance._server; sys.exit('websockets' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
