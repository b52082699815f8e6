"""Tools that run in a client's process."""

import asyncio
import threading
from contextlib import suppress

import pytest
import trio

import jackline
import jackline.sync
from jackline import events
from jackline_server import Hooks
from tests.agent.helpers import calling, entries, finish, question, refusal, until
from tests.agent.test_tool_functions import SHIPPING, Order, assert_shipped_once, ship
from tests.support.network import make_token
from tests.support.servers import running_server

from .helpers import REFUNDING, SHORT_LEASE, Bank, die_in_mid_call, shop


async def results(session):
    return [(each["text"], each["effectUnknown"]) for each in await entries(session, "tool_result")]


async def test_a_call_is_approved_runs_in_the_client_and_its_result_reaches_the_model(folder):
    bank = Bank()
    bank.may_return.set()
    async with shop(folder, [bank.refund], approve="ask") as session:
        async with jackline.connect(session.server.url, tools=[bank.refund]):
            run = await session.prompt("My lamp is broken")
            asked = await question(session)
            assert (asked["tool"], bank.paid) == ("refund", [])
            await session.answer(asked["questionId"], "allow")
            seen = [event async for event in run.events()]
    told = [(type(event), event.tool) for event in seen if isinstance(event, events.ToolStarted | events.ToolFinished)]
    assert told == [(events.ToolStarted, "refund"), (events.ToolFinished, "refund")]
    assert [event.by for event in seen if isinstance(event, events.Answered)] == ["local"]
    assert (seen[-1].result.text, len(bank.paid)) == ("Refunded.", 1)


async def test_of_many_clients_one_gets_each_call(folder):
    banks = [Bank() for _ in range(4)]

    async def serve(bank, task_status):
        bank.may_return.set()
        async with jackline.connect(session.server.url, tools=[bank.refund]):
            task_status.started()
            await trio.sleep_forever()

    async with shop(folder, [banks[0].refund]) as session, trio.open_nursery() as nursery:
        for bank in banks:
            await nursery.start(serve, bank)
        others = [await session.client.create_session(tools=[banks[0].refund]) for _ in range(20)]
        for run in [await each.prompt("Go") for each in others]:
            assert (await run.wait()).text == "Refunded."
        nursery.cancel_scope.cancel()
    paid = [key for bank in banks for key in bank.paid]
    assert len(paid) == len(set(paid)) == 20


async def test_with_no_client_of_the_declaring_principal_the_run_visibly_waits(folder):
    bank, stranger = Bank(), Bank()
    bank.may_return.set()
    async with shop(folder, [bank.refund]) as session:
        token = await make_token(session.server.url, principal="other")
        async with jackline.connect(session.server.url, token=token, tools=[stranger.refund]) as other:
            run = await session.prompt("Go")
            state = await until(session, lambda state: state["status"] == "waiting")
            assert "waits for a client that serves refund" in state["entries"][-1]["text"]
            assert [each.session_id for each in await other.sessions(status="waiting")] == ["s"]
            claim = {"claimId": "c", "tools": ["refund"]}
            assert await (await other.session("s")).call("jackline.tool-calls", "claim", claim) is None
            async with jackline.connect(session.server.url, tools=[bank.refund]):
                assert (await run.wait()).text == "Refunded."
    assert (len(bank.paid), stranger.paid) == (1, [])


async def test_a_session_that_waits_for_a_client_is_found_after_a_restart(folder):
    bank = Bank()
    bank.may_return.set()
    async with shop(folder, [bank.refund]) as session:
        run = await session.prompt("Go")
        await until(session, lambda state: state["status"] == "waiting")
        await session.server.drain()
    async with running_server(folder, REFUNDING, approve="all") as server:
        async with jackline.connect(server.url, tools=[bank.refund]) as client:
            await bank.started.wait()
            assert (await (await client.session("s")).run(run.id).wait()).text == "Refunded."


@pytest.mark.parametrize("member", ["claim", "renew", "finish"])
async def test_a_lost_reply_loses_and_doubles_nothing(folder, member):
    bank = Bank()
    async with shop(folder, [bank.refund]) as session, jackline.connect(session.relay.url, tools=[bank.refund]):
        fault = session.relay.lose_reply(member)
        run = await session.prompt("Go")
        await bank.started.wait()
        if member == "renew":
            await fault.wait()
        bank.may_return.set()
        assert (await run.wait()).text == "Refunded."
        assert (await results(session), len(bank.paid)) == ([("refunded A1", False)], 1)


