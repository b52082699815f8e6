"""What the bridge adds to a token's delay from model to client, while many answers stream through it.

Run from the repository's root: python -m benchmarks.bridge [ROUNDS]

The load and the baseline are those of `streaming`: bare clients of the server itself. In the other rounds the same
clients read the AI SDK's stream, or AG-UI's, from `jackline bridge`. Each figure is the median of the rounds.

The baseline has two processes and a Unix socket. So what the bridge adds includes a hop over TCP, and on two cores the
wait for a core. A bridge that falls behind sends several tokens as one event, which lowers its CPU for a token: compare
that figure only between runs with similar delays.
"""

import json
import selectors
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tests.support.network import free_port, token_for

from ._crowd import allow_open_files
from ._measure import cpu_seconds, header, row
from ._mock_model import HEAD
from .streaming import ROUNDS, Figures, delays_of, jackline, measure

STREAMS = 100
GOAL_MS = 10
PATHS = {"AI SDK": "/ai-sdk/chat", "AG-UI": "/ag-ui"}


@contextmanager
def bridge_to(url: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "jackline_cli", "bridge", "--server", url, "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr is not None and b"listens" in (line := process.stderr.readline()), line
            yield process
        finally:
            process.kill()


def request(path: str, token: str, chat: str) -> bytes:
    """Its body has the fields of both protocols."""
    message = {"id": "m", "role": "user", "content": "Talk.", "parts": [{"type": "text", "text": "Talk."}]}
    body = json.dumps({"id": chat, "threadId": chat, "runId": "r", "messages": [message]})
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def through_the_bridge(path: str) -> Figures:
    """Its `cpu` is the bridge's."""
    with ExitStack() as held:
        model = held.enter_context(socket.create_server(("127.0.0.1", 0)))
        model.settimeout(60)
        clients, streams, port = held.enter_context(selectors.DefaultSelector()), [], free_port()
        with jackline(model.getsockname()[1]) as server, bridge_to(server.url, port) as bridge:
            token = token_for(server.url)
            for number in range(STREAMS):
                client = held.enter_context(socket.create_connection(("127.0.0.1", port)))
                client.sendall(request(path, token, f"chat-{number}"))
                assert (status := client.recv(12)) == b"HTTP/1.1 200", status
                clients.register(client, selectors.EVENT_READ, client)
                streams.append(held.enter_context(model.accept()[0]))
                streams[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                streams[-1].send(HEAD)
            time.sleep(0.5)
            before = cpu_seconds(bridge.pid)
            delays = delays_of(streams, clients)
            cpu = (cpu_seconds(bridge.pid) - before) / len(delays) * 1e6
    return Figures(cpu, statistics.median(delays), statistics.quantiles(delays, n=100)[-1])


def main(rounds: int) -> int:
    allow_open_files(2048)
    header("")
    results = [[measure(jackline, STREAMS), *map(through_the_bridge, PATHS.values())] for _ in range(rounds)]
    direct, *bridged = (
        Figures(*map(statistics.median, zip(*each, strict=True))) for each in zip(*results, strict=True)
    )
    row(f"{STREAMS} streams from the server itself: median delay", None, direct.median, "ms")
    met = True
    for name, figures in zip(PATHS, bridged, strict=True):
        met &= row(f"{name}: added to the median delay", None, figures.median - direct.median, "ms", GOAL_MS)
        row(f"{name}: delay, 99th percentile", None, figures.slow, "ms")
        row(f"{name}: the bridge's CPU for a token", None, figures.cpu, "µs")
    return not met


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else ROUNDS))
