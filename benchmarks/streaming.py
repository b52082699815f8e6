"""What a streamed token costs beside the floor, and its delay from model to client while many sessions stream.

Run from the repository's root: python -m benchmarks.streaming

This process is both the model and the clients, so that it takes one core and leaves the other to the server. Each
session gets 20 tokens a second, evenly spread, and each token is the time at which it was sent. Each figure is the
median of three rounds on fresh servers. The most sessions are found in steps of 50, with one round each.
"""

import re
import selectors
import socket
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

from jackline_protocol._services import AGENT, CONTROL, MANAGEMENT, TRANSCRIPT
from tests.support.servers import ServerProcess

from ._agents import our_server
from ._crowd import Bare, allow_open_files
from ._floor import Running, floor_server
from ._measure import cpu_seconds, header, over_the_floor, row, skeleton_rows
from ._mock_model import HEAD, event
from ._skeleton import skeleton_server

SESSIONS = 200
STEP = 50  # of the search for the most sessions
MOST = 2000
RATE = 20
SECONDS = 5
ROUNDS = 3
GOAL_MS = 50
GOAL_OVER_FLOOR = 2
_STAMP = re.compile(rb"<(\d{20})>")
_TOKEN = event({"content": f"<{0:020}>"}).replace(b"0" * 20, b"%020d")

Start = Callable[[int], AbstractContextManager[ServerProcess | Running]]  # takes the model's port


class Figures(NamedTuple):
    cpu: float  # the server's microseconds for a token
    median: float  # milliseconds
    slow: float


def jackline(model_port: int) -> AbstractContextManager[ServerProcess]:
    return our_server(f"http://127.0.0.1:{model_port}/v1")


def begin_answer(link: Bare, model: socket.socket) -> socket.socket:
    """Returns the model's end of the session's stream."""
    link.call(MANAGEMENT, "attach", link.create())
    link.call(CONTROL, "subscribe", "s", TRANSCRIPT, "singleton")
    link.call(AGENT, "prompt", {"text": "Talk."})
    stream, _ = model.accept()
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stream.send(HEAD)
    return stream


def delays_of(streams: list[socket.socket], clients: selectors.BaseSelector) -> list[float]:
    total, sent, delays, began = len(streams) * RATE * SECONDS, 0, [], time.monotonic()
    while len(delays) < total:
        assert time.monotonic() < began + SECONDS + 60, f"{total - len(delays)} tokens were lost"
        while sent < min(total, (time.monotonic() - began) * len(streams) * RATE):
            streams[sent % len(streams)].sendall(_TOKEN % time.monotonic_ns())
            sent += 1
        for key, _ in clients.select(0.001):
            stamps, now = _STAMP.findall(key.data.recv(2**20)), time.monotonic_ns()
            delays += [(now - int(stamp)) / 1e6 for stamp in stamps]
    return delays


def measure(start: Start, sessions: int) -> Figures:
    with ExitStack() as held:
        model = held.enter_context(socket.create_server(("127.0.0.1", 0)))
        clients, streams = held.enter_context(selectors.DefaultSelector()), []
        with start(model.getsockname()[1]) as server:
            for _ in range(sessions):
                link = Bare(server.path)
                streams.append(held.enter_context(begin_answer(link, model)))
                clients.register(link.socket, selectors.EVENT_READ, held.enter_context(link.socket))
            time.sleep(0.5)
            before = cpu_seconds(server.process.pid)
            delays = delays_of(streams, clients)
            cpu = (cpu_seconds(server.process.pid) - before) / len(delays) * 1e6
    return Figures(cpu, statistics.median(delays), statistics.quantiles(delays, n=100)[-1])


def medians(sessions: int, *servers: Start) -> list[Figures]:
    """The servers take turns."""
    rounds = [[measure(start, sessions) for start in servers] for _ in range(ROUNDS)]
    return [Figures(*map(statistics.median, zip(*each, strict=True))) for each in zip(*rounds, strict=True)]


def main() -> int:
    allow_open_files(8192)
    header("Floor")
    floor, skeleton, ours = medians(SESSIONS, floor_server, skeleton_server, jackline)
    cheap = over_the_floor(f"{SESSIONS} sessions: server CPU for a token", floor.cpu, ours.cpu, GOAL_OVER_FLOOR)
    row(f"{SESSIONS} sessions: median delay", None, ours.median, "ms")
    row(f"{SESSIONS} sessions: delay, 99th percentile", None, ours.slow, "ms")
    fuller_skeleton, more = medians(2 * SESSIONS, skeleton_server, jackline)
    prompt = row(f"{2 * SESSIONS} sessions: delay, 99th percentile", None, more.slow, "ms", GOAL_MS)
    row("The same for the skeleton", None, fuller_skeleton.slow, "ms")
    held = 2 * SESSIONS if prompt else SESSIONS if ours.slow <= GOAL_MS else 0
    while held < MOST and measure(jackline, held + STEP).slow <= GOAL_MS:
        held += STEP
    row(f"The most sessions with that under {GOAL_MS} ms", None, held, "sessions")
    skeleton_rows({f"A token, {SESSIONS} sessions": (floor.cpu, skeleton.cpu)})
    return not (cheap and prompt)


if __name__ == "__main__":
    sys.exit(main())
