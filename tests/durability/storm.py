"""Kill a real server again and again under eight writing clients and two that serve a tool, then audit it all.

The model is scripted. A kill ends the process and not the machine, so this does not test that the disk honours a sync.
"""

import argparse
import itertools
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from tests.support.servers import ServerProcess

from .accounts import NOTES, audit, read_back, summary
from .tool_host import DECLARATIONS
from .writer import Writer

ROOT = Path(__file__).parents[2]
WRITERS = 8
TOOL_HOSTS = 2
SCRIPT = [{"toolCalls": [{"name": "bash", "arguments": {"command": "echo line >> lines"}}]}, {"text": "It is done."}]
# Sessions are unloaded almost at once, so that kills also land in checkpoints.
FLAGS = ("--probe", "--idle-timeout", "0.05")


async def storm(folder, kills, seed, report=lambda line: None, approve="all"):
    """Returns the requests, and what the disk holds at the end."""
    dice, requests = random.Random(seed), []
    with ServerProcess(folder, *FLAGS, "--approve", approve, "--client-tool-lease", 0.3, script=SCRIPT) as server:
        (server.work / NOTES).mkdir()
        writers = [Writer(f"w{n}", server, random.Random(dice.random()), requests) for n in range(WRITERS)]
        counters = [await writer.create_counter() for writer in writers[:2]]
        async with _tool_hosts(server, dice) as hosts, trio.open_nursery() as nursery:
            for writer in writers:
                # Under auto a client's tool needs a person, and the point is that no run does.
                writer.counters, writer.declarations = counters, DECLARATIONS * (approve == "all")
                nursery.start_soon(writer.run)
            start_up = 0.0
            for kill in range(1, kills + 1):
                if kill % 10 == 0:
                    await _kill_while_starting(server, start_up * dice.uniform(0.7, 1))
                else:
                    start_up = await _start(server) or start_up
                    await _some_way_in(requests, dice)
                    assert server.process.poll() is None, server.log
                    if kill % 7 == 0:  # also outside a function, as while it claims or reports
                        dice.choice(hosts).kill()
                    server.kill()
                if kill % 50 == 0:
                    report(f"{kill} kills, {len(requests):,} requests")
            await _start(server)
            for writer in writers:
                writer.stopping = True
            nursery.cancel_scope.deadline = trio.current_time() + 60  # the audit names what is left
    return requests, read_back(server.data, server.work)


@asynccontextmanager
async def _tool_hosts(server, dice):
    """Gives a list of the present processes. Each is started again when it has been killed."""

    async def keep(index, seeds, task_status):
        for life in itertools.count():
            command = [sys.executable, "-m", f"{__package__}.tool_host", server.url, server.work / NOTES]
            async with trio.open_nursery() as alive:
                run = partial(trio.run_process, [*command, str(seeds.random())], check=False, cwd=ROOT)
                hosts[index] = await alive.start(run)
                if not life:
                    task_status.started()
            assert hosts[index].returncode == -signal.SIGKILL, "a tool's client ended by itself"

    hosts = [None] * TOOL_HOSTS
    async with trio.open_nursery() as nursery:
        for index in range(TOOL_HOSTS):
            await nursery.start(keep, index, random.Random(dice.random()))
        yield hosts
        nursery.cancel_scope.cancel()


async def _start(server):
    """Returns the seconds that it took, if the server was down."""
    if server.process.returncode is not None:
        began = trio.current_time()
        await trio.to_thread.run_sync(server.start)
        return trio.current_time() - began


async def _some_way_in(requests, dice):
    """Counted in requests, so that a slow machine does as much between kills as a fast one."""
    goal = len(requests) + dice.randint(1, 100)
    with trio.fail_after(60):
        while len(requests) < goal:
            await trio.sleep(0.002)
    await trio.sleep(dice.uniform(0, 0.01))


async def _kill_while_starting(server, seconds):
    server.process = subprocess.Popen(server.command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    await trio.sleep(seconds)
    assert server.process.poll() is None, "the server ended by itself"
    server.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32), help="fixes the choices, not the timing")
    parser.add_argument("--approve", choices=["all", "auto"], default="all", help="auto confines the commands")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="jl-storm-", dir="/tmp")).resolve()
    print(f"{options.kills} kills, {WRITERS} clients, a scripted model, seed {options.seed}, in {folder}", flush=True)
    began = time.monotonic()
    requests, found = trio.run(storm, folder, options.kills, options.seed, partial(print, flush=True), options.approve)
    faults = audit(requests, found, confined=options.approve == "auto")
    faults += [f"logged: {line}" for line in (folder / "server.log").read_text().splitlines() if " ERROR " in line]
    print(summary(requests, found), *faults[:50], sep="\n")
    print(f"{options.kills} kills in {time.monotonic() - began:.0f} s: {len(faults)} faults")
    if faults:
        sys.exit(f"The store, the files and the log are kept in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
