"""Start-up and memory of a server whose store has 10,000 sessions that wait for a person, beside an empty one's.

Run from the repository's root: python -m benchmarks.waiting

The scripted model asks each session's question, and the server is then killed.
Each figure is the median of five starts.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from jackline_protocol._services import AGENT, MANAGEMENT, SESSIONS
from tests.support.servers import ServerProcess

from ._crowd import Bare
from ._measure import header, over_the_floor

SESSION_COUNT = 10_000
AT_ONCE = 50
GOAL = 1.5
SCRIPT = [{"toolCalls": [{"name": "ask_human", "arguments": {"question": "Which one?"}}]}, {"text": "Done."}]


def count_waiting(server: ServerProcess) -> int:
    link, count, query = Bare(server.path), 0, {"limit": 1000}
    while query.get("cursor", 0) is not None:
        page = link.call(SESSIONS, "list", query)
        count += sum(session["status"] == "waiting" for session in page["sessions"])
        query["cursor"] = page["cursor"]
    return count


def fill(server: ServerProcess) -> None:
    for first in range(0, SESSION_COUNT, AT_ONCE):
        links = {f"s{number}": Bare(server.path) for number in range(first, first + AT_ONCE)}
        for step in range(3):
            for name, link in links.items():
                calls = (
                    (MANAGEMENT, "create", {"id": name}),
                    (MANAGEMENT, "attach", name),
                    (AGENT, "prompt", {"text": "Go."}),
                )
                link.send(*calls[step])
            for link in links.values():
                link.result()
        for link in links.values():
            link.socket.close()
    while count_waiting(server) < SESSION_COUNT:
        time.sleep(0.5)


def start_up(server: ServerProcess) -> tuple[float, float]:
    """Milliseconds to the first hello, and the MiB that are resident a second later."""
    began = time.perf_counter()
    with server:
        took = time.perf_counter() - began
        time.sleep(1)
        return took * 1000, psutil.Process(server.process.pid).memory_info().rss / 2**20


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="jl-") as one, tempfile.TemporaryDirectory(prefix="jl-") as other:
        empty, full = (ServerProcess(Path(name), "--idle-timeout", "2", script=SCRIPT) for name in (one, other))
        with empty, full:
            fill(full)
        rounds = [(*start_up(empty), *start_up(full)) for _ in range(5)]
        with full:
            assert count_waiting(full) == SESSION_COUNT
    least_time, least_memory, took, memory = map(statistics.median, zip(*rounds, strict=True))
    header("Empty")
    quick = over_the_floor(f"Start to first hello, {SESSION_COUNT:,} waiting", least_time, took, GOAL, "ms")
    return not (over_the_floor("Resident memory", least_memory, memory, GOAL, "MiB") and quick)


if __name__ == "__main__":
    sys.exit(main())
