import pytest

from jackline import events
from tests.support.mock_model import STALL, MockModel, answer, call, http_error, words

from .helpers import agent, calling, entries, finish, question, refusal, until


async def test_a_model_works_on_real_files_with_each_tool(folder):
    with MockModel(
        answer(calls=[call("write", {"path": "a.txt", "content": "one\n"})]),
        answer(calls=[call("edit", {"path": "a.txt", "oldText": "one", "newText": "two"})]),
        answer(calls=[call("read", {"path": "a.txt"}), call("bash", {"command": "tr a-z A-Z < a.txt"})]),
        answer("It says two."),
    ) as model:
        async with agent(folder, model) as session:
            run = await session.prompt("Change it")
            seen = [event async for event in run.events()]
    assert (folder / "work/a.txt").read_text() == "two\n"
    assert "".join(event.text for event in seen if isinstance(event, events.Text)) == "It says two."
    assert (seen[-1].result.stop_reason, seen[-1].result.usage.input) == ("complete", 40)
    read, bash = (message["content"] for message in model.requests[-1].messages[-2:])
    assert "two" in read
    assert bash.startswith("TWO\n")


async def test_history_survives_a_restart_and_reaches_the_model(folder):
    with MockModel(answer("Noted."), answer("Teal.")) as model:
        async with agent(folder, model) as session:
            first = await finish(session, "My colour is teal")
            before = await until(session, lambda state: state["status"] == "idle")
        async with agent(folder, model) as session:
            assert await until(session, bool) == before
            assert await session.run(first.run_id).status() == first
            await finish(session, "Which colour?")
            assert [info.name for info in await session.client.sessions()] == ["My colour is teal"]
    said = [message["content"] for message in model.requests[1].messages if message["role"] != "system"]
    assert said == ["My colour is teal", "Noted.", "Which colour?"]


async def test_a_run_outlives_its_client(folder):
    script = [calling("bash", command="until [ -e go ]; do sleep 0.01; done"), {"text": "Done."}]
    async with agent(folder, script) as session:
        run = await session.prompt("Wait")
        await session.aclose()
        (folder / "work/go").touch()
        again = await session.client.session("s")
        assert (await again.run(run.id).wait()).text == "Done."


async def test_max_turns_ends_a_run_with_every_call_answered(folder):
    script = [calling("bash", command="echo x >> log; wc -l log") | {"repeat": True}]
    async with agent(folder, script, max_turns=3) as session:
        result = await finish(session)
        assert len(await entries(session, "tool_result")) == 3
    assert (result.stop_reason, result.error) == ("max_turns", "The run used up its turns: max_turns is 3.")


async def test_abort_keeps_the_partial_answer_and_closes_the_request(folder):
    with MockModel([*words("one two"), STALL], answer("Again.")) as model:
        async with agent(folder, model) as session:
            run = await session.prompt("Count")
            await until(session, lambda state: (state["partial"] or {}).get("text") == "one two")
            await run.abort()
            result = await run.wait()
            await model.requests[0].hung_up.seen()
            assert (result.stop_reason, result.text) == ("aborted", "one two")
            assert (await session.call("jackline.agent", "abort", run.id))["stopReason"] == "aborted"
            assert (await finish(session)).text == "Again."


async def test_with_ask_human_off_the_model_is_told_so_and_the_run_never_waits(folder):
    async with agent(folder, [calling("ask_human", question="Which?"), {"text": "The first."}]) as session:
        await session.configure(ask_human=False)
        assert (await finish(session)).text == "The first."
        [preamble], [result] = await entries(session, "preamble"), await entries(session, "tool_result")
        assert await entries(session, "question") == []
    assert result["isError"] and "Nobody answers" in result["text"] and result["text"] in preamble["situation"]


async def test_a_question_that_is_open_when_ask_human_goes_off_can_still_be_answered(folder):
    async with agent(folder, [calling("ask_human", question="Which?"), {"text": "Done"}]) as session:
        run = await session.prompt("Go")
        asked = await question(session)
        await session.configure(ask_human=False)
        await session.answer(asked["questionId"], "reply", "Red")
        await run.wait()
        assert [each["text"] for each in await entries(session, "tool_result")] == ["Red"]