@pytest.mark.parametrize("ends", ["crash", "drain"])
async def test_the_function_goes_on_through_a_restart_and_is_delivered_once(folder, ends):
    bank = Bank()

    async def serve(task_status):
        async with running_server(folder, REFUNDING, approve="all") as server:
            task_status.started(server)
            await bank.started.wait()
            if ends == "drain":
                await server.drain()
        bank.may_return.set()
        async with running_server(folder, REFUNDING, approve="all"):
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        server = await nursery.start(serve)
        async with jackline.connect(server.url, tools=[bank.refund], on_unknown="resolve") as client:
            session = await client.create_session(tools=[bank.refund])
            assert (await finish(session)).text == "Refunded."
            assert (await results(session), len(bank.paid)) == ([("refunded A1", False)], 1)
        nursery.cancel_scope.cancel()


async def test_a_clients_call_is_still_shown_as_running_after_a_restart(folder):
    bank = Bank()
    async with shop(folder, [bank.refund]) as session:
        await session.prompt("Go")
        running = (await until(session, lambda state: state["status"] == "waiting"))["tools"]
    async with running_server(folder, REFUNDING, approve="all") as server, jackline.connect(server.url) as client:
        session = await client.session("s")
        async with await session.transcript() as transcript:
            assert transcript.value["tools"] == running and [each["tool"] for each in running] == ["refund"]
        bank.may_return.set()
        async with jackline.connect(server.url, tools=[bank.refund]):
            assert (await until(session, lambda state: state["status"] == "idle"))["tools"] == []


async def test_when_the_client_dies_the_effect_is_unknown_and_a_person_is_asked(folder):
    bank, next_one = Bank(), Bank()
    async with shop(folder, [bank.refund], **SHORT_LEASE) as session:
        run = await session.prompt("Go")
        await die_in_mid_call(session.server.url, bank)
        async with jackline.connect(session.server.url, tools=[next_one.refund]):
            asked = await question(session)
            assert (asked["kind"], next_one.keys) == ("verdict", [])
            next_one.may_return.set()
            await session.answer(asked["questionId"], "not_done")
            assert (await run.wait()).text == "Refunded."
    assert next_one.keys == bank.keys


@pytest.mark.parametrize(
    ("traits", "calls", "told"),
    [
        ({"repeatable": True}, 2, "refunded A1"),
        ({"risk": "read"}, 2, "refunded A1"),
        ({"verifies": True}, 1, "paid: True"),
        ({"verifies": True, "pays": False}, 2, "refunded A1"),
    ],
    ids=["repeatable", "reading", "verified as done", "verified as not done"],
)
async def test_when_the_client_dies_another_goes_on_if_that_is_safe(folder, traits, calls, told):
    bank = Bank(**traits)
    async with shop(folder, [bank.refund], **SHORT_LEASE) as session:
        run = await session.prompt("Go")
        await die_in_mid_call(session.server.url, bank)
        bank.pays = True
        bank.may_return.set()
        async with jackline.connect(session.server.url, tools=[bank.refund]):
            assert (await run.wait()).text == "Refunded."
        [(text, unknown)] = await results(session)
        assert (told in text, unknown, await entries(session, "question")) == (True, False, [])
    assert bank.keys == bank.keys[:1] * calls


async def test_a_late_result_settles_the_question(folder):
    bank = Bank()
    async with shop(folder, [bank.refund], **SHORT_LEASE) as session:
        async with jackline.connect(session.relay.url, tools=[bank.refund]):
            run = await session.prompt("Go")
            await bank.started.wait()
            session.relay.down()
            asked = await question(session)
            bank.may_return.set()
            session.relay.up()
            assert (await run.wait()).text == "Refunded."
        assert (await refusal(session.answer(asked["questionId"], "not_done"))).code == "question_closed"
        assert (await results(session), len(bank.paid)) == ([("refunded A1", False)], 1)


async def test_a_call_whose_late_result_is_being_stored_goes_to_no_other_client(folder):
    may_pass, storing, may_store = trio.Semaphore(1), trio.Event(), trio.Event()

    class Slow(Hooks):
        async def before_tool(self, use):
            await may_pass.acquire()

        async def after_tool(self, use, result):
            storing.set()
            await may_store.wait()
            return result

    async with shop(folder, [Bank().refund], hooks=Slow(), **SHORT_LEASE) as session:

        async def ask(member, claim_id, **more):
            return await session.call("jackline.tool-calls", member, {"claimId": claim_id, **more}, change=False)

        run = await session.prompt("Go")
        await session.client.call("jackline.tools", "next", {"tools": ["refund"]}, change=False)
        await ask("claim", "first", tools=["refund"])
        await session.answer((await question(session))["questionId"], "not_done")
        assert await ask("finish", "first", text="late") == "pending"
        may_pass.release()
        await storing.wait()
        assert await ask("claim", "second", tools=["refund"]) is None
        may_store.set()
        await run.wait()
        assert await results(session) == [("late", False)]


