"""Each limit is refused by name, and holds across restarts, nodes and races."""

import time
from contextlib import AsyncExitStack

import pytest
import trio

import jackline
from jackline_journal.entries import Usage
from tests.agent.helpers import calling, entries, finish, question, refusal, until
from tests.support.network import make_token

WAITING = [calling("ask_human", question="Which?") | {"repeat": True}]


async def refused_by(limit, call):
    error = await refusal(call)
    return error.code == "limit_exceeded" and limit in str(error)


@pytest.fixture
def a_cent_a_call(monkeypatch):
    """The scripted model is free, so its calls are given a price."""

    async def cost(provider, usage):
        return 0.01

    monkeypatch.setattr("jackline_server._agent.loop.allowance._cost", cost)


async def test_sessions(club, store):
    async with club(member_max_sessions=2, **store) as server:
        await (await server.ann.create_session("a", key="k")).fork()
    async with club(member_max_sessions=2, **store) as server:
        ann = server.ann
        importing = ann.call("jackline.sessions", "import", {"entries": []})
        for call in (ann.create_session(), (await ann.session("a")).fork(), importing):
            assert await refused_by("member_max_sessions", call)
        assert (await ann.create_session("a", key="k")).id == "a"
        await server.bob.create_session()
        await ann.remove_session("a")
        await ann.create_session()


async def test_runs(club, store):
    options = {"member_max_runs": 2, "lease": 1, **store}
    async with club(WAITING, **options) as server:
        a, b = await server.ann.create_session("a"), await server.ann.create_session("b")
        first, queued = await a.prompt("One"), await a.prompt("Two")
        await question(a)
    async with club(WAITING, **options) as server:
        a, b = await server.ann.session("a"), await server.ann.session("b")
        assert await refused_by("member_max_runs", b.prompt("Three"))
        await a.run(first.id).steer("Steering is no run")
        await (await server.bob.create_session()).prompt("Bob has his own")
        await a.run(queued.id).abort()
        await b.prompt("Three")
        assert await refused_by("member_max_runs", b.compact())
        await server.ann.remove_session("a")
        await b.prompt("Four")


async def test_racing_requests_on_two_nodes_do_not_pass_a_limit_together(club, postgres):
    options = {"database": postgres.new_database(), "member_max_sessions": 8, "member_max_runs": 3}

    async def granted(calls):
        async def attempt(call):
            try:
                results.append(await call())
            except jackline.ServerError as error:
                assert error.code == "limit_exceeded"

        results = []
        async with trio.open_nursery() as nursery:
            for call in calls:
                nursery.start_soon(attempt, call)
        return results

    async with club(WAITING, "one", **options) as one, club(WAITING, "two", **options) as two, AsyncExitStack() as held:
        token = await make_token(one.url, "member", principal="ann")
        clients = [await held.enter_async_context(jackline.connect(node.url, token=token)) for node in (one, two) * 3]
        sessions = await granted(client.create_session for client in clients * 3)
        runs = await granted(lambda session=session: session.prompt("Go") for session in sessions)
        assert (len(sessions), len(runs)) == (8, 3)


async def test_stored_bytes(club, store):
    script = [calling("ask_human", question="x" * 30_000), {"text": "Never"}]
    async with club(script, member_max_bytes=50_000, **store) as server:
        ann = server.ann
        session = await ann.create_session("a")
        assert await refused_by("member_max_bytes", session.prompt("x" * 50_000))
        run = await session.prompt("Go")
        asked = await question(session)
        for call in (session.configure(max_turns=3), session.fork(), ann.create_session()):
            assert await refused_by("member_max_bytes", call)
        await session.answer(asked["questionId"], "reply", "A full account can still answer")
        result = await run.wait()
        assert (result.stop_reason, "member_max_bytes" in result.error) == ("budget", True)
        await ann.remove_session("a")

        def part(number, **more):
            entry = {"type": "note", "id": number, "time": 0, "text": "x" * 30_000}
            return ann.call("jackline.sessions", "import", {"entries": [entry], "more": True, **more})

        assert await refused_by("member_max_bytes", part(2, **await part(1)))
        await ann.create_session()


