"""Runs of the scripted model."""

import pytest
import trio

import jackline
from jackline import events
from jackline_testing import Relay
from tests.client.helpers import relayed, shown_text, until
from tests.support.servers import ServerProcess, running_server

WRITE = {"name": "write", "arguments": {"path": "a.txt", "content": "hello"}}
STALL = {"failures": [{"kind": "stall", "text": "Half"}], "text": "Whole"}
PNG = b"\x89PNG\r\n\x1a\n"


def words(count, padding=0):
    return " ".join(f"{number}🙂{'x' * padding}" for number in range(count))


async def all_events(run):
    return [event async for event in run.events()]


async def entries(session, kind):
    return [entry for entry in (await session.history(limit=1000)).entries if entry["type"] == kind]


async def test_a_run_with_thinking_an_approval_and_a_tool(folder):
    script = [{"thinking": "I should write.", "text": "Writing.", "toolCalls": [WRITE]}, {"text": " Done now."}]
    async with relayed(folder, script) as (client, relay):
        session = await client.create_session(workspace=relay.server.work, max_turns=5)
        run, seen = await session.prompt("Write it"), []
        async for event in run.events():
            seen.append(event)
            if isinstance(event, events.Question):
                assert event.open and (await run.status()).status == "waiting"
                await session.answer(event.question_id, "allow")
        streamed = events.Text | events.Thinking | events.ToolOutput
        kinds = [type(event).__name__ for event in seen if not isinstance(event, streamed)]
        assert kinds == ["Question", "Answered", "ToolStarted", "ToolFinished", "Finished"]
        assert shown_text(seen) == "Writing. Done now."
        assert "".join(event.text for event in seen if isinstance(event, events.Thinking)) == "I should write."
        result = await run.wait()
        assert (result.stop_reason, result.text, result.error) == ("complete", " Done now.", None)
        assert seen[-1].result == result and (relay.server.work / "a.txt").read_text() == "hello"
        replay = await all_events(session.run(run.id))
        assert [event.open for event in replay if isinstance(event, events.Question)] == [False]


async def test_a_tools_output_is_seen_while_it_runs(folder):
    command = "echo first; until [ -e go ]; do sleep 0.01; done; echo second"
    script = [{"toolCalls": [{"name": "bash", "arguments": {"command": command}}]}, {"text": "Done"}]
    async with relayed(folder, script) as (client, relay):
        output = ""
        async for event in (await (await client.create_session(approve="all")).prompt("Go")).events():
            if isinstance(event, events.ToolOutput):
                output += event.text
                (relay.server.work / "go").touch()
        assert output.startswith("first\n") and output.count("first") == 1


async def test_no_text_is_lost_or_repeated_across_cuts(folder):
    text = words(200)
    async with relayed(folder, [{"text": text, "delay": 0.002}]) as (client, relay):
        seen, cuts = [], [50, 150, 400]
        async for event in (await (await client.create_session()).prompt("Go")).events():
            seen.append(event)
            if cuts and len(shown_text(seen)) > cuts[0]:
                cuts.pop(0)
                relay.cut()
        assert shown_text(seen) == text and not any(isinstance(event, events.TextWithdrawn) for event in seen)


async def test_the_start_of_a_long_answer_is_fetched_while_it_still_streams(folder):
    text = words(700, padding=100)
    async with relayed(folder, [{"failures": [{"kind": "stall", "text": text}]}]) as (client, _):
        session = await client.create_session()
        run = await session.prompt("Go")
        while sum(len(e["text"]) for e in (await session.history(whole=True)).entries if e["type"] == "draft") < 60_000:
            await trio.sleep(0.05)
        assert (await session.transcript()).value["partial"]["offset"] > 0
        seen = []
        async for event in run.events():
            seen.append(event)
            if isinstance(event, events.Text) and shown_text(seen) == text:
                await run.abort()
        assert shown_text(seen) == text and seen[-1].result.stop_reason == "aborted"


async def test_an_old_run_with_clipped_entries_and_many_pages_is_told_in_full(folder):
    long = words(400, padding=100)
    reads = [{"name": "read", "arguments": {"path": "a.txt", "offset": line + 1}} for line in range(60)]
    script = [{"text": long, "toolCalls": reads}, {"text": " End"}]
    async with relayed(folder, script) as (client, relay):
        (relay.server.work / "a.txt").write_text(words(100).replace(" ", "\n"))
        session = await client.create_session()
        run = await session.prompt("Go")
        await run.wait()
        assert (await session.transcript()).value["before"] is not None
        relay.lose_reply("history"), relay.lose_reply("entry")
        seen = await all_events(run)
        assert shown_text(seen) == long + " End"
        finished = [event.call_id for event in seen if isinstance(event, events.ToolFinished)]
        assert len(finished) == len(set(finished)) == 60


