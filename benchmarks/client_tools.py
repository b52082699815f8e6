"""What a tool costs more in a client than in the server, and the server's CPU while sessions wait for a client.

Run from the repository's root: python -m benchmarks.client_tools

The scripted model calls a tool that does nothing, in turn after turn. A call's time is that from one start of the
function to the next, so it includes the model's turn, which is the same on both sides.
"""

import itertools
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import aclosing
from pathlib import Path

import anyio

import jackline
from jackline_server import Server, Settings
from jackline_testing._servers import prepare
from tests.support.servers import ServerProcess

from ._crowd import allow_open_files
from ._measure import cpu_seconds, header, row

CALLS, ROUNDS, GOAL_MS = 40, 7, 5
WAITING, QUIET_SECONDS, GOAL_PERCENT = 1000, 10, 0.1
AT_ONCE = 50


def calling(name: str, times: int) -> list[dict]:
    return [{"toolCalls": [{"name": name, "arguments": {"turn": turn}}]} for turn in range(times)] + [{"text": "Done."}]


@jackline.tool(risk="execute")
async def clock(turn: int) -> str:
    """Tells the time."""
    return str(time.perf_counter())


@jackline.tool
async def another() -> str:
    """No session calls this."""
    return ""


def server_with_the_tool(folder: Path) -> ServerProcess:
    server = ServerProcess(folder)
    server.command = [sys.executable, "-m", __spec__.name, "--serve", str(folder)]
    return server


def serve(folder: Path) -> None:
    places = {"listen": [str(folder / "s.sock")], "data": str(folder / "data"), "workspace": str(folder / "work")}
    settings = Settings(**places, model=prepare(folder, calling("clock", CALLS)), approve="all", max_turns=CALLS + 1)
    anyio.run(Server(settings, tools=[clock]).run, backend="trio")


async def time_calls(url: str) -> dict[str, list[float]]:
    """Milliseconds for each call. The two sides take turns, after a round that warms them up."""
    found = defaultdict(list)
    async with jackline.connect(url, tools=[clock]) as client:
        for number, (side, tool) in itertools.product(range(ROUNDS + 1), {"server": "clock", "client": clock}.items()):
            async with aclosing(await client.create_session(tools=[tool])) as session:
                result = await (await session.prompt("Go.")).wait()
                entries = (await session.history(limit=1000)).entries
            starts = [float(entry["text"]) for entry in entries if entry["type"] == "tool_result"]
            assert (result.stop_reason, len(starts)) == ("complete", CALLS), result
            found[side] += [(later - first) * 1000 for first, later in itertools.pairwise(starts) if number]
    return found


async def cpu_percent(server: ServerProcess) -> float:
    await anyio.sleep(3)  # for what the last call left to do
    before = cpu_seconds(server.process.pid)
    await anyio.sleep(QUIET_SECONDS)
    return (cpu_seconds(server.process.pid) - before) / QUIET_SECONDS * 100


async def measure_waiting(server: ServerProcess) -> dict[str, float]:
    async def leave_waiting() -> None:
        async with aclosing(await client.create_session(tools=[clock])) as session:
            await session.prompt("Go.")

    async with jackline.connect(server.url) as client:
        for first in range(0, WAITING, AT_ONCE):
            async with anyio.create_task_group() as tasks:
                for _ in range(min(AT_ONCE, WAITING - first)):
                    tasks.start_soon(leave_waiting)
        while len(await client.sessions(status="waiting", limit=None)) < WAITING:
            await anyio.sleep(0.5)
    found = {"no client": await cpu_percent(server)}
    async with jackline.connect(server.url, tools=[another]) as client:
        found["a client that serves another tool"] = await cpu_percent(server)
        assert len(await client.sessions(status="waiting", limit=None)) == WAITING
    return found


def main() -> int:
    allow_open_files(1024)
    with tempfile.TemporaryDirectory(prefix="jl-") as folder, server_with_the_tool(Path(folder)) as server:
        medians = {side: statistics.median(times) for side, times in anyio.run(time_calls, server.url).items()}
    header("In the server")
    row("A turn with one tool call, median", medians["server"], medians["client"], "ms")
    met = [row("What a client's tool adds", None, medians["client"] - medians["server"], "ms", GOAL_MS)]
    flags = "--approve", "all", "--idle-timeout", "600"  # so that the sessions stay in memory, where they could cost
    with (
        tempfile.TemporaryDirectory(prefix="jl-") as folder,
        ServerProcess(Path(folder), *flags, script=calling("clock", 1)) as server,
    ):
        for who, percent in anyio.run(measure_waiting, server).items():
            met.append(row(f"Server CPU, {WAITING:,} sessions waiting, {who}", None, percent, "%", GOAL_PERCENT))
    return not all(met)


if __name__ == "__main__":
    sys.exit(serve(Path(sys.argv[2])) if sys.argv[1:2] == ["--serve"] else main())