async def test_cost_a_day(club, store, a_cent_a_call, monkeypatch):
    script, options = [calling("list"), {"text": "Done"}] * 2, {"member_max_daily_cost": 0.03, "lease": 1, **store}
    async with club(script, **options) as server:
        session = await server.ann.create_session("a")
        assert (await finish(session)).stop_reason == "complete"
        result = await finish(session)
        assert (result.stop_reason, "member_max_daily_cost" in result.error) == ("budget", True)
        assert len(await entries(session, "assistant")) == 3
        await server.ann.remove_session("a")
    async with club(script, **options) as server:
        session = await server.ann.create_session()
        assert await refused_by("member_max_daily_cost", session.prompt("Go"))
        assert (await finish(await server.bob.create_session())).stop_reason == "complete"
        monkeypatch.setattr("jackline_server._hosting.accounts.now_ms", lambda: int(time.time() + 86_400) * 1000)
        assert (await finish(session)).stop_reason == "complete"


async def test_an_aborted_answer_is_not_free(club, a_cent_a_call):
    async with club([{"text": "word " * 1000, "delay": 0.01}], member_max_daily_cost=0.01) as server:
        run = await (session := await server.ann.create_session()).prompt("Go")
        await until(session, lambda state: state["partial"] and state["partial"]["text"])
        await run.abort()
        await run.wait()
        assert await refused_by("member_max_daily_cost", session.prompt("Again"))


async def test_a_model_with_no_known_price_is_not_called_under_a_limit_on_cost(club):
    async with club(None, model="openai:own", base_url="http://127.0.0.1:1", member_max_daily_cost=1) as server:
        result = await finish(session := await server.ann.create_session())
        assert "costs is unknown" in result.error and await entries(session, "failed_attempt") == []


async def test_a_guest_of_an_operators_session_has_the_limits_of_a_member(club, a_cent_a_call):
    async with club(member_max_daily_cost=0.01) as server:
        await finish(await server.operator.create_session("customer"))
        guest = await (await server.join(sessionId="customer")).session("customer")
        assert (await finish(guest)).stop_reason == "complete"
        assert await refused_by("member_max_daily_cost", guest.prompt("Again"))


@pytest.fixture
def a_dollar_a_token(monkeypatch):
    """Prices the scripted model at a cent for a call's input, and a dollar for each token of output."""

    async def cost(provider, usage):
        return 0.01 + usage.output if usage.cost is None else usage.cost

    monkeypatch.setattr("jackline_server._agent.loop.allowance._cost", cost)


@pytest.mark.parametrize("way", ["abort", "abort while it thinks", "abort after an early count", "remove"])
async def test_the_output_of_an_answer_that_is_cut_short_is_charged(club, a_dollar_a_token, monkeypatch, way):
    async def stream(self, body, reply):
        reply.usage = Usage(input=10, output=1) if "count" in way else None  # as Anthropic's first event has it
        (reply.on_thinking if "thinks" in way else reply.on_text)("word " * 100)
        await trio.sleep_forever()

    monkeypatch.setattr("jackline_server._agent.models.script.ScriptProvider.stream", stream)
    async with club(member_max_daily_cost=50) as server:
        run = await (session := await server.ann.create_session()).prompt("Go")
        await until(session, lambda state: state["partial"])
        if way == "remove":
            await server.ann.remove_session(session.id)
        else:
            await run.abort()
            await run.wait()
        another = await server.ann.create_session()
        assert await refused_by("member_max_daily_cost", another.prompt("Again"))


@pytest.mark.parametrize(("failure", "ends_as"), [("stall", "budget"), ("fatal", "error")])
async def test_a_call_that_is_given_up_on_is_charged_and_a_refused_one_is_not(club, a_dollar_a_token, failure, ends_as):
    async with club([{"failures": [{"kind": failure}]}], member_max_daily_cost=0.015) as server:
        patience = 0.001 if failure == "stall" else 60
        for _ in range(2):
            result = await finish(await server.ann.create_session(stall_timeout=patience, max_retries=0))
        assert result.stop_reason == ends_as
