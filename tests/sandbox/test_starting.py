"""A server that cannot confine commands does not start. The command's flags, and the doctor."""

import json

import pytest

from jackline_server import Server, Settings, StartError
from jackline_server._agent.tools import bubblewrap
from jackline_testing import ServerThread
from tests.operations.test_doctor import findings

from .helpers import DONE, bash, needs_bubblewrap


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        (None, "apt-get install bubblewrap"),
        ("echo bubblewrap 0.11.2", "versions before 0.12"),
        ("echo bubblewrap 0.12.0; echo 'bwrap: no namespace' >&2; exit 1", "no namespace.*AppArmor"),
    ],
)
def test_a_server_does_not_start_without_a_working_bubblewrap(folder, monkeypatch, program, advice):
    monkeypatch.setattr(bubblewrap, "SYSTEM_PATH", str(folder))
    if program:
        (folder / "bwrap").write_text(f"#!/bin/sh\n{program}")
        (folder / "bwrap").chmod(0o755)
    for settings in (Settings(sandbox="on"), Settings(approve="auto")):
        with pytest.raises(StartError, match=advice):
            Server(settings)
    with ServerThread() as server:
        assert "could not be turned on" in findings(server.url)["sandbox"]["summary"]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"sandbox": "off"}, "remove one of the two"),
        ({"agent": "true"}, "cannot confine another agent"),
        pytest.param({"sandbox_read": ["missing"]}, "not a folder", marks=needs_bubblewrap),
        pytest.param({"sandbox_read": ["data"]}, "the server's own files", marks=needs_bubblewrap),
        pytest.param({"sandbox_write": ["/usr"]}, "sandbox_write cannot be", marks=needs_bubblewrap),
    ],
)
def test_settings_that_would_not_confine_are_refused(folder, monkeypatch, settings, advice):
    monkeypatch.chdir(folder)
    (folder / "data").mkdir()
    with pytest.raises(StartError, match=advice):
        Server(Settings(approve="auto", data="data", **settings))


@needs_bubblewrap
def test_the_doctor_tries_the_sandbox_and_names_what_it_leaves_out(folder, monkeypatch, caplog):
    with ServerThread(sandbox="on") as server:
        assert findings(server.url)["sandbox"]["status"] == "ok"
        with monkeypatch.context() as patches:
            patches.setattr(bubblewrap, "SYSTEM_PATH", str(folder))
            assert findings(server.url)["failed"] == "sandbox"
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": {"command": "true"}}}))
    with ServerThread(sandbox="on", mcp_config=[folder / "mcp.json"]) as server:
        warning = findings(server.url)["sandbox"]["summary"]
    assert warning == "The sandbox does not confine MCP servers: notes." and warning in caplog.text


@needs_bubblewrap
def test_ask_with_auto_starts_a_sandboxed_server_and_a_live_replay_is_confined(user):
    user.plays(bash(f"touch made {user.home}/made 2>/dev/null"), DONE)
    asked = user.run("ask", "--approve", "auto", "--session", "s", "Go")
    assert "with the sandbox on" in asked.stderr and (user.project / "made").exists()
    user.run("replay", "s", "--live", user.project)
    assert not (user.home / "made").exists()


def test_ask_with_auto_refuses_a_background_server_without_the_sandbox(user):
    user.plays(bash("touch a b"), bash("touch a c"), DONE)
    assert "allow-prefix" in user.run("ask", "--session", "s", "Go", status=4).stderr
    assert "Run `jackline stop`" in user.run("ask", "--approve", "auto", "Go", status=2).stderr
    assert user.run("answer", "s", "allow-prefix", "touch a").stdout == "Done.\n"
    assert (user.project / "c").exists()
