"""The client under asyncio, and in blocking code."""

import asyncio
import signal
import threading

import anyio
import pytest
from anyio.from_thread import start_blocking_portal

import jackline
import jackline.sync
from jackline import events
from jackline_testing import Relay
from tests.client.helpers import PROBE, shown_text, status
from tests.support.servers import running_server

TEXT = " ".join(map(str, range(60)))


@pytest.fixture
def relay(folder):
    """A server and its relay on a thread. `relay.run(function)` calls into that thread."""
    with (
        start_blocking_portal("trio") as portal,
        portal.wrap_async_context_manager(running_server(folder, [{"text": TEXT, "delay": 0.002}], probe=True)) as s,
        portal.wrap_async_context_manager(Relay(s.url)) as relay,
    ):
        relay.run = portal.call
        yield relay


def test_asyncio_resolves_a_lost_prompt_and_streams_across_a_cut(relay, folder):
    async def main():
        async with jackline.connect(relay.url, on_unknown="resolve", outbox=folder / "outbox") as client:
            session = await client.create_session()
            relay.run(relay.lose_reply, "prompt")
            seen = []
            async for event in (await session.prompt("Go")).events():
                seen.append(event)
                if len(seen) == 1:
                    relay.run(relay.cut)
            assert await asyncio.gather(*(session.call(PROBE, "increment") for _ in range(20))) == list(range(1, 21))
            return seen

    assert shown_text(asyncio.run(main())) == TEXT and len(relay.seen("prompt")) == 1


def test_asyncios_own_cancellation_and_the_users_errors(relay):
    async def main():
        async with jackline.connect(relay.url) as client:
            session = await client.create_session()
            await status(session, "connected")
            relay.run(relay.blackhole)
            task = asyncio.create_task(session.call(PROBE, "increment"))
            await anyio.wait_all_tasks_blocked()
            task.cancel()
            await asyncio.wait([task])
            assert [request.member for request in client.unknown_requests] == ["increment"]
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        asyncio.run(main())


def test_blocking_code_resolves_streams_and_watches(relay):
    with jackline.sync.connect(relay.url) as client, client.create_session("a") as session:
        relay.run(relay.lose_reply, "prompt")
        with pytest.raises(jackline.OutcomeUnknown) as caught:
            session.prompt("Go")
        assert client.unknown_requests == [caught.value.request]
        run = session.run(caught.value.resolve().result["runId"])
        seen = list(run.events())
        assert shown_text(seen) == TEXT and seen[-1] == events.Finished(run.wait())
        with session.fork().transcript() as transcript:
            assert next(iter(transcript))["status"] == "idle" and not transcript.stale
    assert client.connection.value.status == "closed" and client.unknown_requests == []
    with pytest.raises(jackline.Closed):
        client.sessions()


def test_blocking_errors_are_not_wrapped_and_the_thread_ends(relay, folder):
    with pytest.raises(jackline.ConnectError), jackline.sync.connect(folder / "none"):
        pass
    with pytest.raises(KeyError), jackline.sync.connect(relay.url) as client:
        with pytest.raises(jackline.ServerError, match="session_not_found"):
            client.session("none")
        run = client.create_session().prompt("Go")
        relay.run(relay.down)
        with pytest.raises(TimeoutError):
            run.wait(timeout=0.01)
        raise KeyError
    assert "jackline" not in [thread.name for thread in threading.enumerate()]


def test_ctrl_c_cancels_the_blocking_call(relay):
    def interrupt_once_sent():
        while not relay.seen("sleep"):
            threading.Event().wait(0.005)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), jackline.sync.connect(relay.url) as client:
            session = client.create_session()
            threading.Thread(target=interrupt_once_sent, daemon=True).start()
            session.call(PROBE, "sleep", 600_000)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert "unknown" in [record.kind for record in client.evidence]


@pytest.mark.parametrize("name", ["Client", "Session", "Run", "Subscription", "Watch"])
def test_the_blocking_classes_have_every_member(name):
    def public(module):
        return {member.replace("aclose", "close") for member in dir(getattr(module, name)) if member[0] != "_"}

    assert public(jackline.sync) == public(jackline)
