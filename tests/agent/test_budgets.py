import pytest

from tests.support.mock_model import CUT, STALL, MockModel, answer, call, words

from .helpers import agent, calling, entries, finish, until

COUNTS = calling("bash", command="echo x >> log; wc -l log")
FOR_EVER = {"repeat": True}


def lines(folder):
    return len((folder / "work/log").read_text().split())


async def test_the_budget_of_tool_calls_holds_within_one_answer(folder):
    async with agent(folder, [{"toolCalls": COUNTS["toolCalls"] * 5}], max_tool_calls=3) as session:
        result = await finish(session)
        results = await entries(session, "tool_result")
    assert (result.stop_reason, lines(folder)) == ("budget", 3)
    assert "max_tool_calls" in result.error
    assert [entry["text"].startswith("Not run") for entry in results] == [False] * 3 + [True] * 2


async def test_a_request_that_would_pass_the_token_budget_is_not_sent(folder):
    script = [COUNTS | FOR_EVER | {"usage": {"input": 3000, "output": 100}}]
    async with agent(folder, script, max_total_tokens=10_000) as session:
        result = await finish(session)
    assert (result.stop_reason, result.usage.input + result.usage.output) == ("budget", 9300)
    assert "max_total_tokens" in result.error


async def test_the_money_budget_stops_a_run(folder, monkeypatch):
    monkeypatch.setattr("jackline_server._agent.models.prices.cost", lambda provider, usage: 0.25)
    with MockModel(handler=lambda _: answer(calls=[call("bash", {"command": "echo x >> log; wc -l log"})])) as model:
        async with agent(folder, model, max_cost=0.5) as session:
            result = await finish(session)
    assert (result.stop_reason, result.usage.cost, len(model.requests)) == ("budget", 0.5, 2)


async def test_a_money_budget_that_cannot_be_kept_stops_the_run_and_says_why(folder):
    with MockModel(handler=lambda _: answer(calls=[call("read", {"path": "a"})])) as model:
        async with agent(folder, model, max_cost=100) as session:
            result = await finish(session)
    assert (result.stop_reason, result.usage.cost, len(model.requests)) == ("budget", None, 1)
    assert "unknown" in result.error


@pytest.mark.parametrize("endless", [[*words("on and"), STALL], answer(calls=[call("bash", {"command": "sleep 600"})])])
async def test_the_time_budget_cuts_a_stream_or_a_tool_short(folder, endless):
    with MockModel(endless, answer("Next.")) as model:
        async with agent(folder, model) as session:
            await session.configure(max_time=0.7)
            result = await finish(session)
            await session.configure(max_time=None)
            model.add(answer("Next."))
            assert (await finish(session)).stop_reason == "complete"
    assert result.stop_reason == "budget"
    assert "max_time" in result.error


async def test_failed_calls_in_a_row_use_up_the_error_budget(folder):
    missing = [calling("read", path=f"missing-{number}") for number in range(9)]
    async with agent(folder, [*missing[:2], COUNTS, *missing[2:]], max_tool_errors=3) as session:
        result = await finish(session)
        assert len(await entries(session, "tool_result")) == 6
    assert result.stop_reason == "budget"
    assert "max_tool_errors" in result.error


@pytest.mark.parametrize(("cycle", "turns"), [("a", 4), ("ab", 7)])
async def test_a_loop_is_warned_and_then_stopped(folder, cycle, turns):
    paths = iter(cycle * 10)
    with MockModel(handler=lambda _: answer(calls=[call("read", {"path": next(paths)})])) as model:
        async with agent(folder, model) as session:
            assert (await finish(session)).stop_reason == "loop"
    warned = ["three times" in request.messages[-1]["content"] for request in model.requests]
    assert warned == [False] * (turns - 1) + [True]


async def test_a_model_that_heeds_the_warning_goes_on(folder):
    script = [*[calling("read", path="a")] * 3, *[calling("read", path="b")] * 2, {"text": "Done"}]
    async with agent(folder, script) as session:
        assert (await finish(session)).stop_reason == "complete"
        assert [entry["kind"] for entry in await entries(session, "notice")] == ["loop"]


async def test_polling_that_makes_progress_is_no_loop(folder):
    async with agent(folder, [*[COUNTS] * 7, {"text": "Done"}]) as session:
        assert (await finish(session)).stop_reason == "complete"
        assert await entries(session, "notice") == []


async def test_empty_answers_get_one_nudge_and_do_not_spin(folder):
    with MockModel(answer(""), answer("Here."), handler=lambda _: answer(" ")) as model:
        async with agent(folder, model) as session:
            assert (await finish(session)).text == "Here."
            result = await finish(session)
    assert (result.stop_reason, len(model.requests), model.rejected) == ("error", 4, [])


async def test_an_answer_cut_off_at_the_limit_is_not_complete_and_runs_no_tool(folder):
    async with agent(folder, [COUNTS | {"text": "I will", "finish": "length"}]) as session:
        result = await finish(session)
    assert (result.stop_reason, result.text) == ("length", "I will")
    assert not (folder / "work/log").exists()


async def test_an_answer_cut_off_before_its_usage_is_not_taken_to_be_free(folder):
    with MockModel([*words("x" * 30_000), CUT], answer("Done")) as model:
        async with agent(folder, model, max_total_tokens=10_000) as session:
            result = await finish(session)
            state = await until(session, bool)
    assert (result.stop_reason, len(model.requests), state["failedUsage"]["cost"]) == ("budget", 1, None)
