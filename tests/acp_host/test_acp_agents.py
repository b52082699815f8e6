import json
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import trio

import jackline
from jackline_server import Server, Settings, StartError
from tests.support.mock_model import MockModel, answer, call
from tests.support.servers import ServerProcess, running_server

from .helpers import entries, question_of, until

SDK_AGENT = shlex.join([sys.executable, str(Path(__file__).with_name("sdk_agent.py"))])


@pytest.mark.skipif(find_spec("acp") is None, reason="needs the extra `acp`")
async def test_permissions_cancel_stop_reasons_and_the_agents_death(folder):
    async with running_server(folder, agent=SDK_AGENT) as server, jackline.connect(server.url) as client:
        session = await client.create_session("s")

        async def ask(text):
            return await (await session.prompt(text)).wait()

        for decision, chosen in [("allow", "allow_once"), ("deny", "reject_once")]:
            run = await session.prompt("edit")
            question = await question_of(session)
            assert (question["tool"], question["arguments"]) == ("edit", {"path": "a.txt"})
            assert question["preview"].endswith("-old\n+new")
            await session.answer(question["questionId"], decision)
            assert (await run.wait()).text == chosen
        done, denied = await entries(session, "tool_result")
        assert done["diff"].endswith("+new") and not done["isError"] and "denied" in denied["text"]

        run = await session.prompt("edit")
        await question_of(session)
        await run.abort()
        assert (await run.wait()).stop_reason == "aborted"
        assert "Sign in" in (await ask("fail")).error
        assert (await ask("alive")).text == "edit edit edit fail alive"
        assert (await entries(session, "assistant"))[-1]["thinking"] == [{"text": "hm"}]
        for theirs, ours in [("max_tokens", "length"), ("max_turn_requests", "max_turns"), ("refusal", "blocked")]:
            assert (await ask(theirs)).stop_reason == ours

        assert "exit status 3" in (await ask("die")).error
        assert (await entries(session, "tool_result"))[-1]["effectUnknown"]
        assert (await ask("again")).text == "again"
        [notice] = await entries(session, "notice")
        assert "remembers nothing" in notice["text"] and "cannot load" in notice["text"]


CUTTING_AGENT = """
import json, sys
for request in map(json.loads, sys.stdin):
    if request["method"] == "session/prompt":
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "cut " + chr(0xD83D)}}
        print(json.dumps({"method": "session/update", "params": {"sessionId": "x", "update": update}}))
    result = {"protocolVersion": 1, "sessionId": "x", "stopReason": "end_turn"}
    print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""


async def test_a_message_with_half_an_emoji_is_not_lost(folder):
    agent = shlex.join([sys.executable, "-c", CUTTING_AGENT])
    async with running_server(folder, agent=agent) as server, jackline.connect(server.url) as client:
        run = await (await client.create_session("s")).prompt("go")
        assert (await run.wait()).text == "cut \ufffd"


@pytest.mark.parametrize(
    ("command", "advice"), [("no-such-agent --acp", "install it"), ("'a", "quotes"), ("", "such as")]
)
def test_a_command_that_cannot_work_is_refused_at_the_start(command, advice):
    with pytest.raises(StartError, match=advice):
        Server(Settings(agent=command))


async def test_qwen_code_goes_on_after_the_server_is_killed_in_a_tool_call(folder, node_programs):
    env = node_programs("acp_host").env
    settings = Path(env["HOME"], ".qwen/settings.json")
    settings.parent.mkdir()
    quiet = {
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
        "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
        "ui": {"enableFollowupSuggestions": False},
    }
    settings.write_text(json.dumps(quiet))
    command = "echo line >> lines; tail -f lines"

    def model_says(request):
        said = json.dumps(request.messages)
        if "says that it took effect" in said:
            return answer("Finished, and I remember." if "Adding it." in said else "Finished.")
        return answer("Adding it.", calls=[call("run_shell_command", {"command": command, "is_background": False})])

    with MockModel(handler=model_says) as model:
        env = env | {"OPENAI_API_KEY": "mock", "OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "mock"}
        env["QWEN_CODE_NO_RELAUNCH"] = "true"  # one Node process, not two
        agent = "qwen --acp --auth-type openai --approval-mode default"
        with ServerProcess(folder, "--agent", agent, env=env) as server:
            async with jackline.connect(server.url) as client:
                session = await client.create_session("s")
                run = await session.prompt("Add a line")
                question = await question_of(session)
                assert (question["kind"], question["arguments"]["command"]) == ("approval", command)
                assert not (server.work / "lines").exists()
                await session.answer(question["questionId"], "allow")
                await until(lambda: (server.work / "lines").exists() and (server.work / "lines").read_text())
                server.kill()
                await trio.to_thread.run_sync(server.start)

                question = await question_of(session)
                assert question["kind"] == "verdict"
                await session.answer(question["questionId"], "done")
                result = await run.wait()
                assert (result.stop_reason, result.text) == ("complete", "Finished, and I remember."), result
                assert (server.work / "lines").read_text() == "line\n"
                assert "loaded its session" in (await entries(session, "notice"))[-1]["text"]
            trace = [sys.executable, "-m", "jackline_cli", "trace", "s", "--server", server.url]
            shown = subprocess.run(trace, capture_output=True, text=True, check=True).stdout
            assert "echo line" in shown
            assert server.stop() == 0
