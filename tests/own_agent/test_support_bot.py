"""The example as a process of its own, with the scripted model, and a fault in mid-refund."""

import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import httpx2
import pytest

import jackline.sync
from examples.embedding import support_bot
from jackline_testing import BlockingRelay
from tests.agent.helpers import calling
from tests.support.servers import ServerProcess

TICKET = {"reply": "Refunded.", "outcome": "refunded"}
SCRIPT = [calling("look_up", order="A1"), calling("refund", order="A1"), calling("final_answer", **TICKET)]


def patiently(attempt):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(httpx2.TransportError, sqlite3.OperationalError):
            if found := attempt():
                return found
        time.sleep(0.01)
    raise AssertionError("it never happened")


@pytest.mark.parametrize("victims", [["app"], ["server"], ["link"], ["app", "server"]], ids="+".join)
def test_a_refund_that_is_cut_off_is_paid_once(folder, victims):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def start_app():
        app = subprocess.Popen([sys.executable, support_bot.__file__, relay.url, folder / "ledger", str(port)])
        held.enter_context(app)
        held.callback(app.kill)
        return app

    def post():
        request = {"json": {"text": "Broken"}, "headers": {"Idempotency-Key": "k"}, "timeout": 60}
        return httpx2.post(f"http://127.0.0.1:{port}/chat/7", trust_env=False, **request).json()

    def refunds():
        with closing(sqlite3.connect(folder / "ledger")) as db:
            return db.execute("SELECT order_id, cents FROM refunds").fetchall()

    with ThreadPoolExecutor() as threads, ExitStack() as held:
        server = held.enter_context(ServerProcess(folder, "--client-tool-lease", 1, script=SCRIPT))
        relay = held.enter_context(BlockingRelay(server.url))
        app = start_app()
        answer = threads.submit(patiently, post)
        patiently(refunds)
        if "app" in victims:
            app.kill()
            app.wait()
        if "server" in victims:
            server.kill()
            server.start()
        if "link" in victims:
            relay.cut()
        if "app" in victims:
            start_app()
        assert (answer.result(), refunds()) == (TICKET, [("A1", 4900)])
        with jackline.sync.connect(server.url) as client:
            stored = client.session("customer-7").history(whole=True).entries
    assert [each["task"] for each in stored if each["type"] == "tool_offer"] == [
        *("run", "run"),
        *["verify"] * ("app" in victims),
    ]
    assert [each["tool"] for each in stored if each["type"] == "tool_result"] == ["look_up", "refund", "final_answer"]
