import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

import jackline
from jackline_server import Hooks, Server, Settings, StartError, ToolError
from jackline_testing._servers import running
from tests.support.mock_model import MockModel, answer
from tests.support.servers import ServerProcess

from .helpers import entries, question_of, state_when


@asynccontextmanager
async def session_with(folder, engine, hooks=None, **options):
    settings = Settings(listen=[str(folder / "s.sock")], data=str(folder / "data"), workspace=str(folder), **options)
    server = Server(settings, engine=engine, hooks=hooks)
    async with running(server), jackline.connect(server.urls[0]) as client:
        yield await client.create_session("s")


async def test_the_example_keeps_an_approval_open_across_a_kill(folder):
    server = ServerProcess(folder)
    server.command = [sys.executable, str(Path(__file__).parents[2] / "examples/own_engine.py"), str(folder)]
    with server:
        async with jackline.connect(server.url) as client:
            session = await client.create_session("s")
            first, second = await session.prompt("milk"), await session.prompt("eggs")
            question = await question_of(session)
            server.kill()
            await trio.to_thread.run_sync(server.start)
            await session.answer(question["questionId"], "allow_session")
            assert [(await run.wait()).text for run in (first, second)] == ["Filed message 1.", "Filed message 2."]
            assert (server.work / "notes.txt").read_text() == "milk\neggs\n"


async def test_text_streams_steering_follows_the_turn_and_an_abort_keeps_the_text(folder):
    steered = trio.Event()

    async def engine(turn):
        turn.say(f"heard {turn.text}")
        await (steered.wait() if turn.text == "one" else trio.sleep_forever())

    async with session_with(folder, engine) as session:
        run = await session.prompt("one")
        await run.steer("two")
        steered.set()
        await state_when(session, lambda state: state["partial"] and state["partial"]["text"] == "heard two")
        await run.abort()
        assert (await run.wait()).stop_reason == "aborted"
        assert [entry["text"] for entry in await entries(session, "assistant")] == ["heard one", "heard two"]


async def test_calls_at_once_are_asked_about_in_turn_and_each_gets_its_result(folder):
    async def engine(turn):
        async def use(name):
            if await turn.approve(name, name, {}):
                await turn.end_call(name, f"ran {name}")

        async with trio.open_nursery() as nursery:
            for name in "abc":
                nursery.start_soon(use, name)

    async with session_with(folder, engine) as session:
        run = await session.prompt("go")
        for _ in "abc":
            await session.answer((await question_of(session))["questionId"], "allow")
        assert (await run.wait()).stop_reason == "complete"
        assert sorted(entry["text"] for entry in await entries(session, "tool_result")) == ["ran a", "ran b", "ran c"]


async def test_overlapping_calls_reach_a_later_model_in_the_form_that_providers_take(folder):
    async def engine(turn):
        await turn.start_call("a", "Read `a.txt`", {})
        await turn.start_call("b", "b", {})
        await turn.end_call("a", "ran a")
        await turn.start_call("c", "c", {})
        await turn.end_call("c", "ran c")
        await turn.end_call("b", "ran b")

    async with session_with(folder, engine) as session:
        await (await session.prompt("go")).wait()
    sent = []
    with MockModel(handler=lambda request: sent.extend(request.messages) or answer("ok")) as model:
        places = {"listen": [str(folder / "s.sock")], "data": str(folder / "data"), "workspace": str(folder)}
        server = Server(Settings(**places, model="openai:mock", base_url=model.url))
        async with running(server), jackline.connect(server.urls[0]) as client:
            assert (await (await (await client.session("s")).prompt("more")).wait()).text == "ok"
    calls = [each for each in sent if each["role"] in ("assistant", "tool")]
    said = [each["tool_calls"][0]["function"]["name"] if "tool_calls" in each else each["content"] for each in calls]
    assert said == ["Read__a_txt_", "ran a", "b", "ran b", "c", "ran c"]


async def test_arguments_that_the_journal_cannot_hold_are_kept_as_text(folder):
    async def engine(turn):
        await turn.start_call("a", "tool", {"ids": [2**63, 7], "cut": "\ud83d"})
        await turn.end_call("a", "ran")

    async with session_with(folder, engine) as session:
        assert (await (await session.prompt("go")).wait()).stop_reason == "complete"
        [start] = await entries(session, "tool_start")
        assert start["arguments"] == {"ids": [str(2**63), 7], "cut": "\ufffd"}


async def test_the_hook_the_policy_and_the_budget_bind_an_engine(folder):
    class Rules(Hooks):
        async def before_tool(self, use):
            if use.arguments["n"] == 0:
                raise ToolError("not that")

    async def engine(turn):
        for n in range(3):
            assert not await turn.approve("same id", "write", {"n": n})

    async with session_with(folder, engine, Rules(), approve="none", max_tool_calls=2) as session:
        assert (await (await session.prompt("go")).wait()).stop_reason == "budget"
        blocked, denied = await entries(session, "tool_result")
        assert "not that" in blocked["text"] and "may only read" in denied["text"]


async def test_a_fault_in_an_engine_ends_only_its_run(folder):
    async def engine(turn):
        turn.say(str(1 // int(turn.text)))

    async with session_with(folder, engine) as session:
        assert (await (await session.prompt("0")).wait()).stop_reason == "error"
        assert (await (await session.prompt("1")).wait()).text == "1"


async def test_a_stopping_server_cuts_a_turn_short_and_the_next_goes_on(folder):
    speaking = trio.Event()

    async def engine(turn):
        turn.say(turn.interrupted or "half")
        if not turn.interrupted:
            speaking.set()
            await trio.sleep_forever()

    server = Server(Settings(listen=[str(folder / "s.sock")], data=str(folder / "data")), engine=engine)
    async with running(server) as ended:
        async with jackline.connect(server.urls[0]) as client:
            run = await (await client.create_session("old", workspace=str(folder))).prompt("go")
        await speaking.wait()
        server.stop()
        await ended.wait()
    server = Server(Settings(listen=[str(folder / "s.sock")], data=str(folder / "data")), engine=engine)
    async with running(server), jackline.connect(server.urls[0]) as client:
        session = await client.session("old")
        assert (await session.run(run.id).wait()).text == "The server stopped during this turn."
        assert [entry["text"] for entry in await entries(session, "failed_attempt")] == ["half"]


async def test_max_time_ends_an_engine_but_leaves_out_the_wait_for_a_person(folder):
    async def engine(turn):
        await turn.approve("1", "write", {})
        await trio.sleep_forever()

    async with session_with(folder, engine) as session:
        run = await session.prompt("go")
        question = await question_of(session)
        await session.configure(max_time=0.001)
        assert (await run.status()).status == "waiting"
        await session.answer(question["questionId"], "allow")
        assert (await run.wait()).stop_reason == "budget"


def test_hooks_that_an_engine_would_bypass_are_refused():
    class Redact(Hooks):
        async def after_tool(self, use, result):
            return result

    with pytest.raises(StartError, match="after_tool"):
        Server(Settings(), engine=trio.sleep, hooks=Redact())
