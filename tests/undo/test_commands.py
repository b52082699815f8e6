"""`jackline diff`, `jackline undo`, and their like in chat."""

import re
import shlex

import jackline.sync
from jackline_testing import ServerThread
from tests.chat.terminal import Terminal
from tests.cli.user import call
from tests.support.programs import needs_git

from .helpers import git

DONE = {"text": "Done."}
STUCK = call("bash", command="sleep 600")
SCRIPT = [
    call("bash", command=r"printf 'one\033[2J\n' > a; mkdir empty"),
    DONE,
    call("write", path="b", content="2"),
    DONE,
    DONE,
]


@needs_git
def test_diff_and_undo(user):
    with ServerThread(SCRIPT, approve="all") as server, jackline.sync.connect(server.url) as client:
        session, at = client.create_session("s"), ("s", "--server", server.url)
        assert "No run of this session" in user.run("diff", *at).stderr
        assert "No run of this session" in user.run("undo", *at, status=1).stderr
        first, second, _ = (session.run(session.prompt("Go").wait().run_id) for _ in range(3))

        assert user.run("diff", *at).stdout == second.changes()[0].diff
        shown = user.run("diff", *at, "--run", first.id)
        git(user.project, "apply", input=shown.stdout.encode())
        assert (user.project / "a").read_text() == "one\x1b[2J\n" and "added empty/" in shown.stderr
        with Terminal(user, "diff", *at, "--run", first.id) as terminal:
            terminal.sees(r"+one\x1b[2J")

        undone = user.run("undo", *at)
        assert undone.stdout == "removed   b\n"
        assert user.run(*shlex.split(undone.stderr.partition("back: jackline ")[2])).stdout == "added     b\n"
        (server.workspace / "a").write_text("mine")
        assert "Changed since the run: a" in user.run("undo", *at, "--run", first.id, status=1).stderr
        assert [change.kind for change in second.undo().changes()] == ["removed"]
        for reader in ("trace", "diagnose", "export", "replay"):
            user.run(reader, *at)


def test_diff_and_undo_do_not_pass_over_a_step_under_way_in_silence(user):
    script = [STUCK, call("write", path="b", content="2"), DONE, STUCK]
    with ServerThread(script, approve="all") as server, jackline.sync.connect(server.url) as client:
        session, at = client.create_session("s"), ("s", "--server", server.url)
        stuck = session.prompt("Go")
        for told in (user.run("diff", *at).stderr, user.run("undo", *at, status=1).stderr):
            assert "A run is under way" in told and "No run" not in told
        stuck.abort()
        stuck.wait()
        earlier = session.prompt("Go").wait().run_id
        session.prompt("Go")
        shown = user.run("diff", *at)
        assert "b/b" in shown.stdout and "A run is under way" in shown.stderr
        assert user.run("diff", *at, "--run", earlier).stderr == ""


def test_diff_and_undo_in_chat(user):
    with ServerThread(SCRIPT[2:], approve="all") as server:
        with Terminal(user, "chat", "--server", server.url) as chat:
            chat.sees("● connected")
            chat.type("/undo\r")
            chat.sees("No run of this session")
            chat.type("Go\r")
            chat.sees(re.compile(r"Done\.[^●]*● connected"), without=["Working"])
            chat.type("/diff\r")
            chat.sees("│ diff --git a/b b/b")
            chat.type("/undo\r")
            chat.sees("removed: b")
        assert not (server.workspace / "b").exists()


def test_the_command_that_chat_suggests_for_a_long_diff_goes_to_the_same_server(user):
    with ServerThread([call("bash", command="seq 600 > long"), DONE], approve="all") as server:
        with jackline.sync.connect(server.url) as client:
            run = client.create_session(id="my notes").prompt("Go")
            run.wait()
            suggested = ["diff", "--server", server.url, "--run", run.id, "my notes"]
        with Terminal(user, "chat", "--server", server.url, "--session", "my notes") as chat:
            chat.sees("● connected")
            chat.type("/diff\r")
            unwrapped = f"more lines: jackline {shlex.join(suggested)}".replace(" ", "")
            chat.sees(re.compile(r"\s*".join(map(re.escape, unwrapped))))
        assert "+600\n" in user.run(*suggested).stdout
