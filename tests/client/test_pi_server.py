"""Against Pi's own server, which has no receipts."""

import subprocess

import pytest

import jackline
from jackline_testing import Relay
from tests.client.helpers import PROBE, counter, eventually, until


@pytest.fixture
async def pi_url(peer, folder):
    path = folder / "pi.sock"
    with subprocess.Popen(["node", "server.mjs", path], cwd=peer) as process:
        try:
            await eventually(path.exists)
            yield f"unix://{path}"
        finally:
            process.kill()


async def test_sessions_calls_and_state(pi_url):
    async with jackline.connect(pi_url) as client:
        session = await client.create_session("a")
        assert [info.session_id for info in await client.sessions()] == ["a"]
        probe = await session.subscribe(PROBE)
        assert await session.call(PROBE, "increment") == 1
        await session.call(PROBE, "stream", 200, "é🙂")
        await until(probe, lambda value: value == {"counter": 1, "text": "é🙂" * 200})
        with pytest.raises(jackline.ServerError, match="internal_error"):
            await session.call(PROBE, "fail", "x", change=False)
        with pytest.raises(jackline.OutcomeUnknown, match="internal_error"):
            await session.call(PROBE, "fail", "x")
        await client.remove_session("a")
        with pytest.raises(jackline.SessionRemoved):
            await until(probe, lambda _: False)


@pytest.mark.parametrize("on_unknown", ["raise", "resolve"])
async def test_a_lost_reply_stays_unknown(pi_url, on_unknown):
    async with Relay(pi_url) as relay, jackline.connect(relay.url, on_unknown=on_unknown) as client:
        session = await client.create_session()
        relay.lose_reply("increment")
        with pytest.raises(jackline.OutcomeUnknown) as caught:
            await session.call(PROBE, "increment")
        assert (await caught.value.resolve()).status == "unknown"
        with pytest.raises(jackline.OutcomeUnknown):
            await client.finish(caught.value.request)
        assert client.unknown_requests == [caught.value.request]
        assert await counter(session) == 1 and len(relay.seen("increment")) == 1
