import re
import subprocess

import jackline.sync
from jackline_testing import BlockingRelay, ServerThread
from tests.chat.terminal import Terminal
from tests.cli.user import call
from tests.support.lent import TICKET, claim_and_go_silent, refund
from tests.support.network import free_port, token_for

NASTY = "\x1b]0;title\x07 \x1b[2J [site](http://example.com/a) &#x202e; <b>tag</b>"
GATED = r"printf 'li%s\033]52;c;eA==\007\n' ve; until [ -e go ]; do sleep .02; done"


def chat(user, url):
    return Terminal(user, "chat", "--server", url, "--session", "s")


def prompts(server):
    with jackline.sync.connect(server.url) as client:
        return [entry["text"] for entry in client.session("s").history().entries if entry["type"] == "user"]


def test_two_viewers_stream_approve_steer_and_abort(user):
    script = [
        call("bash", command=GATED) | {"text": f"A **bold** plan.\n\n{NASTY}"},
        call("write", path="a.txt", content="fresh\n"),
        {"failures": [{"kind": "stall", "text": "First block.\n\nSecond block.\nHalf an"}]},
    ]
    with ServerThread(script) as server, chat(user, server.url) as one, chat(user, server.url) as two:
        one.sees("● connected", "scripted model")
        two.sees("● connected")
        two.type("no hurry")
        two.sees("> no hurry")
        one.type("Line one\x1b\rline two\r")
        two.sees("> Line one\n  line two", "A bold plan.", "Allow it?", "<b>tag</b>", "http://example.com/a")
        two.type("\r")  # begun before the question, so it steers, and does not deny
        one.sees("steering: no hurry", "Allow it?")
        two.type("y")
        two.sees("> y\n")
        one.type("y\r")
        one.sees("│ live", "Working")
        (server.workspace / "go").touch()
        two.sees("Allow write?", "+fresh", "Allow it?")
        two.type("\r")  # its "y" was for the first question
        two.sees("That question is closed")
        assert not (server.workspace / "a.txt").exists()
        two.type("\x03y\r")
        one.sees("First block.", "Half an", "Working")
        one.type("\x1b")
        for viewer in (one, two):
            text = viewer.sees("Aborted.", without=["Working"])
            assert [text.count(part) for part in ("│ live", "+fresh", "First block.", "Half an")] == [1, 1, 1, 1]
            assert not re.search(rb"\x1b\]|\x07|\x1b\[2J|\xe2\x80\xae", viewer.raw)
        assert prompts(server) == ["Line one\nline two", "no hurry"]

        one.type("/usage\r/model\r/compact\r")
        one.sees("from the cache", "Model: script:")
        one.type("/fork Copy\r")
        one.sees(re.compile(r"Session s\n.*\nSession .*● connected", re.DOTALL))
        one.type("/sessions\r")
        one.sees("this one  Copy")
        one.type("unsent\x04")
        one.sees("Your draft is kept.")
        assert one.process.wait(30) == 0


def test_cut_link_lost_reply_kill_and_restart(user):
    script = [{"text": f"Answer {number}."} for number in range(4)] + [call("bash", command="echo x >> log"), {}]
    with ServerThread(script) as server, BlockingRelay(server.url) as relay:
        with chat(user, relay.url) as first:
            first.sees("● connected")
            relay.down()
            first.sees("Connection lost", "stale")
            first.type("offline\r")
            first.sees("> offline\n  waiting to be sent", without=["outcome unknown"])
            relay.up()
            first.sees("Answer 0.", without=["Connection lost", "Working", "sending"])

            relay.lose_reply("prompt")
            first.type("lost reply\r")
            first.sees("Settled", "Answer 1.", without=["outcome unknown", "Connection lost", "Working"])

            # While every question about the receipt is cut off too, the outcome stays unknown on a good link.
            relay.lose_reply("prompt")
            for _ in range(100):
                relay.cut_request("resolve")
            first.type("in doubt\rnext dra")
            first.sees("> in doubt\n  ? outcome unknown", "Answer 2.", "> next dra", without=["Connection lost"])

        with chat(user, server.url) as second:  # the first was killed
            second.sees("> in doubt\n  ? outcome unknown", "> next dra", "Enter alone")
            second.type("ft\r")
            second.sees("> next draft\n  waiting to be sent")
            second.type("\r")
            second.sees("Settled", "Answer 3.", without=["outcome unknown", "Working"])
            second.type("last\r")
            second.sees("Allow it?")
            server.crash()
            second.sees("Connection lost")
            server.restart()
            second.sees("Allow it?", without=["Connection lost"])
            second.type("y\r")
            text = second.sees("● bash", without=["Working"])
            assert [text.count(part) for part in ("> in doubt", "Answer 3.", "Allow bash?")] == [1, 1, 1]
        assert prompts(server) == ["offline", "lost reply", "in doubt", "next draft", "last"]
        assert (server.workspace / "log").read_text() == "x\n"


