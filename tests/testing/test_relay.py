"""The relay, between a bare client and a stand-in server that answers every request and records every byte."""

import asyncio
import socket
import tempfile
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from jackline_protocol import FrameDecoder, decode_cbor, encode_cbor
from jackline_testing import Relay
from tests.client.helpers import eventually


def frame(value):
    payload = encode_cbor(value)
    return len(payload).to_bytes(4) + payload


def request(id, member="prompt", service="jackline.agent"):
    return frame({"type": "request", "id": id, "call": {"serviceId": service, "member": member, "args": [id]}})


class Far:
    """The server's end."""

    def __init__(self, url):
        self.url = url
        self.received = b""
        self.answers = True
        self.closed = anyio.Event()

    async def serve(self, stream):
        frames = FrameDecoder()
        async with stream:
            with suppress(anyio.BrokenResourceError):
                async for chunk in stream:
                    self.received += chunk
                    if not self.answers:
                        break
                    for payload in frames.push(chunk):
                        id = decode_cbor(payload)["id"]
                        await stream.send(frame({"type": "response", "id": id, "ok": True, "result": id}))
        self.closed.set()


@asynccontextmanager
async def far_end():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        far = Far(f"unix://{folder}/s")
        async with await anyio.create_unix_listener(f"{folder}/s") as listener, anyio.create_task_group() as tasks:
            tasks.start_soon(listener.serve, far.serve)
            yield far
            tasks.cancel_scope.cancel()


async def dial(relay):
    return await anyio.connect_unix(relay.url.removeprefix("unix://"))


async def answer(stream):
    """The next response's id, or None if the link was cut."""
    try:
        size = int.from_bytes(await stream.receive(4))
        return decode_cbor(await stream.receive(size))["id"]
    except (anyio.EndOfStream, anyio.BrokenResourceError):
        return None


async def call(stream, id, *args):
    try:
        await stream.send(request(id, *args))
    except anyio.BrokenResourceError:
        return None
    return await answer(stream)


async def call_afresh(relay, id):
    async with await dial(relay) as stream:
        return await call(stream, id)


@pytest.fixture(params=["trio", "asyncio"])
def play(request):
    def play(scene, **options):
        async def main():
            async with far_end() as far, Relay(far.url, **options) as relay, await dial(relay) as near:
                assert await call(near, "first", "hello") == "first"
                far.received = b""
                await scene(relay, near, far)

        anyio.run(main, backend=request.param)

    return play


def test_requests_pass_unchanged_and_are_listed(play):
    async def scene(relay, near, far):
        for byte in request("a"):
            await near.send(bytes([byte]))
        assert await answer(near) == "a"
        assert far.received == request("a")
        assert await call_afresh(relay, "b") == "b"
        assert relay.seen("prompt") == [
            ("a", "jackline.agent", "prompt", ["a"], 1),
            ("b", "jackline.agent", "prompt", ["b"], 2),
        ]
        assert (len(relay.requests), relay.connections) == (3, 2)

    play(scene)


def test_a_lost_reply_strikes_once_and_only_its_member(play):
    async def scene(relay, near, far):
        fault = relay.lose_reply("jackline.agent.prompt")
        assert await call(near, "other", "prompt", "another.service") == "other"
        assert await call(near, "a") is None
        assert (await fault.wait()).id == "a"
        assert far.received.endswith(request("a"))
        assert await call_afresh(relay, "b") == "b"

    play(scene)


@pytest.mark.parametrize(("after_bytes", "arrives"), [(0, 0), (9, 9), (10_000, -1)])
def test_a_cut_request_never_arrives_whole(play, after_bytes, arrives):
    async def scene(relay, near, far):
        relay.cut_request(after_bytes=after_bytes)
        assert await call(near, "a") is None
        await far.closed.wait()
        assert far.received == request("a")[:arrives]

    play(scene)


def test_a_held_request_arrives_after_later_ones(play):
    async def scene(relay, near, far):
        held = relay.hold_request()
        assert await call(near, "a") is None
        assert await call_afresh(relay, "b") == "b"
        assert (await held.deliver())["result"] == "a"
        assert far.received == request("b") + request("a")

    play(scene)


def test_a_held_request_that_gets_no_answer_says_so(play):
    async def scene(relay, near, far):
        held = relay.hold_request()
        assert await call(near, "a") is None
        far.answers = False
        with pytest.raises(ConnectionError, match="without answering"):
            await held.deliver()

    play(scene)


def test_a_cut_reaches_both_ends(play):
    async def scene(relay, near, far):
        relay.cut()
        assert await answer(near) is None
        await far.closed.wait()
        assert await call_afresh(relay, "a") == "a"

    play(scene)


def test_nobody_connects_while_it_is_down(play):
    async def scene(relay, near, far):
        relay.down()
        assert await answer(near) is None
        with pytest.raises(OSError):
            await dial(relay)
        relay.up()
        assert await call_afresh(relay, "a") == "a"

    play(scene)


def test_a_black_hole_swallows_requests_and_the_close(play):
    async def scene(relay, near, far):
        relay.blackhole()
        await near.send(request("a"))
        await near.aclose()
        async with await dial(relay) as stream:
            while len(relay.requests) < 2:
                await anyio.lowlevel.checkpoint()
            assert await call(stream, "b") == "b"
            assert far.received == request("b")
            assert not far.closed.is_set()

    play(scene)


def test_a_stall_delays_and_loses_nothing(play):
    async def scene(relay, near, far):
        relay.stall()
        await near.send(request("a") + request("b"))
        await anyio.wait_all_tasks_blocked()
        assert far.received == b""
        relay.resume()
        assert [await answer(near), await answer(near)] == ["a", "b"]

    play(scene)


async def test_only_an_idle_link_is_cut(mock_clock):
    async with far_end() as far, Relay(far.url, idle_timeout=10) as relay, await dial(relay) as near:
        for _ in range(3):
            assert await call(near, "a") == "a"
            mock_clock.jump(9)
        mock_clock.jump(2)
        assert await answer(near) is None


def test_another_server_can_take_the_address(play):
    async def scene(relay, near, far):
        async with far_end() as other:
            relay.server_url = other.url
            assert await call_afresh(relay, "a") == "a"
            assert (other.received, far.received) == (request("a"), b"")
        assert await call_afresh(relay, "b") is None

    play(scene)


async def test_an_error_in_the_block_is_not_wrapped():
    with pytest.raises(KeyError):
        async with Relay("unix:///unused"):
            raise KeyError


def test_only_unix_sockets_are_relayed():
    with pytest.raises(ValueError, match="Unix socket"):
        Relay("tcp://127.0.0.1:1")


def test_a_cut_that_meets_arriving_bytes_logs_nothing_under_asyncio(jackline_serve, caplog):
    async def main():
        async with Relay(jackline_serve().url) as relay:
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(relay.url.removeprefix("unix://"))
                await eventually(lambda: relay.connections)
                await anyio.wait_all_tasks_blocked()
                client.send(b"\0")
                asyncio.get_running_loop().call_soon(relay.cut)
                await anyio.wait_all_tasks_blocked()

    asyncio.run(main())
    assert [record for record in caplog.records if record.name == "asyncio"] == []
