import re
import sys
from pathlib import Path

import pytest

import jackline
from jackline_protocol._services import AGENT, PROBE
from jackline_server import Settings
from tests.agent.helpers import agent, calling, entries, finish
from tests.support.servers import ServerProcess
from tests.support.wire import HELLO, Refused

MIB = 1024 * 1024


def test_the_defaults():
    promised = {
        "max_frame_bytes": 16 * MIB,
        "max_frame_items": 2_000_000,
        "max_calls": 1024,
        "max_subscriptions": 256,
        "max_unsent_bytes": 4 * MIB,
        "max_server_unsent_bytes": 256 * MIB,
        "max_prompt_bytes": 8 * MIB,
        "max_queued": 100,
        "max_tool_output_bytes": 32 * 1024,
        "max_tool_file_bytes": 64 * MIB,
    }
    assert {name: getattr(Settings(), name) for name in promised} == promised
    assert Settings().max_connections > 10_000


async def parting_words(wire):
    (last,) = await wire.until_closed()
    assert last["type"] == "hello_error"
    return last["error"]["message"]


async def test_a_long_frame_is_refused_by_name_from_its_prefix_alone(serve, connect):
    async with serve(max_frame_bytes=4096), connect(session="s") as wire:
        assert await wire.call(PROBE, "echo", "x" * 3800) == "x" * 3800
        await wire.send((4097).to_bytes(4))
        assert "4096 bytes (the server's max_frame_bytes)" in await parting_words(wire)


async def test_a_frame_of_too_many_items_is_refused_by_name(serve, connect):
    async with serve(max_frame_items=100), connect(session="s") as wire:
        assert await wire.call(PROBE, "echo", [0] * 70) == [0] * 70
        await wire.start(PROBE, "echo", [0] * 100)
        assert "100 items in all (the server's max_frame_items)" in await parting_words(wire)


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads a process's peak memory from /proc")
async def test_16_mib_of_tiny_containers_are_refused_unbuilt(folder, connect):
    with ServerProcess(folder) as server:
        before = peak_memory(server)
        for tiny in (b"\x80", b"\xa0"):
            payload = b"\x99\x10\x00" + (b"\x99\x0f\xfc" + tiny * 4092) * 4096
            async with connect() as wire:
                await wire.send(len(payload).to_bytes(4), payload)
                assert "max_frame_items" in await parting_words(wire)
        assert peak_memory(server) - before < 100 * MIB  # the first two million alone would take more


async def test_calls_in_flight_are_weighed_by_what_they_take_in_memory(serve, connect):
    async with serve(max_call_bytes=100_000), connect(session="s") as wire:
        await wire.start(PROBE, "sleep", 600_000)
        await wire.call(PROBE, "stream", 1, "x" * 5000)
        with pytest.raises(Refused, match=r"limit_exceeded.*max_call_bytes"):
            await wire.call(AGENT, "configure", {"pinned": [{}] * 5000})


async def test_the_bytes_of_calls_in_flight_are_refused_by_name(serve, connect):
    async with serve(max_call_bytes=10_000), connect(session="s") as wire:
        first = await wire.start(PROBE, "sleep", 600_000)
        with pytest.raises(Refused, match=r"limit_exceeded.*max_call_bytes is 10000"):
            await wire.call(PROBE, "stream", 1, "x" * 30_000)
        await wire.cancel(first)
        await wire.response(first)
        await wire.call(PROBE, "stream", 1, "x" * 30_000)


async def test_a_connection_over_the_cap_is_told_so_and_a_freed_place_is_given_again(serve, connect):
    async with serve(max_connections=2) as server, connect() as first:
        async with connect():
            for _ in range(3):
                async with connect(hello=False) as extra:
                    await extra.send(HELLO)
                    assert "max_connections is 2" in await parting_words(extra)
            with pytest.raises(jackline.ConnectError, match="max_connections"):
                async with jackline.connect(server.url):
                    pass
        for _ in range(5):
            await first.sync()
        async with connect() as later:
            await later.sync()


async def test_a_silent_connection_gives_up_its_place(serve, connect):
    async with serve(handshake_timeout=0.01), connect(hello=False) as silent:
        assert "handshake_timeout" in await parting_words(silent)


async def test_a_full_queue_is_refused_by_name_until_there_is_room(serve, connect):
    async with serve([{"text": "Hi there", "delay": 600}], max_queued=2), connect(session="s") as wire:
        runs = [(await wire.call(AGENT, "prompt", {"text": "Go"}))["runId"] for _ in range(3)]
        for call in (("prompt", {"text": "Go"}), ("steer", {"runId": runs[0], "text": "Left"}), ("compact",)):
            with pytest.raises(Refused, match=r"limit_exceeded.*max_queued is 2"):
                await wire.call(AGENT, *call)
        await wire.call(AGENT, "abort", runs[2])
        await wire.call(AGENT, "prompt", {"text": "Go"})


async def test_a_prompt_is_measured_in_bytes_with_its_images(serve, connect):
    async with serve([{"text": "Hi"}], max_prompt_bytes=100), connect(session="s") as wire:
        image = {"mimeType": "image/png", "data": "AAAA" * 25}
        for prompt in ({"text": "🌊" * 26}, {"text": "x", "images": [image]}):
            with pytest.raises(Refused, match=r"limit_exceeded.*max_prompt_bytes is 100"):
                await wire.call(AGENT, "prompt", prompt)
        await wire.call(AGENT, "prompt", {"text": "🌊" * 25})


async def test_tool_output_obeys_both_its_settings(folder):
    script = [calling("bash", command="seq 20000"), {"text": "Done"}]
    async with agent(folder, script, max_tool_output_bytes=2048, max_tool_file_bytes=5000) as session:
        await finish(session)
        (result,) = await entries(session, "tool_result")
    assert len(result["text"].encode()) <= 2048
    assert "limit of 5,000 bytes" in result["text"]
    kept = (folder / "data" / "sessions").glob("*/output/*")
    assert [path.stat().st_size for path in kept] == [5000]
