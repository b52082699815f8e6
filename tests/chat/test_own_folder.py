"""Chat with the user's own server. The model is scripted."""

import json

import jackline.sync
from tests.chat.terminal import Terminal
from tests.cli.test_jobs import GIF, own
from tests.cli.user import call


def test_continue_takes_this_folders_latest_session(user):
    user.plays({"text": "Hi.", "repeat": True})
    for name in ("other", "empty"):
        (user.project / name).mkdir()
    for session, folder in (("used-last", "."), ("made-last", "."), ("used-last", "."), ("elsewhere", "other")):
        user.run("ask", "--session", session, "--workspace", folder, "Go")
    with Terminal(user, "chat", "--continue") as chat:
        chat.sees("Session used-last")
    with Terminal(user, "chat", "--continue", cwd=user.project / "empty") as chat:
        chat.sees("so this is a new one", "● connected")
    assert len(json.loads(user.run("sessions", "--json").stdout)) == 4


def test_ctrl_c_stops_a_command_that_has_the_chats_variables_and_then_leaves(user):
    user.plays(call("bash", command='echo "<$TOKEN>"; sleep 60'))
    user.run("sessions")
    user.env["TOKEN"] = "mine"
    (user.project / "a.gif").write_bytes(GIF)
    with Terminal(user, "chat", "--session", "s", "--approve", "all", "--max-time", "50", "--image", "a.gif") as chat:
        chat.sees("takes 1 image", "● connected")
        chat.type("Go\r")
        chat.sees("<mine>", "Working", without=["takes 1 image"])
        chat.type("\x03")
        chat.sees("Aborted.", without=["Working"])
        chat.type("\x03")
        chat.sees("To come back", without=["The run goes on"])
        assert chat.process.wait(30) == 0
    with jackline.sync.connect(own(user)) as client:
        session = client.session("s")
        (message,) = [entry for entry in session.history(whole=True).entries if entry["type"] == "user"]
        assert (len(message["images"]), session.configure()["max_time"]) == (1, 50)
