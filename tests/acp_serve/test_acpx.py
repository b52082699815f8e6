"""`acpx` from npm drives `jackline acp`. The model is scripted."""

import json
import shlex
import subprocess

import trio

from jackline_testing import Relay
from tests.acp_serve.editor import Messages
from tests.cli.user import COMMAND, STALLS, call
from tests.support.servers import ServerProcess

in_thread = trio.to_thread.run_sync


async def test_acpx_finishes_a_turn_through_a_lost_reply_a_cut_link_and_a_kill(folder, node_programs):
    env = node_programs("acp_serve").env
    words = " ".join(f"w{number}" for number in range(100))
    turns = [call("write", path="a.txt", content="one\ntwo\n") | {"text": words, "delay": 0.005}]
    turns += [call("edit", path="a.txt", oldText="two", newText="2")]
    with ServerProcess(folder, script=[*turns, STALLS]) as server:
        async with Relay(server.url) as relay:
            lost = relay.lose_reply("prompt")
            agent = shlex.join([*COMMAND, "acp", "--server", relay.url])
            command = ["acpx", "--agent", agent, "--approve-all", "--format", "json", "--timeout", "60", "exec", "Go"]
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = subprocess.Popen(command, cwd=server.work, env=env, text=True, **pipes)
            try:
                acpx = Messages(process)
                await in_thread(acpx.until_text, "w10")
                await lost.wait()
                relay.cut()
                await in_thread(acpx.until_text, "Half an")
                server.kill()
                (folder / "script.json").write_text(json.dumps([*turns, {"text": "A whole answer."}]))
                await in_thread(server.start)
                end = await in_thread(acpx.until, lambda message: "stopReason" in message.get("result", {}))
                assert await in_thread(process.wait, 60) == 0
            finally:
                process.terminate()
    assert end["result"]["stopReason"] == "end_turn"
    before, after = acpx.text().split("Half an")
    assert before == f"\n\n**Jackline:** The model is scripted.\n\n{words}"
    assert "last 7 characters above: that answer is withdrawn" in after and after.endswith("A whole answer.")
    path = server.work / "a.txt"
    assert [call["status"] for call in acpx.calls()] == ["completed"] * 2 and path.read_text() == "one\n2\n"
    diff = {"type": "diff", "path": str(path), "oldText": "one\ntwo\n", "newText": "one\n2\n"}
    assert acpx.calls()[1]["content"][0] == diff
