"""`ask` and the background server. The model is scripted throughout."""

import codecs
import json
import os
import signal

import pytest

import jackline
from tests.cli.user import STALLS, call, finish, read_until
from tests.support.servers import ServerProcess


def sessions(user, *flags):
    return json.loads(user.run("sessions", "--json", *flags).stdout)


def test_commands_started_together_share_one_background_server(user):
    user.plays(call("write", path="made.txt", content="x") | {"text": "Writing."}, {"text": "Done."})
    other = user.home / "other"
    other.mkdir()
    (other / "click.py").write_text("raise SystemExit('imported from the workspace')")
    started = [user.start("ask", "Go", "--approve", "all", cwd=cwd) for cwd in (other, user.project)]
    results = [finish(process) for process in started]

    assert [result.stdout for result in results] == ["Writing.\nDone.\n"] * 2
    assert all("scripted" in result.stderr and "> write made.txt" in result.stderr for result in results)
    assert sum("Started a background server" in result.stderr for result in results) == 1
    assert (user.project / "made.txt").exists() and (other / "made.txt").exists()

    (server,) = user.processes()
    assert f"pid {server.pid}" in user.run("stop").stderr
    assert user.processes() == []
    assert "No background server" in user.run("stop").stderr


def test_a_killed_background_server_is_replaced_and_a_deep_home_works(user):
    user.env["XDG_STATE_HOME"] = str(user.home / ("deep" * 30))
    user.plays({"text": "One."}, {"text": "Two."})
    assert user.run("ask", "--session", "s", "a").stdout == "One.\n"
    (server,) = user.processes()
    socket = server.cmdline()[-1].removeprefix("unix://")
    server.kill()
    assert user.run("ask", "--session", "s", "b").stdout == "Two.\n"
    user.run("stop")
    os.unlink(os.path.join(os.path.dirname(socket), ".jackline.lock"))
    os.rmdir(os.path.dirname(socket))


def test_it_says_when_the_background_server_has_older_settings(user):
    user.plays({"text": "Hi."})
    assert "other settings" not in user.run("ask", "a").stderr
    assert "other settings" in user.run("ask", "a", env={"JACKLINE_APPROVE": "none"}).stderr
    user.config.write_text("max_turns = 5")
    assert "other settings" in user.run("ask", "a").stderr


def test_why_the_background_server_did_not_start_is_shown(user):
    user.config.write_text("modle = 'x'")
    assert "Did you mean 'model'?" in user.run("ask", "Hi", status=1).stderr


def test_with_no_model_it_says_how_to_set_one_and_leaves_no_session(user):
    said = user.run("ask", "Hi", status=1).stderr
    assert "OPENAI_API_KEY" in said and "Ollama" in said
    assert sessions(user) == []


def test_a_key_runs_once_even_across_a_restart(user):
    user.plays(call("bash", command="echo x >> log"), {"text": "Done.", "usage": {"input": 3}})
    command = ["ask", "--key", "k", "--approve", "all", "--json"]
    detached = json.loads(user.run(*command, "--detach", "Go").stdout)
    first = json.loads(user.run(*command, "Go").stdout)
    user.run("stop")
    assert json.loads(user.run(*command, "Go").stdout) == first
    assert list(first) == list(detached) == ["sessionId", "runId", "stopReason", "text", "error", "usage", "replayed"]
    assert (first["runId"], first["stopReason"], first["text"]) == (detached["runId"], "complete", "Done.")
    assert first["usage"]["input"] == 3
    assert "another prompt" in user.run(*command, "Other", status=2).stderr
    assert (user.project / "log").read_text() == "x\n"
    assert [session["sessionId"] for session in sessions(user)] == [first["sessionId"]]


def test_a_named_server_gives_the_workspace(user, folder):
    script = [call("write", path="f", content=""), {"text": "Done."}]
    with ServerProcess(folder, "--approve", "all", script=script) as server:
        user.run("ask", "Go", env={"JACKLINE_SERVER": server.url})
    assert (server.work / "f").exists() and not (user.project / "f").exists()


