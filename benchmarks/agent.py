"""What a session and an answer cost, beside Pi's full agent server. The model is a mock in another process.

Run from the repository's root: python -m benchmarks.agent

To run Pi, set PI_AGENT to a folder where npm has installed @earendil-works/pi-coding-agent 0.85.0, and put Node 22 on
the PATH. Otherwise its figures are those of one earlier run, and their rows say so. CPU and memory (proportional set)
are summed over a server's processes, after a first session and turn.
"""

import json
import os
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import trio

from jackline_protocol._services import AGENT
from jackline_server._store import journal
from jackline_server._store.database import FILE_NAME, SqliteSql
from tests.support.servers import ServerProcess

from ._agents import Agent, our_server, pi_server
from ._measure import header, row
from ._mock_model import asking_for, mock_model


class Costs(NamedTuple):
    create_ms: float
    session_kb: float
    answer_cpu_ms: float
    answer_kb: float


PI_RECORDED = Costs(800, 54_000, 4000, 281)  # the low end, where there was a range
PI_RECORDED_ATTACH_MS = 181
RECORDED = " (Pi: measured once, on another run)"
SIZES = (1000, 100_000)
RESTARTS = 5


async def measure(agent: Agent, sessions: int) -> Costs:
    first = await agent.connect()
    await agent.create(first)
    await agent.turn(first, asking_for(1, 0))
    cpu, received = agent.cpu(), first.received
    await agent.turn(first, asking_for(2000, 2))
    cpu, received = agent.cpu() - cpu, first.received - received

    memory, links, times = agent.memory(), [], []
    for _ in range(sessions):
        links.append(link := await agent.connect())
        start = time.perf_counter()
        await agent.create(link)
        times.append(time.perf_counter() - start)
        await agent.turn(link, asking_for(1, 0))
    memory = (agent.memory() - memory) / sessions
    return Costs(statistics.median(times) * 1000, memory / 1000, cpu * 1000, received / 1000)


async def begin(agent: Agent) -> None:
    link = await agent.connect()
    await agent.create(link, "warm-up")
    for size in SIZES:
        await agent.create(link := await agent.connect(), str(size))
        await agent.turn(link, asking_for(200, 0))


def fill(server: ServerProcess) -> None:
    """Repeat each session's one real run, straight in the store."""
    with closing(sqlite3.connect(server.data / FILE_NAME, factory=SqliteSql)) as db, db:
        for size in SIZES:
            session = journal.find_session(db, str(size))
            query = "SELECT body FROM entries WHERE incarnation = ? AND type IN (?, ?, ?, ?) ORDER BY id"
            found = db.execute(query, (session.incarnation, "run_start", "user", "assistant", "run_end"))
            run, rows = [json.loads(body) for (body,) in found], []
            while (last := session.last_entry + len(rows)) < size:
                for number, entry in enumerate(run, last + 1):
                    body = json.dumps(entry | {"id": number, "runId": f"{last:016x}"})
                    rows.append(journal.EntryRow(number, entry["type"], f"{last:016x}", body))
            journal.append(db, session.epoch, [journal.AppendEntries(session.incarnation, rows, session.updated_at)])


async def checkpoint(agent: Agent) -> None:
    """One change makes the server store the checkpoint that real runs would have left."""
    for size in SIZES:
        await agent.attach(link := await agent.connect(), str(size))
        await link.call(link.session, AGENT, "configure", {"maxTurns": 100})


async def attach_cold(agent: Agent) -> list[tuple[float, float]]:
    await agent.attach(await agent.connect(), "warm-up")
    results = []
    for size in SIZES:
        link, start = await agent.connect(), time.perf_counter()
        await agent.attach(link, str(size))
        results.append(((time.perf_counter() - start) * 1000, link.received / 1000))
    return results


def restarted(server: ServerProcess) -> Agent:
    server.stop()
    with closing(sqlite3.connect(server.data / FILE_NAME, factory=SqliteSql)) as db, db:
        # As after a session's idle time. A server opens the active ones as it starts, which would hide the cost.
        db.execute("UPDATE sessions SET active = 0")
    return Agent(server.path, server.start().process.pid)


def attaching(base_url: str) -> list[bool]:
    with our_server(base_url) as server:
        trio.run(begin, Agent(server.path, server.process.pid))
        server.stop()
        fill(server)
        trio.run(checkpoint, Agent(server.path, server.start().process.pid))
        runs = [trio.run(attach_cold, restarted(server)) for _ in range(RESTARTS)]
    short, long = (statistics.median(ms for ms, _ in each) for each in zip(*runs, strict=True))
    return [
        row("Attach to 1,000 entries, not in memory" + RECORDED, PI_RECORDED_ATTACH_MS, short, "ms", 10),
        row("Attach to 100,000 entries, not in memory", None, long, "ms"),
        row("Attach to 100,000 entries, over 1,000", None, long / short, "times", 1.25),
        row("Bytes to attach to 1,000 entries" + RECORDED, 1300, runs[0][0][1], "KB", 10),
        row("Bytes to attach to 100,000 entries", None, runs[0][1][1], "KB"),
    ]


def main() -> int:
    with mock_model() as base_url:
        pi, note = PI_RECORDED, RECORDED
        if installed := os.environ.get("PI_AGENT"):
            with pi_server(Path(installed), base_url) as agent:
                pi, note = trio.run(measure, agent, 3), ""
        with our_server(base_url) as server:
            ours = trio.run(measure, Agent(server.path, server.process.pid), 100)
        header()
        met = [
            row("Create, attach and subscribe" + note, pi.create_ms, ours.create_ms, "ms", 100),
            row("Memory per open session" + note, pi.session_kb, ours.session_kb, "KB", 200),
            row(
                "CPU for a 2,000-token answer, a token every 2 ms" + note, pi.answer_cpu_ms, ours.answer_cpu_ms, "ms", 6
            ),
            row("Bytes on the wire for it" + note, pi.answer_kb, ours.answer_kb, "KB", 1),
            *attaching(base_url),
        ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