def test_ask_shows_tools_on_a_terminal_and_keeps_stdout_to_the_answer(user):
    script = [call("bash", command=GATED), call("write", path="a.txt", content="fresh\n"), {"text": "Done."}]
    with ServerThread(script, approve="all") as server:
        with Terminal(user, "ask", "--server", server.url, "Go", stdout=subprocess.PIPE) as ask:
            ask.sees("● bash", "│ live")
            (server.workspace / "go").touch()
            assert ask.sees("+fresh").count("│ live") == 1
            assert b"\x1b]" not in ask.raw
            assert ask.process.stdout.read() == "Done.\n"


def test_chat_refuses_a_pipe(user):
    assert "jackline ask" in user.run("chat", status=2).stderr


def test_history_a_reply_and_catching_up_after_an_outage(user):
    script = [call("ask_human", question="Which one?"), call("bash", command="true"), {"text": "Ok.", "repeat": True}]
    with ServerThread(script) as server, BlockingRelay(server.url) as relay, chat(user, relay.url) as one:
        one.sees("● connected")
        one.type("Go\x03/nope\r")
        one.sees("There is no /nope", "─\n> /nope\n─")
        one.type("\x03/mod\tscript:other\r")
        one.sees("Not done")
        one.type("\x1b[A" * 3)
        one.sees("─\n> Go\n─")
        one.type("\r")
        one.sees("Which one?", "Type your reply")
        one.type("The blue\r")
        one.sees("replied: The blue", "Allow it?")

        relay.down()
        one.sees("Connection lost")
        one.type("too late to steer\r")
        one.sees("waiting to be sent")
        with jackline.sync.connect(server.url) as client:
            session = client.session("s")
            session.run(session.history().entries[-1]["runId"]).abort()
            for number in range(30):  # more entries than the state holds
                session.prompt(f"missed {number}.").wait()
        relay.up()
        text = one.sees("> too late to steer\n\n  Ok.", "Aborted.")
        assert re.findall(r"missed (\d+)", text) == [str(number) for number in range(30)]


def test_a_viewer_of_one_session_lands_in_it_and_is_not_asked_to_answer(user, folder):
    socket, url = f"unix://{folder}/s.sock", f"ws://127.0.0.1:{free_port()}"
    with ServerThread([call("bash", command="true")], listen=[socket, url], approve="ask"):
        with jackline.sync.connect(socket) as client:
            session = client.create_session()
            session.prompt("Go")
        user.env["JACKLINE_TOKEN"] = token_for(socket, role="viewer", sessionId=session.id)
        with Terminal(user, "chat", "--server", url) as viewer:
            viewer.sees(session.id, "Read-only", "An operator must answer", without=["Allow it?"])
        user.env["JACKLINE_TOKEN"] = token_for(socket, role="viewer")
        with Terminal(user, "chat", "--server", url) as viewer:
            viewer.sees("cannot start a session", "--session")


def test_a_tools_client_is_missing_then_silent_then_back(user):
    script = [call("refund", order="A1"), call("final_answer", cents=5)]
    with (
        ServerThread(script, approve="all", client_tool_lease=0.5) as server,
        jackline.sync.connect(server.url) as client,
    ):
        session = client.create_session("s", tools=[refund])
        session.prompt("Go", output=TICKET)
        with chat(user, server.url) as terminal:
            terminal.sees("Waiting for a client", "client that serves refund", without=["Working"])
            come_back = claim_and_go_silent(session)
            terminal.sees("went silent", "d done", without=["Waiting for a client"])
            come_back()
            terminal.sees("is back", "Refunded late.", 'Result: {"cents": 5}', without=["d done"])


def test_a_commands_prefix_is_allowed(user):
    script = [call("bash", command="echo one"), call("bash", command="echo two"), {"text": "Both ran."}]
    with ServerThread(script) as server, chat(user, server.url) as one:
        one.sees("● connected")
        one.type("Go\r")
        one.sees("p [words] this prefix")
        one.type("p echo\r")
        one.sees("allowed commands that begin with: echo", "Both ran.")
