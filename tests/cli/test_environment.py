"""Whose variables a run's commands get. The model is scripted."""

import shlex
import sys
from pathlib import Path

import jackline.sync
from tests.acp_serve.editor import Editor
from tests.cli.user import call, finish, read_until
from tests.sandbox.helpers import needs_bubblewrap

DONE = {"text": "Done."}
SHOW = call("bash", command='echo "<$TOKEN$ONLY_A$OPENAI_API_KEY>" >> seen')
A = {"TOKEN": "secret-of-a", "ONLY_A": "!", "OPENAI_API_KEY": "key-of-a"}
B = {"TOKEN": "secret-of-b", "LATIN_1": "caf\udce9"}


def seen(user):
    return (user.project / "seen").read_text().split()


def socket(user):
    return user.home / "state/jackline/jackline.sock"


def test_each_caller_has_its_own_variables_and_nothing_stores_them(user):
    user.plays(SHOW, DONE, SHOW, DONE)
    ask = ("ask", "--approve", "all", "Go")
    user.run_with(A, *ask, "--session", "s")
    user.run_with(B, *ask, "--session", "s")
    user.run(*ask)
    user.run_with(B, *ask, "--server", socket(user))  # a server that is named gets none
    with jackline.sync.connect(socket(user)) as client:
        client.create_session(approve="all").prompt("Go").wait()
    assert seen(user) == ["<secret-of-a!>", "<secret-of-b>", "<>", "<>", "<>"]
    assert "secret-of" not in user.run("export", "s").stdout
    user.run("stop")
    assert not [path for path in user.home.rglob("*") if path.is_file() and b"secret-of" in path.read_bytes()]


def test_after_a_crash_a_caller_that_is_still_there_lends_again_and_unattended_gives_no_verdict(user):
    user.plays(call("bash", command="echo begun >> seen; sleep 60"), SHOW, DONE)
    ask = user.start("ask", "--unattended", "--approve", "all", "Go", env=B)
    read_until(ask.stderr, "sleep 60")
    while not (user.project / "seen").exists():
        assert ask.poll() is None
    next(process for process in user.processes() if "serve" in process.cmdline()).kill()
    read_until(ask.stderr, "Reconnecting")
    user.run_with(A, "sessions")
    assert "the answer is: go-on" in finish(ask).stderr
    assert seen(user) == ["begun", "<secret-of-b>"]


def test_after_a_restart_a_run_whose_caller_has_gone_gets_nobodys_and_says_so(user):
    user.plays(SHOW, DONE)
    user.run_with(B, "ask", "--session", "s", "Go", status=4)
    user.run("stop")
    assert "without the caller's variables" in user.run_with(A, "answer", "s", "allow").stderr
    assert seen(user) == ["<>"]


def test_a_run_that_waits_keeps_its_variables_while_other_sessions_leave_memory(user):
    user.plays(SHOW, DONE)
    user.env["JACKLINE_IDLE_TIMEOUT"] = "0.01"
    user.run_with(B, "ask", "--session", "s", "Go", status=4)
    user.run_with(A, "answer", "s", "allow")
    assert seen(user) == ["<secret-of-b>"]


@needs_bubblewrap
def test_the_sandbox_takes_only_the_callers_language_and_time_zone(user):
    user.plays(call("bash", command='echo "<$TOKEN$TZ>" >> seen'), DONE)
    user.run_with(A | {"TZ": "Asia/Tokyo"}, "ask", "--approve", "auto", "Go")
    user.run_with(B | {"TZ": "Europe/Oslo"}, "ask", "--approve", "auto", "Go")
    assert seen(user) == ["<Asia/Tokyo>", "<Europe/Oslo>"]


def test_a_hosted_agent_starts_again_for_another_callers_variables(user):
    user.env["JACKLINE_AGENT"] = shlex.join([sys.executable, str(Path(__file__).parents[1] / "acp_host/sdk_agent.py")])
    answers = [user.run_with(env, "ask", "--session", "s", "token").stdout for env in (A, B)]
    assert answers == ["<secret-of-a>\n", "<secret-of-b>\n"]


def test_an_editor_lends_its_variables_and_its_settings(user):
    user.plays(SHOW, DONE)
    user.run_with(A, "sessions")
    user.env |= B | {"JACKLINE_APPROVE": "all"}
    editor = Editor(user)
    editor.new()
    assert editor.turn("Go") == "end_turn"
    editor.quit()
    assert seen(user) == ["<secret-of-b>"]
