"""A prompt that replaces an earlier run, and a prompt's labels. The model is scripted."""

import pytest

from jackline_server._agent.replay.requests import Rebuilder
from tests.agent.helpers import agent, calling, entries, finish, question, refusal

SCRIPT = [{"text": f"Answer {number}."} for number in range(1, 10)]
LONG = [{"text": "word " * 300, "repeat": True}]


async def last_request(session):
    """The texts of the messages in the last request, which must have the hash of the one that was sent."""
    stored = await entries(session)
    rebuilder = Rebuilder(turn=sum(entry["type"] == "assistant" for entry in stored))
    rebuilder.feed(stored)
    assert rebuilder.sent.body()[1]
    return [message.text for message in rebuilder.sent.request.messages]


async def replace(session, result, text, **options):
    return await (await session.prompt(text, replaces=result.run_id, **options)).wait()


@pytest.mark.parametrize(("index", "kept"), [(0, []), (1, ["one", "Answer 1."])])
async def test_the_run_and_later_ones_leave_the_context_also_after_a_restart(folder, index, kept):
    async with agent(folder, SCRIPT) as session:
        results = [await finish(session, text) for text in ("one", "two", "three")]
        await replace(session, results[index], "edited")
        assert await last_request(session) == [*kept, "edited"]
    async with agent(folder, SCRIPT) as session:
        await finish(session, "more")
        assert await last_request(session) == [*kept, "edited", "Answer 4.", "more"]
        assert [entry["text"] for entry in await entries(session, "user")] == ["one", "two", "three", "edited", "more"]


async def test_a_repeated_key_rewinds_once(folder):
    async with agent(folder, SCRIPT) as session:
        first = await finish(session)
        runs = [await session.prompt("again", replaces=first.run_id, key="k") for _ in range(2)]
        assert runs[0].id == runs[1].id and len(await entries(session, "rewind")) == 1


async def test_a_refused_prompt_rewinds_nothing(folder):
    async with agent(folder, [SCRIPT[0], calling("bash", command="true")], approve="ask") as session:
        first = await finish(session)
        assert (await refusal(session.prompt(" ", replaces=first.run_id))).code == "service_invalid_value"
        assert (await refusal(session.prompt("x", replaces="nothing"))).code == "run_not_found"
        await session.prompt("Run it")
        await question(session)
        assert (await refusal(session.prompt("x", replaces=first.run_id))).code == "session_busy"
        assert await entries(session, "rewind") == []


async def test_a_summarised_run_cannot_be_replaced_unless_it_is_the_first(folder):
    async with agent(folder, LONG) as session:
        results = [await finish(session, f"prompt {number}") for number in range(4)]
        await (await session.compact()).wait()
        later = await finish(session, "later")
        before = await last_request(session)
        assert (await refusal(session.prompt("x", replaces=results[1].run_id))).code == "run_summarised"
        await replace(session, later, "edited")
        assert await last_request(session) == [*before[:-1], "edited"]
        await replace(session, results[0], "afresh")
        assert await last_request(session) == ["afresh"]
        sizes = [entry["tokensAfter"] for entry in await entries(session, "rewind")]
        assert sizes[0] > sizes[1] > 0


async def test_a_hosted_agent_refuses(folder):
    async def engine(turn):
        turn.say("Hello")

    async with agent(folder, engine=engine) as session:
        first = await finish(session)
        assert "own context" in (await refusal(session.prompt("x", replaces=first.run_id))).message


async def test_an_import_keeps_a_rewind_and_refuses_one_that_parts_a_call_from_its_result(folder):
    async with agent(folder, [SCRIPT[0], calling("bash", command="true"), *SCRIPT[1:]]) as session:
        await finish(session, "one")
        await replace(session, await finish(session, "two"), "edited")
        stored, client = await entries(session), session.client
        await client.call("jackline.sessions", "import", {"id": "copy", "entries": stored})
        await finish(copy := await client.session("copy"), "more")
        assert await last_request(copy) == ["one", "Answer 1.", "edited", "Answer 3.", "more"]

        [result] = await entries(session, "tool_result")
        for to, fault in (result["id"], "parts a call"), (10_000, "outside the context"):
            bad = [entry | {"to": to} if entry["type"] == "rewind" else entry for entry in stored]
            assert fault in (await refusal(client.call("jackline.sessions", "import", {"entries": bad}))).message


async def test_labels_stay_with_a_message_through_the_queue_and_are_bounded(folder):
    async with agent(folder, [calling("bash", command="true"), *SCRIPT], approve="ask") as session:
        await session.prompt("one", labels={"id": "a"})
        asked = await question(session)
        queued = await session.prompt("two", labels={"id": "b"})
        await session.answer(asked["questionId"], "deny")
        await queued.wait()
        assert [entry["labels"] for entry in await entries(session, "user")] == [{"id": "a"}, {"id": "b"}]
        for labels in {"id": "x" * 201}, {str(number): "" for number in range(17)}:
            assert (await refusal(session.prompt("x", labels=labels))).code == "service_invalid_value"
