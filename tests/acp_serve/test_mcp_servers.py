"""The editor's MCP servers as a session's client tools. The model is scripted."""

import sys
import time
from pathlib import Path

import psutil

import jackline.sync
from jackline_testing import ServerThread
from tests.acp_serve.editor import Editor
from tests.acp_serve.test_editor import choose, stored
from tests.cli.user import call
from tests.support.lent import refund, until_waiting
from tests.support.network import free_port, token_for
from tests.support.servers import ServerProcess

HERE = Path(__file__).parent


def mcp(name="t", **env):
    variables = [{"name": key, "value": value} for key, value in env.items()]
    return {"name": name, "command": sys.executable, "args": [str(HERE / "mcp_server.py")], "env": variables}


def editor_with(user, server, *servers):
    editor = Editor(user, "--server", server.url)
    editor.place["mcpServers"] = list(servers)
    return editor


def calls(user):
    """Each call's tool, and the process that took it."""
    return [(name, int(pid)) for name, pid in map(str.split, (user.project / "calls").read_text().splitlines())]


def tools_of(server, session):
    with jackline.sync.connect(server.url) as client:
        tools = client.session(session).configure()["tools"]
        return tools and [each if isinstance(each, str) else each["name"] for each in tools]


def test_its_tools_join_the_servers_and_outlast_its_deaths(user):
    user.env["JACKLINE_TOKEN"] = "secret"
    script = [
        call("editor__t__look", at="x"),
        call("bash", command="echo own"),
        call("editor__t__die"),
        call("editor__t__look"),
        {"text": "First."},
        call("editor__t__look"),
        call("editor__sdk__smash"),
        {"text": "Second."},
    ]
    sdk = mcp("sdk") | {"args": [str(HERE.parent / "mcp/sdk_server.py"), "stdio"]}
    with ServerThread(script) as server:
        editor = editor_with(user, server, mcp(GIVEN="yes"), sdk)
        editor.new()
        editor.prompt("Go")
        for _ in range(3):
            choose(editor, "allow-session")
        assert editor.stop_reason() == "end_turn"
        assert [each["status"] for each in editor.calls()] == ["completed", "completed", "failed", "completed"]
        assert editor.calls()[2]["title"].startswith("Effect unknown")
        assert stored(server, editor.session, "tool_result", "text")[0] == '[{"at": "x"}, "yes", null]'

        idle = psutil.Process(calls(user)[-1][1])
        idle.kill()
        idle.wait(30)
        editor.prompt("Again")
        choose(editor, "allow")
        assert editor.stop_reason() == "end_turn"
        assert stored(server, editor.session, "tool_result", "text")[-2:] == ['[{}, "yes", null]', "smashed"]
        assert [name for name, _ in calls(user)] == ["look", "die", "look", "look"]

        last = psutil.Process(calls(user)[-1][1])
        editor.call("session/close", sessionId=editor.session)
        last.wait(30)
        editor.quit()


def test_what_cannot_be_used_is_named_and_the_rest_is_kept(user):
    servers = [
        mcp(),
        mcp("missing") | {"command": str(user.project / "missing")},
        mcp("quits") | {"args": ["-c", "print('hello')"]},
        mcp("large", MORE="130"),
        {"type": "http", "name": "web", "url": "http://127.0.0.1:1/", "headers": []},
    ]
    with ServerThread([{"text": "Done."}]) as server:
        editor = editor_with(user, server, *servers)
        editor.new()
        assert editor.turn("Go") == "end_turn"
        for said in (
            "missing is not used: no such file",
            "quits is not",
            "large is not",
            "web is not",
            "t__odd cannot",
        ):
            assert said in editor.text()
        names = tools_of(server, editor.session)
        assert names == ["*", "editor__t__look", "editor__t__die", "editor__t__hang"]
        editor.place["mcpServers"] = []
        editor.load(editor.session)
        assert tools_of(server, editor.session) is None
        editor.quit()


def test_loading_keeps_a_sessions_own_tools_and_never_takes_another_principals(user, folder):
    url = f"ws://127.0.0.1:{free_port()}"
    with (
        ServerProcess(folder, "--listen", url, script=[{"text": "Done."}]) as server,
        jackline.sync.connect(server.url) as client,
    ):
        client.create_session("s", tools=["read", refund])
        editor = editor_with(user, server, mcp())
        editor.load("s")
        assert tools_of(server, "s")[:3] == ["read", "refund", "editor__t__look"]
        editor.place["mcpServers"] = []
        editor.load("s")
        assert tools_of(server, "s") == ["read", "refund"]
        editor.quit()

        user.env["JACKLINE_TOKEN"] = token_for(server.url, principal="other")
        other = Editor(user, "--server", url)
        other.place["mcpServers"] = [mcp()]
        other.load("s")
        assert other.turn("Go") == "end_turn" and "another principal's tools" in other.text()
        assert tools_of(server, "s") == ["read", "refund"]
        other.quit()


def test_a_run_waits_for_the_editor_and_a_call_that_it_left_needs_a_verdict(user):
    script = [call("editor__t__hang"), call("editor__t__look"), {"text": "Done."}]
    with ServerThread(script, approve="all", client_tool_lease=1) as server:
        first = editor_with(user, server, mcp())
        first.new()
        first.prompt("Go")
        while not ((user.project / "calls").exists() and calls(user)):
            time.sleep(0.01)
        hanging = psutil.Process(calls(user)[0][1])
        first.quit()
        assert not hanging.is_running()
        with jackline.sync.connect(server.url) as client:
            session = client.session(first.session)
            (question,) = until_waiting(session)["questions"]
            session.answer(question["questionId"], "go_on")
            assert until_waiting(session)["questions"] == []
        editor = editor_with(user, server, mcp())
        editor.load(first.session)
        editor.until_text("Done.")
        assert [each["status"] for each in editor.calls()] == ["failed", "completed"]
        assert [name for name, _ in calls(user)] == ["hang", "look"]
        editor.quit()
