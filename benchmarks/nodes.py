"""Nodes on PostgreSQL: the time of a takeover, the cost of the extra hop, and the load on the database.

Run from the repository's root: python -m benchmarks.nodes

Two nodes with the default lease and a throwaway PostgreSQL share this machine. The model is scripted.
"""

import secrets
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import psycopg

import jackline.events
import jackline.sync
from jackline_protocol._receipts import receipt_id
from jackline_protocol._services import CONTROL, MANAGEMENT, PROBE
from tests.support.postgres import Postgres
from tests.support.servers import ServerProcess

from ._crowd import Bare, allow_open_files
from ._measure import cpu_seconds, header, row

TAKEOVER_GOAL = 10
TAKEOVERS = 3
CALLS = 500
RUNS = 30
IDLE_SESSIONS = 500
IDLE_SECONDS = 4
SCRIPT = [
    {"toolCalls": [{"name": "bash", "arguments": {"command": "true"}}]},
    {"text": "It is done."},
    # A session's second run hangs in its model call until another node takes the session and asks again.
    {"failures": [{"kind": "stall", "text": "Wait."}], "text": "It is done again."},
]


def attached(node: ServerProcess, session: str | None = None) -> tuple[Bare, str]:
    link = Bare(node.path)
    session = session or link.create()
    link.call(MANAGEMENT, "attach", session)
    return link, session


def increment(link: Bare) -> None:
    link.send(PROBE, "increment", request_id=receipt_id(secrets.token_hex(8), secrets.token_hex(16)))
    link.result()


def median_ms(call: Callable[[], object]) -> float:
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def hop(owner: ServerProcess, other: ServerProcess) -> None:
    near, session = attached(owner)
    far, _ = attached(other, session)
    for way, link in {"at the owner": near, "through another node": far}.items():
        row(f"A read {way}, median", None, median_ms(lambda link=link: link.call(CONTROL, "catalogue")), "ms")
        before = cpu_seconds(owner.process.pid) + cpu_seconds(other.process.pid)
        row(f"A stored change {way}, median", None, median_ms(lambda link=link: increment(link)), "ms")
        used = cpu_seconds(owner.process.pid) + cpu_seconds(other.process.pid) - before
        row(f"Nodes' CPU for a stored change {way}", None, used / CALLS * 1e3, "ms")
    near.socket.close()
    far.socket.close()


def load(db: psycopg.Connection, node: ServerProcess, what: str, count: int, work: Callable[[], object]) -> None:
    """Do `work` `count` times, and print what each cost."""
    postmaster = psutil.Process(db.info.backend_pid).parent()

    def meters() -> list[float]:
        query = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_current_wal_lsn() - '0/0'"
        transactions, wal = db.execute(query).fetchone()
        cpu = sum(cpu_seconds(process.pid) for process in postmaster.children())
        return [transactions, float(wal) / 1e3, cpu * 1e3, cpu_seconds(node.process.pid) * 1e3]

    before = meters()
    for _ in range(count):
        work()
    units = {"write transactions": "", "WAL": "KB", "database CPU": "ms", "one node's CPU": "ms"}
    for (meter, unit), old, new in zip(units.items(), before, meters(), strict=True):
        row(f"{what}: {meter}", None, (new - old) / count, unit)


def loads(db: psycopg.Connection, node: ServerProcess) -> None:
    load(db, node, "A second with no session", IDLE_SECONDS, lambda: time.sleep(1))
    with ExitStack() as stack:
        for _ in range(IDLE_SESSIONS):
            link, _ = attached(node)
            stack.enter_context(closing(link.socket))
        time.sleep(1)
        load(db, node, f"A second with {IDLE_SESSIONS} idle sessions open", IDLE_SECONDS, lambda: time.sleep(1))
        load(db, node, "A stored change", CALLS, lambda: increment(link))
    with jackline.sync.connect(node.url) as client:
        sessions = [client.create_session(approve="all") for _ in range(RUNS + 1)]

        def run() -> None:
            assert sessions.pop().prompt("Go").wait().stop_reason == "complete"

        run()  # the first pays for imports
        load(db, node, "A run with one tool call", RUNS, run)
    query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
    row("Database connections for a node", None, db.execute(query).fetchone()[0] / 2, "")


def takeover(db: psycopg.Connection, owner: ServerProcess, other: ServerProcess, how: int) -> tuple[float, float]:
    """Seconds until a change works again through the other node, and until a session with no client has a new owner.

    That session is in a model call, since one that is idle or waits for a person gets no owner until it is needed.
    """
    with jackline.sync.connect(owner.url) as client:
        alone = client.create_session(approve="all")
        alone.prompt("Go").wait()
        next(event for event in alone.prompt("Again").events() if isinstance(event, jackline.events.Text))
    holder, session = attached(owner)
    query = "SELECT owner FROM sessions WHERE id = %s"
    (epoch,) = db.execute(query, [alone.id]).fetchone()
    with closing(holder.socket), jackline.sync.connect(other.url, on_unknown="resolve") as client:
        watched = client.session(session)
        watched.call(PROBE, "increment")
        with ThreadPoolExecutor(1) as thread:
            start = time.perf_counter()

            def adoption() -> float:
                while db.execute(query, [alone.id]).fetchone()[0] in (epoch, None):
                    assert time.perf_counter() - start < 60, "no node took the session"
                    time.sleep(0.02)
                return time.perf_counter() - start

            adopted = thread.submit(adoption)
            owner.stop(how)
            watched.call(PROBE, "increment")
            served = time.perf_counter() - start
    owner.start()
    return served, adopted.result()


def main() -> int:
    allow_open_files(IDLE_SESSIONS + 200)
    met = []
    header("")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp")))
        url = stack.enter_context(Postgres(durable=True)).new_database()
        flags = ("--probe", "--database", url, "--data", folder / "data", "--workspace", folder)
        nodes = []
        for name in "ab":
            (folder / name).mkdir()
            nodes.append(stack.enter_context(ServerProcess(folder / name, *flags, script=SCRIPT)))
        db = stack.enter_context(psycopg.connect(url, autocommit=True))
        for name, how in {"kill -9": signal.SIGKILL, "SIGTERM": signal.SIGTERM}.items():
            times = [takeover(db, *nodes, how) for _ in range(TAKEOVERS)]
            for case, seconds in zip(
                ("a client's change works", "a lone session is taken"), zip(*times, strict=True), strict=True
            ):
                met.append(
                    row(f"From {name} until {case}, worst of {TAKEOVERS}", None, max(seconds), "s", TAKEOVER_GOAL)
                )
        hop(*nodes)
        loads(db, nodes[0])
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
