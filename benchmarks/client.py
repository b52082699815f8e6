"""The Python client's CPU time for a call and for an update, beside the stock Pi client's.

Run from the repository's root: python -m benchmarks.client

Both clients use the probe service of one Jackline server, over a Unix socket. Each load runs once to warm up and once
to be measured, by the CPU time of the client's whole process. A subscriber looks at the text whenever it is woken.
The short and the long transcript take three turns each, and their best are compared.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import anyio

import jackline
from jackline_protocol._services import PROBE
from tests.support.peer import installed_peer
from tests.support.servers import ServerProcess

from ._measure import header, row

CALLS, AT_ONCE, UPDATES, TOKEN = 2000, 50, 10_000, "word "
SHORT, LONG = 100_000, 1_000_000  # characters that the transcript starts with
LOADS = {"alone": "call, one at a time", "together": f"call, {AT_ONCE} at once", "update": "update in a stream"}


async def cost(count: int, load: Callable[[], Awaitable[None]]) -> float:
    await load()
    before = time.process_time()
    await load()
    return (time.process_time() - before) / count


async def echo(session: jackline.Session, callers: int) -> None:
    async def caller() -> None:
        for number in range(CALLS // callers):
            await session.call(PROBE, "echo", number, change=False)

    async with anyio.create_task_group() as tasks:
        for _ in range(callers):
            tasks.start_soon(caller)


async def update_cost(client: jackline.Client, characters: int) -> float:
    async def stream(count: int, text: str) -> None:
        length = len(state.value["text"]) + count * len(text)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(partial(session.call, PROBE, "stream", count, text, change=False))
            async for value in state:
                if len(value["text"]) == length:
                    break

    session = await client.create_session()
    async with await session.subscribe(PROBE) as state:
        await stream(1, "x" * characters)
        return await cost(UPDATES, partial(stream, UPDATES, TOKEN))


async def ours(url: str) -> dict[str, float]:
    async with jackline.connect(url) as client:
        session = await client.create_session()
        costs = {
            "alone": await cost(CALLS, partial(echo, session, 1)),
            "together": await cost(CALLS, partial(echo, session, AT_ONCE)),
            "update": await update_cost(client, 0),
        }
        turns = [(await update_cost(client, SHORT), await update_cost(client, LONG)) for _ in range(3)]
        costs["short"], costs["long"] = map(min, zip(*turns, strict=True))
        return costs


def stock(server: ServerProcess, folder: Path) -> dict[str, float]:
    modules = installed_peer() / "node_modules"
    if not (shutil.which("node") and modules.is_dir()):
        sys.exit("needs Node, and `npm i --ignore-scripts` in a copy of tests/peer that JACKLINE_TEST_PEER names")
    (folder / "node_modules").symlink_to(modules)
    script = shutil.copy(Path(__file__).with_suffix(".mjs"), folder)
    with jackline.sync.connect(server.url) as client:
        arguments = map(str, (script, server.path, client.server_id, CALLS, AT_ONCE, UPDATES, TOKEN))
    return json.loads(subprocess.check_output(["node", *arguments], timeout=120))


def main() -> int:
    met = []
    with tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp") as name, ServerProcess(Path(name), "--probe") as server:
        pi = stock(server, Path(name))
        loops = {loop: anyio.run(ours, server.url, backend=loop) for loop in ("asyncio", "trio")}
    header("Pi's client")
    for loop, costs in loops.items():
        for load, label in LOADS.items():
            met.append(row(f"Client CPU per {label} ({loop})", pi[load] * 1e6, costs[load] * 1e6, "µs", 1))
    print()
    header(f"Jackline at {SHORT:,} characters")
    for loop, costs in loops.items():
        label = f"Client CPU per update at {LONG:,} characters ({loop})"
        met.append(row(label, costs["short"] * 1e6, costs["long"] * 1e6, "µs", 0.8))  # level, within the noise
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