async def test_prompts_queue_and_a_queued_run_can_be_dropped(folder):
    async with agent(folder, [calling("ask_human", question="Ready?"), {"text": "a"}, {"text": "b"}]) as session:
        first, second, third = [await session.prompt(text) for text in "123"]
        asked = await question(session)
        assert (await second.status()).status == "queued"
        await second.abort()
        await session.answer(asked["questionId"], "reply", "Yes")
        results = [await run.wait() for run in (first, second, third)]
        assert [entry["text"] for entry in await entries(session, "user")] == ["1", "3"]
    assert [(result.stop_reason, result.text) for result in results] == [
        ("complete", "a"),
        ("aborted", ""),
        ("complete", "b"),
    ]


@pytest.mark.parametrize(
    ("decision", "questions", "content"), [("allow", 2, "2"), ("allow_session", 1, "2"), ("deny", 2, None)]
)
async def test_a_change_waits_for_approval(folder, decision, questions, content):
    script = [calling("write", path="a", content="1"), calling("write", path="a", content="2"), {"text": "Done"}]
    async with agent(folder, script, approve="ask") as session:
        run = await session.prompt("Write")
        assert "+1" in (await question(session))["preview"]
        assert not (folder / "work/a").exists()
        asked = 0
        async for event in run.events():
            if isinstance(event, events.Question):
                asked += 1
                await session.answer(event.question_id, decision, "Not today")
        results = await entries(session, "tool_result")
    assert asked == questions
    assert ((folder / "work/a").read_text() if (folder / "work/a").exists() else None) == content
    assert ("Not today" in results[0]["text"]) == (decision == "deny")


async def test_approve_none_denies_and_cannot_be_loosened(folder):
    async with agent(folder, [calling("bash", command="touch a"), {"text": "No"}], approve="none") as session:
        assert "cannot loosen" in str(await refusal(session.configure(approve="all")))
        await finish(session)
        assert (await entries(session, "tool_result"))[0]["isError"]
    assert not (folder / "work/a").exists()


async def test_without_a_model_the_server_starts_and_says_how_to_set_one(folder):
    async with agent(folder) as session:
        error = await refusal(session.prompt("Hello"))
    assert error.code == "no_model"
    assert "Ollama" in str(error)


async def test_bad_input_is_refused_by_name(folder):
    async with agent(folder, [{"text": "Hi"}], max_prompt_bytes=10) as session:
        assert "max_prompt_bytes" in str(await refusal(session.prompt("x" * 11)))
        assert "empty" in str(await refusal(session.prompt(" \n")))
        assert "Did you mean max_turns" in str(await refusal(session.configure(max_turn=1)))
        assert "got 'askMe'" in str(await refusal(session.configure(approve="askMe")))
        assert "--allow-workspace" in str(await refusal(session.configure(workspace=str(folder))))
        assert "script" in str(await refusal(session.configure(model="script:other.json")))
        assert (await refusal(session.run("nope").status())).code == "run_not_found"
        assert (await refusal(session.answer("nope", "allow"))).code == "question_closed"
        assert (await refusal(session.entry(99))).code == "entry_not_found"
        assert [entry["type"] for entry in await entries(session)] == ["config"]


async def test_an_image_that_the_model_refuses_does_not_block_the_session(folder):
    def text_only(request):
        return http_error(400, "image input is not supported") if b"image_url" in request.raw else answer("Fine.")

    with MockModel(handler=text_only) as model:
        async with agent(folder, model) as session:
            run = await session.prompt("Look", images=[b"\x89PNG\r\n\x1a\n"])
            assert (await run.wait()).stop_reason == "error"
            assert [entry["kind"] for entry in await entries(session, "notice")] == ["images_dropped"]
            assert (await finish(session)).text == "Fine."
        async with agent(folder, model) as session:
            assert (await finish(session)).text == "Fine."


async def test_a_call_that_waits_for_approval_cannot_be_moved_to_another_workspace(folder):
    async with agent(folder, [calling("bash", command="true", timeout=None)], approve="ask") as session:
        (folder / "work/other").mkdir()
        await session.prompt("Go")
        await question(session)
        assert "under way" in str(await refusal(session.configure(workspace="other")))
