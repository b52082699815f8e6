from contextvars import ContextVar

import pytest
import trio

from jackline_protocol._services import CONTROL, MANAGEMENT, PROBE
from jackline_server import Change, Service, read
from tests.support.servers import running_server
from tests.support.wire import Refused, refusal

from .services import NOTES


async def test_a_service_is_listed_checked_and_replicated(serve, connect):
    async with serve(), connect(session="s") as wire:
        assert {"serviceId": NOTES, "mode": "singleton"} in await wire.call(CONTROL, "catalogue")
        notes = await wire.subscribe(NOTES)
        await wire.call(NOTES, "add", {"text": "a"})
        assert notes() == ["a"]
        with pytest.raises(Refused, match="duplicate: that note exists"):
            await wire.call(NOTES, "add", {"text": "a"})
        with pytest.raises(Refused, match=r"service_invalid_value.*stars") as refused:
            await wire.call(NOTES, "add", {"text": "b", "stars": "hunter2"})
        assert "hunter2" not in refused.value.message


async def test_a_context_variable_does_not_outlive_its_call(folder, connect):
    variable = ContextVar("variable", default="unset")

    class Forgetful(Service):
        service_id = "test.forgetful"

        async def swap(self, value: str) -> str:
            before = variable.get()
            variable.set(value)
            return before

    async with running_server(folder, services=[Forgetful]), connect(session="s") as wire:
        assert [await wire.call("test.forgetful", "swap", word) for word in "abc"] == ["unset"] * 3


async def test_opening_folds_a_checkpoint_and_the_tail(serve, connect, monkeypatch):
    monkeypatch.setattr("jackline_server._hosting.session._CHECKPOINT_EVERY", 5)
    texts = list("abcdefghijkl")
    async with serve(), connect(session="s") as wire:
        for text in texts:
            await wire.call(NOTES, "add", {"text": text})
    async with serve(), connect(session="s") as wire:
        assert await wire.call(NOTES, "all") == texts
        assert await wire.call(NOTES, "folded") <= 5, "does every service with on_entries save a checkpoint?"
    monkeypatch.setattr("tests.server.services.Notes.load_checkpoint", lambda self, checkpoint: checkpoint["new"])
    async with serve(), connect(session="s") as wire:
        assert await wire.call(NOTES, "all") == texts


async def test_an_idle_session_is_unloaded_and_comes_back_with_what_was_stored(serve, connect):
    async with serve(idle_timeout=0.01), connect(session="s") as wire:
        await wire.call(PROBE, "increment")
        await wire.call(PROBE, "stream", 1, "not stored")
        await trio.sleep(0.05)
        state = await wire.subscribe()
        assert state()["text"] == "not stored"
        with trio.fail_after(30):
            while state()["text"]:
                await wire.call(MANAGEMENT, "detach")
                await trio.sleep(0.05)
                await wire.call(MANAGEMENT, "attach", "s")
                state = await wire.subscribe()
        assert state()["counter"] == 1


async def test_a_sessions_task_outlives_its_client_and_ends_with_the_session(serve, connect, gate):
    ended = trio.Event()

    class Worker(Service):
        service_id = "test.worker"

        def __init__(self, session):
            self._session = session

        def begin(self) -> None:
            self._session.spawn(self._work)

        async def _work(self):
            await gate.wait()
            async with self._session.change() as change:
                change.append({"type": "probe.increment", "counter": 7})
            try:
                await trio.sleep_forever()
            finally:
                ended.set()

    async with serve(services=[Worker], idle_timeout=0.001):
        async with connect(session="s") as wire:
            await wire.call("test.worker", "begin")
        gate.opened.set()
        async with connect(session="s") as wire:
            state = await wire.subscribe()
            await wire.until(lambda: state()["counter"] == 7)
            await wire.call(MANAGEMENT, "remove", "s")
            await ended.wait()


async def test_a_service_that_cannot_open_hurts_only_its_session(serve, connect):
    class Picky(Service):
        service_id = "test.picky"

        def __init__(self, session):
            assert session.id != "bad"

    async with serve(services=[Picky]), connect(session="good") as wire:
        await wire.call(MANAGEMENT, "create", {"id": "bad"})
        assert await refusal(wire.call(MANAGEMENT, "attach", "bad")) == "internal_error"
        assert await wire.call(PROBE, "increment") == 1


async def test_a_result_that_the_wire_cannot_hold_is_an_error_of_that_call(serve, connect):
    class Odd(Service):
        service_id = "test.odd"

        @read
        def get(self, index: int):
            return [float("nan"), "\ud800", object(), {1: 2}, "x" * 16 * 1024 * 1024, "fine"][index]

    async with serve(services=[Odd]), connect(session="s") as wire:
        for index in range(5):
            assert await refusal(wire.call("test.odd", "get", index)) == "internal_error"
        assert await wire.call("test.odd", "get", 5) == "fine"


class Nameless(Service):
    pass


class Variadic(Service):
    service_id = "test.variadic"

    def go(self, *args): ...


class Undeclared(Service):
    service_id = "test.undeclared"

    def go(self, change: Change): ...


@pytest.mark.parametrize(
    ("service", "words"), [(Nameless, "service_id"), (Variadic, "positional"), (Undeclared, "@transactional")]
)
async def test_a_badly_declared_service_stops_the_start(serve, service, words):
    with pytest.RaisesGroup(pytest.RaisesExc(TypeError, match=words), flatten_subgroups=True, allow_unwrapped=True):
        async with serve(services=[service]):
            pass
