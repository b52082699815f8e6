"""Users' own tools."""

import functools
import re
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pydantic
import pytest
import trio
from msgspec import Meta

from jackline_server import Server, Settings, StartError, ToolContext, ToolError, Verification, tool
from tests.support.mock_model import MockModel, answer, call

from .helpers import agent, calling, entries, finish, question
from .test_tool_calls import DONE, results, together


async def test_a_function_gives_its_schema_and_runs_on_a_thread(folder):
    @tool
    def add(context: ToolContext, a: Annotated[int, Meta(description="First.")], rest: list[int] = [1]):  # noqa: B006
        """Add numbers."""
        assert type(context) is ToolContext and threading.current_thread() is not threading.main_thread()
        return {"sum": a + sum(rest), "session": context.session_id}

    with MockModel(
        answer(calls=[call("add", {"a": 2})]), answer(calls=[call("add", {"a": "two"})]), answer("Done")
    ) as model:
        async with agent(folder, model, tools=[add]) as session:
            good, bad = await results(session)
    assert good["text"] == '{"sum":3,"session":"s"}' and "bad arguments for add" in bad["text"]
    [spec] = (each["function"] for each in model.requests[0].json["tools"] if each["function"]["name"] == "add")
    assert (spec["description"], spec["parameters"]["required"]) == ("Add numbers.", ["a"])
    assert list(spec["parameters"]["properties"]) == ["a", "rest"]
    assert spec["parameters"]["properties"]["a"] == {"type": "integer", "description": "First."}


class Address(pydantic.BaseModel):
    street: str

    @pydantic.field_validator("street")
    @classmethod
    def is_known(cls, street):
        return {"high": "High Street"}[street]


@tool
def ship(
    to: "list[Address]",
    context: ToolContext,
    schema: Annotated[int, pydantic.Field(gt=0)] = 1,
    days: int = pydantic.Field(3),
) -> "OnlyForTheTypeChecker":  # noqa: F821
    """Ship it."""
    return f"{to[0].street}, {schema}, {days}"


SHIPPING = [
    calling("ship", to=[{"street": "high"}]),
    calling("ship", to=[{"street": "high"}], schema=0),
    calling("ship", to=[{"street": "low"}]),
    DONE,
]


def assert_shipped_once(good, out_of_range, refused):
    assert good["text"] == "High Street, 1, 3"
    for each, why in (out_of_range, "minimum of 0"), (refused, "low"):
        assert "bad arguments for ship" in each["text"] and why in each["text"] and not each["effectUnknown"]


async def test_parameters_may_be_pydantics(folder):
    async with agent(folder, SHIPPING, tools=[ship]) as session:
        assert_shipped_once(*await results(session))


@dataclass
class Order:
    id: str

    def __post_init__(self):
        self.cents = {"A1": 4900}[self.id]


async def test_a_type_that_fails_on_an_argument_tells_the_model(folder):
    @tool
    def look_up(order: Order):
        """Look it up."""

    async with agent(folder, [calling("look_up", order={"id": "B2"}), DONE], tools=[look_up]) as session:
        [result] = await results(session)
    assert "bad arguments for look_up: 'B2'" in result["text"]


def test_a_function_that_cannot_be_a_tool_is_refused_with_the_reason():
    def bare(a: int): ...
    def untyped(a):
        """."""

    def odd(a: threading.Event):
        """."""

    def starred(*a: int):
        """."""

    def good():
        """."""

    for function, reason in [(bare, "docstring"), (untyped, "needs a type"), (odd, "JSON"), (starred, "by name")]:
        with pytest.raises(TypeError, match=reason):
            tool(function)

    def method(self):
        """."""

    def unimported(a: "Receipt"):  # noqa: F821
        """."""

    for function, reason in [(method, "an instance"), (unimported, "type Receipt"), (functools.partial(good), "wrap")]:
        with pytest.raises(TypeError, match=reason):
            tool(function)
    with pytest.raises(TypeError, match="takes a, which the tool does not"):
        tool(verify=bare)(good)
    with pytest.raises(ValueError, match="read, write or execute"):
        tool(risk="safe")(good)
    with pytest.raises(StartError, match="put @tool"):
        Server(Settings(), tools=[good])


