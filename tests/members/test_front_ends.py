"""The commands with a member's token and with a guest's. The model is scripted."""

import pytest

import jackline.sync
from jackline_testing import ServerThread
from tests.acp_serve.editor import Editor
from tests.acp_serve.test_mcp_servers import editor_with, mcp
from tests.chat.terminal import Terminal
from tests.cli.user import call
from tests.support.network import free_port, token_for

OWNER_MUST = "The session's owner must answer this."
SCRIPT = [call("write", path="a", content="x"), call("ask_human", question="Which?"), {"text": "Done", "repeat": True}]


@pytest.fixture
def shop(user, folder):
    """A server whose `url` needs a token. `use` gives the user one, and `operator` is a client."""
    socket, url = f"unix://{folder}/s.sock", f"ws://127.0.0.1:{free_port()}"

    class Shop:
        def use(self, **token):
            user.env["JACKLINE_TOKEN"] = token_for(socket, "member", **token)

    with ServerThread(SCRIPT, listen=[socket, url], approve="ask"), jackline.sync.connect(socket) as operator:
        shop = Shop()
        shop.url, shop.socket, shop.operator = url, socket, operator
        yield shop


def test_an_operators_lists_say_whose_sessions_and_tokens_they_are(user, shop):
    def heading(server):
        return user.run("sessions", "--server", server).stdout.split()[:2]

    shop.operator.create_session()
    assert heading(shop.socket) == ["SESSION", "STATUS"]
    shop.use(principal="ann")
    user.run("ask", "--server", shop.url, "--detach", "Go")
    assert user.run("sessions", "--server", shop.socket).stdout.splitlines()[1].split()[1] == "ann"
    assert (heading(shop.socket), heading(shop.url)) == (["SESSION", "OWNER"], ["SESSION", "STATUS"])
    assert "(its own)" in user.run("token", "list", "--server", shop.socket).stdout


def test_a_guest_asks_in_its_session_and_is_offered_only_the_models_questions(user, shop):
    session = shop.operator.create_session()
    shop.use(sessionId=session.id)
    told = user.run("ask", "--server", shop.url, "--key", "k", "Go", status=4).stderr
    assert OWNER_MUST in told and "jackline answer" not in told

    editor = Editor(user, "--server", shop.url)
    editor.load(session.id)
    editor.until_text(OWNER_MUST)
    editor.quit()
    assert "session/request_permission" not in [message.get("method") for message in editor.seen]

    with Terminal(user, "chat", "--server", shop.url) as chat:
        chat.sees(OWNER_MUST, without=["Allow it?"])
        chat.type("yes\r")
        chat.sees("steering: yes")
        user.run("answer", "--server", shop.socket, "--detach", session.id, "allow")
        chat.sees("Type your reply")
        chat.type("Teal\r")
        chat.sees("Done")


def test_a_members_editor_starts_a_session_and_lends_its_tools_again_after_loading_it(user, shop):
    shop.use(principal="ann")
    editor = editor_with(user, shop, mcp())
    editor.new()
    editor.quit()
    again = editor_with(user, shop, mcp())
    again.load(editor.session)
    again.prompt("Go")
    again.asked("session/request_permission")
    again.quit()
    assert "on the server" in again.text() and "not used" not in again.text()