async def test_a_result_that_comes_after_a_verdict_is_not_recorded(folder):
    bank = Bank()
    async with shop(folder, [bank.refund], **SHORT_LEASE) as session:
        async with jackline.connect(session.relay.url, tools=[bank.refund]):
            run = await session.prompt("Go")
            await bank.started.wait()
            session.relay.down()
            await session.answer((await question(session))["questionId"], "done")
            await run.wait()
            bank.may_return.set()
            fault = session.relay.lose_reply("finish")
            session.relay.up()
            await fault.wait()
        [(text, _)] = await results(session)
        assert "says that it took effect" in text


@pytest.mark.parametrize("why", ["aborted", "client_tool_timeout"])
async def test_an_abort_or_a_timeout_reaches_the_function(folder, why):
    bank = Bank()
    limit = {} if why == "aborted" else {"client_tool_timeout": 0.2}
    async with shop(folder, [bank.refund], session=limit) as session:
        async with jackline.connect(session.server.url, tools=[bank.refund]):
            run = await session.prompt("Go")
            await bank.started.wait()
            if why == "aborted":
                await run.abort()
            await bank.cancelled.wait()
            assert (await run.wait()).stop_reason == ("aborted" if why == "aborted" else "complete")
        [(text, unknown)] = await results(session)
        assert why in text and unknown


async def test_a_function_that_returns_in_spite_of_an_abort_has_its_result_recorded(folder):
    started = trio.Event()

    @jackline.tool
    async def refund(order: str):
        """Refund an order."""
        started.set()
        with suppress(trio.Cancelled):
            await trio.sleep_forever()
        return "it was too late to stop"

    async with shop(folder, [refund]) as session, jackline.connect(session.server.url, tools=[refund]):
        run = await session.prompt("Go")
        await started.wait()
        await run.abort()
        await run.wait()
        assert await results(session) == [("it was too late to stop", False)]


async def test_aborting_a_run_that_waits_for_a_client_says_that_the_call_never_ran(folder):
    async with shop(folder, [Bank().refund]) as session:
        run = await session.prompt("Go")
        await until(session, lambda state: state["status"] == "waiting")
        await run.abort()
        assert (await run.wait()).stop_reason == "aborted"
        [(text, unknown)] = await results(session)
        assert text.startswith("Not run") and not unknown


async def test_a_client_runs_no_more_calls_at_once_than_its_bound(folder):
    bank = Bank()
    async with shop(folder, [bank.refund]) as session:
        async with jackline.connect(session.server.url, tools=[bank.refund], max_concurrent_tools=2) as client:
            runs = [await (await client.create_session(tools=[bank.refund])).prompt("Go") for _ in range(5)]
            async for waiting in client.watch_sessions(status="waiting"):
                if len(waiting) == 3:
                    break
            assert len(bank.keys) == 2
            bank.may_return.set()
            assert [(await run.wait()).text for run in runs] == ["Refunded."] * 5


async def test_hooks_and_budgets_apply(folder):
    bank, seen = Bank(), []
    bank.may_return.set()

    class Watching(Hooks):
        async def before_tool(self, use):
            seen.append(use.tool)

    script = [REFUNDING[0], calling("refund", order="B2"), {"text": "Never"}]
    options = {"hooks": Watching(), "session": {"max_tool_calls": 1}}
    async with shop(folder, [bank.refund], script, **options) as session:
        async with jackline.connect(session.server.url, tools=[bank.refund]):
            assert (await finish(session)).stop_reason == "budget"
    assert (seen, len(bank.paid)) == (["refund"], 1)


@jackline.tool
def faulty(how: str) -> object:
    """Goes wrong."""
    if how == "refuses":
        raise jackline.ToolError("no such order")
    if how == "unwritable":
        return ["\ud800"]
    return "x" * 9_000_000 if how == "huge" else {"a": 1}["b"]


@pytest.mark.parametrize(
    ("arguments", "told", "unknown"),
    [
        ({"how": "refuses"}, "no such order", False),
        ({"how": "crashes"}, "faulty failed with KeyError", True),
        ({"how": "huge"}, "its result has 9,000,000 bytes", False),
        ({"how": "unwritable"}, "faulty ran, but its result cannot be written as JSON", False),
        ({"how": ["a"]}, "bad arguments for faulty", False),
    ],
)
async def test_a_call_that_goes_wrong_tells_the_model_how(folder, arguments, told, unknown):
    async with shop(folder, [faulty], [calling("faulty", **arguments), {"text": "Sorry."}]) as session:
        async with jackline.connect(session.server.url, tools=[faulty]):
            assert (await finish(session)).text == "Sorry."
        [result] = await entries(session, "tool_result")
        assert (told in result["text"], result["isError"], result["effectUnknown"]) == (True, True, unknown)


