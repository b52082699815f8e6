import json
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import pytest
import uvicorn

import jackline.sync
from jackline_bridge import create_app
from jackline_testing import ServerThread
from tests.support.network import token_for


@pytest.fixture(scope="session")
def node(node_programs):
    """Call it with the body of an async function, and with values for it. Its globals last from call to call."""
    programs = node_programs("bridge")
    source = Path(__file__).with_name("peer.mjs").read_text()
    command = ["node", "--input-type=module", "--eval", source]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=programs.folder, env=programs.env, **pipes) as process:

        def run(code, **values):
            print(json.dumps({"code": code, "values": values}), file=process.stdin, flush=True)
            outcome = json.loads(process.stdout.readline())
            assert "error" not in outcome, outcome["error"]
            assert outcome["warnings"] == []
            return outcome.get("value")

        yield run
        process.kill()


@contextmanager
def serving(app):
    """Gives the URL of an ASGI app that runs on a thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=0))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class Site:
    """A server with a scripted model and the tool `refund`, and a bridge to it."""

    def __init__(self, stack, script, bridge, **settings):
        self.refunds = []
        self.may_refund = threading.Event()
        self.may_refund.set()

        @jackline.tool(risk="execute")
        def refund(order: str) -> str:
            """Refund an order."""
            self.refunds.append(order)
            self.may_refund.wait()
            return f"Refunded {order}."

        self.stack = stack
        self.server = stack.enter_context(ServerThread(script, tools=[refund], **settings))
        stack.callback(self.may_refund.set)
        self.client = stack.enter_context(jackline.sync.connect(self.server.url))
        self.token = self.token_for("operator")
        self.url = self.serve(create_app(self.server.url, **bridge))
        self.http = stack.enter_context(httpx2.Client(base_url=self.url, trust_env=False, timeout=30))
        self.http.headers["authorization"] = f"Bearer {self.token}"

    def serve(self, app):
        return self.stack.enter_context(serving(app))

    def token_for(self, role, **options):
        return token_for(self.server.url, role, **options)

    def stored(self, kind, session="c"):
        entries = self.client.session(session).history(whole=True, limit=1000).entries
        return [entry for entry in entries if entry["type"] == kind]


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *script, bridge=None, **settings: Site(stack, script, bridge or {}, **settings)