async def test_text_from_before_a_crash_is_withdrawn(folder):
    with ServerProcess(folder, script=[STALL]) as server:
        async with jackline.connect(server.url) as client:
            run, seen = await (await client.create_session()).prompt("Go"), []
            async for event in run.events():
                seen.append(event)
                if event == events.Text("Half") and len(seen) == 1:
                    server.kill()
                    (folder / "script.json").write_text('[{"text": "Whole"}]')
                    server.start()
    assert events.TextWithdrawn("Half") in seen and shown_text(seen) == "Whole"


async def test_cancelling_each_step_of_the_events_loses_nothing(folder):
    long = words(300, padding=100)
    async with relayed(folder, [{"text": long}]) as (client, _):
        run = await (await client.create_session()).prompt("Go")
        steps, seen, patience = run.events(), [], 0

        async def step():
            seen.append(await anext(steps))

        while not (seen and isinstance(seen[-1], events.Finished)):
            count = len(seen)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(step)
                for _ in range(patience):
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
            patience = patience + 1 if len(seen) == count else 0
        assert shown_text(seen) == long


async def test_queueing_steering_withdrawing_and_aborting(folder):
    async with relayed(folder, [STALL]) as (client, _):
        session = await client.create_session()
        first, second = await session.prompt("One"), await session.prompt("Two")
        # A steer that comes before the model's call begins is taken at once, and can no longer be withdrawn.
        await until(await session.transcript(), lambda state: state["partial"])
        await session.withdraw(await first.steer("Faster"))
        assert (await second.status()).status == "queued"
        await second.abort()
        assert [event.result.stop_reason for event in await all_events(second)] == ["aborted"]
        await first.abort()
        assert (await first.wait()).stop_reason == "aborted"
        with pytest.raises(jackline.ServerError, match="run_ended"):
            await first.steer("Late")


async def test_settings_images_and_compaction(folder):
    async with relayed(folder, [{"text": "Hi", "repeat": True}]) as (client, _):
        session = await client.create_session(max_turns=7)
        assert (await session.configure(stall_timeout=9)).items() >= {"max_turns": 7, "stall_timeout": 9}.items()
        (folder / "a.png").write_bytes(PNG)
        await (await session.prompt("lone \ud800", images=[PNG, folder / "a.png"])).wait()
        user = await session.entry((await entries(session, "user"))[0]["id"])
        assert user["text"] == "lone \ufffd" and [image["mimeType"] for image in user["images"]] == ["image/png"] * 2
        with pytest.raises(ValueError, match="not a PNG"):
            await session.prompt("Look", images=[b"text"])
        assert (await (await session.compact("Be brief")).wait()).status == "ended"


async def test_a_run_that_does_not_exist(folder):
    async with relayed(folder) as (client, _):
        run = (await client.create_session()).run("nothing")
        for use in (run.wait, run.events().__anext__):
            with pytest.raises(jackline.ServerError, match="run_not_found"):
                await use()


async def test_a_prompt_and_a_steer_sent_again_after_a_restart(folder):
    script = [{"toolCalls": [WRITE]}, {"text": "Done"}]
    async with Relay(f"unix://{folder}/s.sock") as relay:
        async with running_server(folder, script), jackline.connect(relay.url) as client:
            session = await client.create_session("a")
            relay.lose_reply("prompt")
            with pytest.raises(jackline.OutcomeUnknown) as lost:
                await session.prompt("Go", key="p")
            state = await until(await session.transcript(), lambda state: state["status"] == "waiting")
            relay.lose_reply("steer")
            with pytest.raises(jackline.OutcomeUnknown):
                await session.run(state["run"]["runId"]).steer("Also", key="s")
        async with running_server(folder, script), jackline.connect(relay.url) as client:
            session = await client.session("a")
            run = await session.prompt("Go", key="p")
            assert run.id == state["run"]["runId"] == (await client.resolve(lost.value.request)).result["runId"]
            await run.steer("Also", key="s")
            with pytest.raises(jackline.ServerError, match="key_conflict"):
                await session.prompt("Other", key="p")
            with pytest.raises(jackline.ServerError, match="key_conflict"):
                await run.steer("Other", key="s")
            await session.answer(state["questions"][0]["questionId"], "deny")
            await run.wait()
            assert [entry["text"] for entry in await entries(session, "user")] == ["Go", "Also"]
            assert len(await entries(session, "assistant")) == 2 and not await entries(session, "failed_attempt")
