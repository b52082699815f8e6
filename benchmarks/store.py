"""Stored changes a second, beside a bare SQLite loop that syncs each commit.

Run from the repository's root: python -m benchmarks.store

Each client is a bare connection with a session of its own, and sends its next change when the last is answered. A
change stores an entry and a receipt. The loop inserts one row a commit, on the same disk and with the same settings.
Set TMPDIR to choose the disk.
"""

import secrets
import selectors
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from jackline_protocol._receipts import receipt_id
from jackline_protocol._services import MANAGEMENT, PROBE
from tests.support.servers import ServerProcess

from ._crowd import Bare
from ._measure import cpu_seconds, header, row

SECONDS = 3
GOALS = {1: None, 100: 1}  # only shared syncs can outrun the loop


def bare_rate(path: Path) -> float:
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; CREATE TABLE t (body)")
        start, commits = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < SECONDS:
            db.execute("INSERT INTO t VALUES (?)", (f'{{"type":"probe.increment","counter":{commits}}}',))
            commits += 1
    return commits / elapsed


def increment(link: Bare) -> None:
    link.send(PROBE, "increment", request_id=receipt_id(secrets.token_hex(8), secrets.token_hex(16)))


def served_rate(server: ServerProcess, clients: int) -> tuple[float, float]:
    """Changes a second, and the server's CPU seconds for each."""
    counters = {Bare(server.path): 0 for _ in range(clients)}
    with selectors.DefaultSelector() as selector:
        for link in counters:
            link.call(MANAGEMENT, "attach", link.create())
            selector.register(link.socket, selectors.EVENT_READ, link)
        start, cpu = time.perf_counter(), cpu_seconds(server.process.pid)
        for link in counters:
            increment(link)
        while selector.get_map():
            for ready, _ in selector.select():
                link = ready.data
                counters[link] += 1
                assert link.result() == counters[link]
                if time.perf_counter() - start < SECONDS:
                    increment(link)
                else:
                    selector.unregister(link.socket)
                    link.socket.close()
    changes = sum(counters.values())
    return changes / (time.perf_counter() - start), (cpu_seconds(server.process.pid) - cpu) / changes


def main() -> int:
    met = []
    header("Bare SQLite")
    with tempfile.TemporaryDirectory(prefix="jl-") as name, ServerProcess(Path(name), "--probe") as server:
        bare = bare_rate(Path(name, "bare.db"))
        for clients, goal in GOALS.items():
            rate, cpu = served_rate(server, clients)
            who = "1 client" if clients == 1 else f"{clients} clients"
            met.append(row(f"Stored changes, {who}", bare, rate, "a second", goal, more_is_better=True))
            row(f"Server CPU per stored change, {who}", None, cpu * 1e6, "µs")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
