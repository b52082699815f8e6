"""The server's CPU time for a turn in a 10,000-entry session, beside a 1,000-entry one with the same context size.

Run from the repository's root: python -m benchmarks.long_session

The model is scripted. Each session is filled by real runs, compacted, and opened by a fresh server. Then the two take
turns, so that other load on the machine falls on both alike.
"""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import trio

import jackline
from tests.support.servers import ServerProcess

SIZES = (1000, 10_000)
TURNS = 300
GOAL = 2.0
SCRIPT = [{"text": "A short scripted answer.", "repeat": True}]


async def turn(session: jackline.Session) -> None:
    assert (await (await session.prompt("A short prompt.")).wait()).stop_reason == "complete"


async def fill(url: str, size: int) -> None:
    async with jackline.connect(url) as client:
        session = await client.create_session("long", context_window=4000)
        while (await session.history(limit=1)).entries[0]["id"] < size:
            await turn(session)
        for _ in range(6):  # each keeps a quarter, so both contexts end up nearly empty
            await (await session.compact()).wait()


async def measure(servers: list[ServerProcess]) -> list[float]:
    def cpu() -> list[float]:
        return [sum(psutil.Process(server.process.pid).cpu_times()[:2]) for server in servers]

    async with jackline.connect(servers[0].url) as short, jackline.connect(servers[1].url) as long:
        before = cpu()
        sessions = [await short.session("long"), await long.session("long")]
        for _ in range(TURNS):
            for session in sessions:
                await turn(session)
        return [(end - start) / TURNS for start, end in zip(before, cpu(), strict=True)]


def main() -> int:
    with ExitStack() as stack:
        servers = []
        for size in SIZES:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp")))
            servers.append(server := stack.enter_context(ServerProcess(folder, script=SCRIPT)))
            trio.run(fill, server.url, size)
            server.stop()
            server.start()
        costs = trio.run(measure, servers)
    for size, cost in zip(SIZES, costs, strict=True):
        print(f"{size:>6,} entries: {cost * 1000:.2f} ms of CPU a turn, opening included")
    print(f"ratio {costs[1] / costs[0]:.2f} (goal: at most {GOAL:g})")
    return costs[1] / costs[0] > GOAL


if __name__ == "__main__":
    sys.exit(main())