async def test_prompts_from_standard_input(user, folder):
    (folder / "saved").write_bytes(codecs.BOM_UTF16_LE + "caf\xe9\r\ntwo\r\n".encode("utf-16-le"))
    with ServerProcess(folder, script=[{"text": "Ok", "repeat": True}]) as server:
        ask = ["ask", "--server", server.url, "--session", "s"]
        with (folder / "saved").open() as saved:
            assert "not read" in user.run(*ask, "alone", stdin=saved).stderr
            user.run(*ask, stdin=saved)
        user.run(*ask, "Review", "this:", "-", input="a diff\n")
        async with jackline.connect(server.url) as client:
            entries = (await (await client.session("s")).history()).entries
    texts = [entry["text"] for entry in entries if entry["type"] == "user"]
    assert texts == ["alone", "caf\xe9\ntwo", "Review this:\n\na diff"]


@pytest.mark.parametrize(
    ("turn", "status", "said"),
    [
        ({"failures": [{"kind": "fatal", "message": "No credit."}]}, 1, "No credit."),
        (call("read", path="missing"), 3, "ended: max_turns"),
    ],
)
def test_the_exit_status_tells_how_the_run_ended(user, turn, status, said):
    user.plays(turn)
    assert user.run("ask", "Go", "--max-turns", 1, status=status).stderr.count(said) == 1


def test_escape_sequences_are_shown_not_obeyed(user):
    nasty = "a\x1b]0;title\x07 \x9b2J\x08\u202eb"
    user.plays(call("read", path=nasty) | {"text": nasty}, call("bash", command=f"{nasty}\rls"))
    result = user.run("ask", "Go", status=4)
    assert result.stdout == "a\\x1b]0;title\\x07 \\x9b2J\\x08\\u202eb\n"
    assert "b\\rls" in result.stderr
    assert result.stderr.replace("\n", "").isprintable()


def test_text_streams_and_ctrl_c_aborts_the_run(user):
    user.plays(STALLS)
    ask = user.start("ask", "Go", start_new_session=True)
    read_until(ask.stdout, "Half an")
    os.killpg(ask.pid, signal.SIGINT)  # as a terminal does: the background server must be out of its reach
    assert "aborted" in finish(ask, 130).stderr
    listed = user.run("sessions")
    assert "idle" in listed.stdout and "Started" not in listed.stderr


def test_abort_ends_the_run_under_way_or_the_queue_too(user):
    user.plays(call("bash", command="sleep 600") | {"repeat": True})
    ask = user.start("ask", "--session", "s", "--approve", "all", "first")
    read_until(ask.stderr, "> bash")
    for prompt in ("second", "third"):
        assert user.run("ask", "--session", "s", "--detach", prompt).stdout == "s\n"
    assert "Queued prompts go on (2)" in user.run("abort", "s").stderr
    finish(ask, 130)
    assert user.run("abort", "s", "--all").stderr.count("aborted") == 2
    assert "Nothing is running" in user.run("abort", "s").stderr
    assert "`jackline sessions` lists them" in user.run("abort", "typo", status=1).stderr


def test_a_closed_pipe_ends_the_command_and_not_the_run(user):
    user.plays(STALLS)
    reader, writer = os.pipe()
    os.close(reader)
    user.run("ask", "Go", stdout=writer, status=141)
    assert user.run("sessions", stdout=writer, status=141).stderr == ""
    user.run("ask", "Go", stdout=writer, stderr=writer, status=141)
    os.close(writer)
    assert [session["status"] for session in sessions(user)] == ["running", "running"]


def test_a_full_disk_is_an_error(user):
    if not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    user.plays({"text": "Hello"})
    with open("/dev/full", "w") as full:
        assert "No space left" in user.run("ask", "Go", stdout=full, status=1).stderr
