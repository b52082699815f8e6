from dataclasses import dataclass
from typing import Literal

import msgspec
import pydantic
import pytest
from typing_extensions import TypedDict

from tests.agent.helpers import agent, calling, entries, finish, question, refusal

GOOD = {"topic": "lamp", "cents": 5}


@dataclass
class Plain:
    topic: Literal["lamp", "desk"]
    cents: int


class Typed(TypedDict):
    topic: str
    cents: int


class Fast(msgspec.Struct):
    topic: str
    cents: int


class Checked(pydantic.BaseModel):
    topic: str
    cents: int = pydantic.Field(gt=0)


SCHEMA = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}


@pytest.mark.parametrize(
    ("output", "wanted"),
    [(Plain, Plain(**GOOD)), (Typed, GOOD), (Fast, Fast(**GOOD)), (Checked, Checked(**GOOD)), (SCHEMA, GOOD)],
)
async def test_an_invalid_result_is_sent_back_and_a_valid_one_has_its_type(folder, output, wanted):
    script = [calling("final_answer", topic="lamp", cents="five"), calling("final_answer", **GOOD)]
    async with agent(folder, script) as session:
        run = await session.prompt("Go", output=output)
        result = await run.wait()
        assert (result.stop_reason, result.output) == ("complete", wanted)
        assert "$.cents" in (await entries(session, "tool_result"))[0]["text"]
        assert (await session.run(run.id).wait()).output == GOOD
        assert [event async for event in run.events()][-1].result.output == wanted


async def test_a_result_need_not_be_an_object(folder):
    async with agent(folder, [calling("final_answer", value=[GOOD])]) as session:
        assert (await (await session.prompt("Go", output=list[Plain])).wait()).output == [Plain(**GOOD)]


@pytest.mark.parametrize("turn", [calling("final_answer", cents=None), {"text": "I would rather talk."}])
async def test_a_model_that_never_gives_one_ends_the_run_as_an_error(folder, turn):
    async with agent(folder, [turn | {"repeat": True}]) as session:
        result = await (await session.prompt("Go", output=Plain)).wait()
        assert (result.stop_reason, result.output, "final_answer" in result.error) == ("error", None, True)
        assert len(await entries(session, "assistant")) == 4


async def test_the_type_outlives_a_crash_and_holds_for_one_run_only(folder):
    script = [calling("ask_human", question="Which?"), *[calling("final_answer", **GOOD)] * 2, {"text": "Plain"}]
    async with agent(folder, script) as session:
        run = await session.prompt("Go", output=Plain)
        await question(session)
    async with agent(folder, script) as session:
        await session.answer((await question(session))["questionId"], "reply", "The lamp")
        assert (await session.run(run.id, output=Plain).wait()).output == Plain(**GOOD)
        later = await finish(session)
        assert (later.text, later.output) == ("Plain", None)


async def test_a_pattern_that_never_ends_does_not_hold_up_an_abort(folder):
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "^(a+)+$"}}}
    async with agent(folder, [calling("final_answer", a="a" * 60 + "b") | {"repeat": True}]) as session:
        run = await session.prompt("Go", output=schema)
        while not await entries(session, "assistant"):
            pass
        await run.abort()
        assert (await run.wait()).stop_reason == "aborted"
        assert "took too long" not in str(await entries(session, "tool_result"))


async def test_a_bad_type_or_schema_is_refused_at_the_prompt(folder):
    async with agent(folder) as session:
        with pytest.raises(TypeError, match="output must be"):
            await session.prompt("Go", output=type("Odd", (), {}))
        assert "cannot be used" in str(await refusal(session.prompt("Go", output={"type": "nonsense"})))
        assert await entries(session, "run_start") == []
