"""What stalled readers cost a real server: its memory, and the speed of a reader that keeps up.

Run from the repository's root: python -m benchmarks.slow_readers

The probe's text is state, so it is streamed and cleared in rounds of 1 MB. Two servers, one with five stalled
readers and one with none, take turns round by round, so that other load on the machine falls on both alike. Memory is
the resident size, sampled after each round.
"""

import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import trio

from jackline_protocol._services import PROBE
from tests.support.servers import ServerProcess
from tests.support.wire import open_wire

MIB = 1024 * 1024
GOAL_MIB = 80
GOAL_SLOWDOWN = 1.25
ROUNDS = 200
PIECE, PIECES = "x" * 10_000, 100


class Trial:
    async def start(self, stack, stalled_count):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp")))
        server = stack.enter_context(ServerProcess(folder, "--probe"))
        wires = [await stack.enter_async_context(open_wire(server.path, session="s")) for _ in range(stalled_count + 1)]
        self.live, *self.late = [await wire.subscribe() for wire in wires]
        self.reader, *self.stalled = wires
        self.process = psutil.Process(server.process.pid)
        self.before = self.process.memory_info().rss
        self.seconds = self.growth = 0

    async def round(self):
        began = time.perf_counter()
        await self.reader.call(PROBE, "clear")
        await self.reader.call(PROBE, "stream", PIECES, PIECE)
        self.seconds += time.perf_counter() - began
        assert [update["type"] for update in self.reader.updates()] == ["state"] * (PIECES + 1), "it missed updates"
        self.reader.received.clear()
        self.sample()

    async def catch_up(self):
        for wire, state in zip(self.stalled, self.late, strict=True):
            await wire.until(lambda wire=wire: wire.received[-1].get("update", {}).get("type") == "replaced")
            assert state() == self.live()
            self.sample()

    def sample(self):
        self.growth = max(self.growth, (self.process.memory_info().rss - self.before) / MIB)


async def main():
    alone, crowded = Trial(), Trial()
    async with AsyncExitStack() as stack:
        await alone.start(stack, 0)
        await crowded.start(stack, 5)
        for _ in range(ROUNDS):
            await alone.round()
            await crowded.round()
        await crowded.catch_up()
    for trial in (alone, crowded):
        print(f"{len(trial.stalled)} stalled: {ROUNDS} MB read in {trial.seconds:.2f} s, grew {trial.growth:.1f} MiB")
    slowdown = crowded.seconds / alone.seconds
    print(f"growth {crowded.growth:.1f} MiB (goal: under {GOAL_MIB})")
    print(f"time x{slowdown:.2f} (goal: under {GOAL_SLOWDOWN})")
    return crowded.growth >= GOAL_MIB or slowdown >= GOAL_SLOWDOWN


if __name__ == "__main__":
    sys.exit(trio.run(main))