async def test_a_tool_that_exits_has_an_unknown_effect_and_the_server_lives(folder):
    @tool
    def leave():
        """Exits."""
        sys.exit(3)

    async with agent(folder, [calling("leave"), DONE], tools=[leave]) as session:
        [result] = await results(session)
    assert result["effectUnknown"] and "exit(3)" in result["text"]


async def test_a_verification_is_recorded_and_told_when_it_disagrees(folder):
    def check(found: bool | None):
        return Verification(source="ledger", answer="rows", confirmed={True: True, False: False}[found])

    @tool(verify=check)
    async def pay(how: str, found: bool | None):
        """Pays."""
        if how != "ok":
            raise {"refused": ToolError, "broke": OSError}[how]("no")
        return "paid"

    cases = [("ok", True), ("ok", False), ("ok", None), ("refused", False), ("refused", True), ("broke", True)]
    script = [together(*(calling("pay", how=how, found=found) for how, found in cases)), DONE]
    async with agent(folder, script, tools=[pay]) as session:
        seen = await results(session)
    took = "\n[A check shows that it took effect. Source: ledger. Answer: rows]"
    assert [(each["text"], each["isError"]) for each in seen[:2] + seen[3:]] == [
        ("paid", False),
        ("paid" + took.replace("took", "did not take"), True),
        ("no", True),
        ("no" + took, False),
        ("pay failed with OSError: no" + took, False),
    ]
    assert "cannot tell" in seen[2]["text"] and "KeyError" in seen[2]["text"]
    assert seen[0]["verification"] == {"source": "ledger", "answer": "rows", "confirmed": True}
    assert not any(each["effectUnknown"] for each in seen)


@pytest.mark.parametrize(
    ("found", "repeatable", "runs"), [(True, False, 1), (False, False, 2), (None, True, 2), (None, False, 1)]
)
async def test_after_a_crash_a_verification_settles_the_effect(folder, found, repeatable, runs):
    keys, started = [], trio.Event()

    @tool(repeatable=repeatable, verify=lambda: Verification(source="ledger", answer="rows", confirmed=found))
    async def pay(context: ToolContext):
        """Pays."""
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            started.set()
            await trio.sleep_forever()

    async with agent(folder, [calling("pay"), DONE], tools=[pay]) as session:
        await session.prompt("Go")
        await started.wait()
    async with agent(folder, [calling("pay"), DONE, DONE], tools=[pay]) as session:
        if found is None and not repeatable:
            assert (await question(session))["kind"] == "verdict"
        else:
            [result] = await results(session)
            assert result["verification"]["confirmed"] is found
    assert keys == keys[:1] * runs


async def test_an_abort_does_not_wait_for_a_thread_nor_say_that_it_changed_nothing(folder):
    started, release = trio.Event(), threading.Event()

    @tool(verify=lambda: Verification(source="ledger", answer="nothing yet", confirmed=False))
    def slow():
        """Blocks."""
        trio.from_thread.run_sync(started.set)
        release.wait(60)

    async with agent(folder, [calling("slow")], tools=[slow]) as session:
        run = await session.prompt("Go")
        await started.wait()
        await run.abort()
        await run.wait()
        release.set()
        [result] = await entries(session, "tool_result")
    assert result["effectUnknown"]


async def test_the_examples_in_the_manual(folder):
    manual = (Path(__file__).parents[2] / "docs/tools.md").read_text()
    names = {"__name__": "manual"}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    turn = together(
        calling("publish", text="one two"),
        calling("count_words", text="a b c"),
        calling("bash", command="git push"),
        calling("bash", command="echo sk-abcdefghijkl"),
    )
    tools = [names["count_words"], names["publish"]]
    async with agent(folder, [turn, DONE], tools=tools, hooks=names["Rules"]()) as session:
        published, counted, blocked, redacted = await results(session)
        assert (await finish(session, "CONFIDENTIAL")).stop_reason == "blocked"
    assert published["verification"]["confirmed"] and counted["text"] == "3"
    assert "a person pushes" in blocked["text"] and redacted["text"] == "[key]\n[Exit status 0]"