def test_the_blocking_client_runs_tools_on_threads_and_they_may_use_it(jackline_serve):
    @jackline.tool(risk="read")
    def refund(order: str) -> dict:
        """Refund an order."""
        return {"sessions": len(client.sessions()), "main": threading.current_thread() is threading.main_thread()}

    with jackline.sync.connect(jackline_serve(REFUNDING).url, tools=[refund]) as client:
        run = client.session("s", create=True, tools=[refund]).prompt("Go")
        told = [event.text for event in run.events() if isinstance(event, events.ToolFinished)]
    assert told == ['{"sessions":1,"main":false}']


@jackline.tool
async def unruly(how: str, order: Order | None = None):
    """Goes wrong as only asyncio can."""

    async def fail():
        raise LookupError

    if how == "awaits a cancelled task":
        (task := asyncio.create_task(asyncio.sleep(60))).cancel()
        await task
    if how == "fails in a task group":
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(fail())
    return "fine"


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"how": "awaits a cancelled task"}, "something that it awaited was cancelled"),
        ({"how": "fails in a task group"}, "failed with ExceptionGroup"),
        ({"how": "", "order": {"id": "B2"}}, "bad arguments for unruly"),
        ({"how": ""}, "fine"),
    ],
)
def test_a_client_on_asyncio_serves_on_whatever_its_tool_does(jackline_serve, tmp_path, monkeypatch, arguments, told):
    url = jackline_serve([calling("unruly", **arguments), calling("unruly", how=""), {"text": "Done."}]).url
    (release := tmp_path / "release").mkdir()
    monkeypatch.chdir(release)
    with jackline.sync.connect(url, tools=[unruly]) as client:
        release.rmdir()  # as a deployment does
        run = client.create_session(tools=[unruly], approve="all").prompt("Go")
        run.wait(timeout=8)
        first, second = [event.text for event in run.events() if isinstance(event, events.ToolFinished)]
    assert told in first and second == "fine"


def test_an_async_tool_that_uses_the_blocking_client_is_told_what_to_do(jackline_serve):
    @jackline.tool(risk="read")
    async def refund(order: str):
        """Refund an order."""
        return client.unknown_requests + client.sessions()

    with jackline.sync.connect(jackline_serve(REFUNDING).url, tools=[refund]) as client:
        run = client.create_session(tools=[refund]).prompt("Go")
        [told] = [event.text for event in run.events() if isinstance(event, events.ToolFinished)]
    assert "make it a plain function" in told


async def test_parameters_may_be_pydantics(folder):
    async with shop(folder, [ship], SHIPPING) as session, jackline.connect(session.server.url, tools=[ship]):
        await finish(session)
        assert_shipped_once(*await entries(session, "tool_result"))


async def test_serving_one_session_raises_when_it_cannot_go_on(folder):
    async with shop(folder, [faulty]) as session:
        with pytest.raises(ValueError, match="at least one tool"):
            await session.serve([])
        token = await make_token(session.server.url, expiresIn=1)
        async with jackline.connect(session.server.url, token=token) as client:
            with pytest.raises(jackline.Unauthorized):
                await (await client.session("s")).serve([faulty])


async def test_a_client_on_another_node_serves_the_call(folder, postgres):
    bank, options = Bank(), {"database": postgres.new_database(), "approve": "all"}
    bank.may_return.set()
    (folder / "other").mkdir(0o700)
    async with (
        shop(folder, [bank.refund], **options) as session,
        running_server(folder / "other", REFUNDING, allow_workspace=[str(folder)], **options) as other,
        jackline.connect(other.url, tools=[bank.refund]),
    ):
        assert (await finish(session)).text == "Refunded."
    assert len(bank.paid) == 1


async def test_an_approval_that_nobody_gives_is_denied(folder):
    async with shop(folder, [Bank().refund], approve="ask", session={"question_timeout": 0.1}) as session:
        seen = [event async for event in (await session.prompt("Go")).events()]
        [answer] = [event for event in seen if isinstance(event, events.Answered)]
        assert (answer.decision, answer.by) == ("deny", "(server)")
        assert (await results(session))[0][0].startswith("The server denied this call: Nobody answered")
