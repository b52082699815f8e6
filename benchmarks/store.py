"""What a stored change costs, beside the floor, the skeleton and a bare SQLite loop that syncs each commit.

Run from the repository's root: python -m benchmarks.store

Each client is a bare connection with a session of its own, and sends its next change when the last is answered. A
change stores an entry and a receipt under a random key. Each figure is the median of three rounds on fresh servers,
which take turns. Set TMPDIR to choose the disk. PostgreSQL is measured too where it is installed.
"""

import secrets
import selectors
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import cbor2

from jackline_protocol._codec import encode_payload, request_frame
from jackline_protocol._receipts import receipt_id
from jackline_protocol._services import MANAGEMENT, PROBE
from tests.support.postgres import Postgres, find_programs
from tests.support.servers import ServerProcess

from ._crowd import Bare
from ._floor import Running, floor_server
from ._measure import cpu_seconds, header, over_the_floor, row, skeleton_rows
from ._skeleton import skeleton_server

SECONDS = 2
ROUNDS = 3
GOALS = {1: 1.3, 100: 2}  # by the number of clients: times the floor's CPU
_INCREMENT = encode_payload({"serviceId": PROBE, "member": "increment", "args": []})


class Figures(NamedTuple):
    rate: float  # changes a second
    cpu: float  # the server's microseconds for each


def bare_rate() -> float:
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; CREATE TABLE t (body)")
        start, commits = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < SECONDS:
            db.execute("INSERT INTO t VALUES (?)", (f'{{"type":"probe.increment","counter":{commits}}}',))
            commits += 1
    return commits / elapsed


@contextmanager
def our_server(*flags: str) -> Iterator[ServerProcess]:
    with tempfile.TemporaryDirectory(prefix="jl-") as folder, ServerProcess(Path(folder), "--probe", *flags) as server:
        yield server


def increment(link: Bare, target: bytes) -> None:
    link.socket.send(request_frame(receipt_id(secrets.token_hex(8), secrets.token_hex(16)), target, _INCREMENT))


def measure(server: ServerProcess | Running, clients: int) -> Figures:
    counters = {Bare(server.path): 0 for _ in range(clients)}
    with selectors.DefaultSelector() as selector:
        for link in counters:
            link.call(MANAGEMENT, "attach", link.create())
            selector.register(link.socket, selectors.EVENT_READ, (link, encode_payload(link.target)))
        start, cpu = time.perf_counter(), cpu_seconds(server.process.pid)
        for key in selector.get_map().values():
            increment(*key.data)
        while selector.get_map():
            for key, _ in selector.select():
                link = key.data[0]
                counters[link] += 1
                assert cbor2.loads(link.socket.recv(4096)[4:])["result"] == counters[link]
                if time.perf_counter() - start < SECONDS:
                    increment(*key.data)
                else:
                    selector.unregister(link.socket)
    changes = sum(counters.values())
    return Figures(changes / (time.perf_counter() - start), (cpu_seconds(server.process.pid) - cpu) / changes * 1e6)


def medians(rounds: list[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*rounds, strict=True)))


def on_sqlite(clients: int) -> tuple[Figures, Figures, Figures]:
    """The floor's figures, the skeleton's, and ours."""
    floor, skeleton, ours = [], [], []
    for _ in range(ROUNDS):
        for start, rounds in ((floor_server, floor), (skeleton_server, skeleton), (our_server, ours)):
            with start() as server:
                rounds.append(measure(server, clients))
    return medians(floor), medians(skeleton), medians(ours)


def who(clients: int) -> str:
    return "1 client" if clients == 1 else f"{clients} clients"


def main() -> int:
    figures = {clients: on_sqlite(clients) for clients in GOALS}
    header("Floor")
    met = [
        over_the_floor(f"Server CPU for a stored change, {who(clients)}", floor.cpu, ours.cpu, GOALS[clients])
        for clients, (floor, _, ours) in figures.items()
    ]
    skeleton_rows({f"A stored change, {who(n)}": (floor.cpu, bones.cpu) for n, (floor, bones, _) in figures.items()})
    print()
    header("Bare SQLite")
    bare = statistics.median(bare_rate() for _ in range(ROUNDS))
    for clients, (*_, ours) in figures.items():
        goal = 1 if clients > 1 else None  # only shared syncs can outrun the loop
        met.append(row(f"Stored changes, {who(clients)}", bare, ours.rate, "a second", goal, more_is_better=True))
    row("The skeleton's changes, 100 clients", bare, figures[100][1].rate, "a second", more_is_better=True)
    if find_programs() is not None:
        with Postgres(durable=True) as postgres, our_server("--database", postgres.new_database()) as node:
            for clients in GOALS:
                rate, cpu = medians([measure(node, clients) for _ in range(ROUNDS)])
                row(f"On PostgreSQL: stored changes, {who(clients)}", None, rate, "a second")
                row(f"On PostgreSQL: the node's CPU for each, {who(clients)}", None, cpu, "µs")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
