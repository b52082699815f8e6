"""A server for the console to talk to, and what a person does on its page. The model is scripted."""

import tempfile
import time

import jackline.events
import jackline.sync
from jackline_testing import ServerThread
from tests.support.network import free_port, token_for
from tests.web.browser import TcpRelay

ECHO = {"text": "Scripted answer.", "usage": {"input": 1200, "output": 7}, "repeat": True}


def call(name, **arguments):
    return {"toolCalls": [{"name": name, "arguments": arguments}]}


class Site:
    """A server behind a relay, once `start` has given it a script."""

    def __init__(self, stack):
        self._stack = stack
        self.relay = stack.enter_context(TcpRelay(free_port()))

    def start(self, *turns, **settings):
        socket = f"unix://{self._stack.enter_context(tempfile.TemporaryDirectory(dir='/tmp'))}/s.sock"
        listen = [socket, f"ws://127.0.0.1:{self.relay.target}"]
        server = ServerThread([*turns, ECHO], listen=listen, origin=[self.relay.origin], **settings)
        self.server = self._stack.enter_context(server)
        self.socket = socket
        self.tokens = {role: token_for(socket, role=role) for role in ("operator", "viewer")}
        self.client = self._stack.enter_context(jackline.sync.connect(socket))
        return self.client.create_session()


def box(page):
    return page.get_by_role("textbox", name="Message")


def say(page, text):
    box(page).fill(text)
    box(page).press("Enter")


def press(page, name):
    page.bring_to_front()  # a click waits for two frames, and a tab behind another draws one a second
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, item):
    press(page, "Session menu")
    press(page, item)


def entries(session, kind):
    return [entry for entry in session.history(whole=True).entries if entry["type"] == kind]


def until_waiting(run):
    next(event for event in run.events() if isinstance(event, jackline.events.Question))
    return run


def prompts(session):
    return [entry["text"] for entry in entries(session, "user")]


def until_stored(session):
    deadline = time.monotonic() + 20
    while not prompts(session):
        assert time.monotonic() < deadline
        time.sleep(0.02)
