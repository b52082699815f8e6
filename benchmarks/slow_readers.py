"""What stalled readers cost a real server: its memory, and the speed of a reader that keeps up.

Run from the repository's root: python -m benchmarks.slow_readers

The probe's text is state, so it is streamed and cleared in rounds of 1 MB. Each trial has a fresh server, and trials
with and without stalled readers take turns. Memory is the resident size, sampled after each round.
"""

import argparse
import statistics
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
PIECE, PIECES = "x" * 10_000, 100


async def trial(server, stalled_count, megabytes):
    """Returns the seconds that the reader took, and the server's greatest growth in MiB."""
    process = psutil.Process(server.process.pid)
    async with AsyncExitStack() as links:
        wires = [await links.enter_async_context(open_wire(server.path, session="s")) for _ in range(stalled_count + 1)]
        live, *late = [await wire.subscribe() for wire in wires]
        reader, *stalled = wires
        before = peak = process.memory_info().rss
        began = time.perf_counter()
        for _ in range(megabytes):
            await reader.call(PROBE, "clear")
            await reader.call(PROBE, "stream", PIECES, PIECE)
            assert [update["type"] for update in reader.updates()] == ["state"] * (PIECES + 1), "it missed updates"
            reader.received.clear()
            peak = max(peak, process.memory_info().rss)
        seconds = time.perf_counter() - began
        for wire, state in zip(stalled, late, strict=True):
            await wire.until(lambda wire=wire: wire.received[-1].get("update", {}).get("type") == "replaced")
            assert state() == live()
            peak = max(peak, process.memory_info().rss)
    return seconds, (peak - before) / MIB


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=200, help="at least 10, so that the readers fall behind")
    parser.add_argument("--trials", type=int, default=3)
    options = parser.parse_args()
    results = {0: [], 5: []}
    for _ in range(options.trials):
        for count, found in results.items():
            with tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp") as folder:
                with ServerProcess(Path(folder), "--probe") as server:
                    found.append(trio.run(trial, server, count, options.megabytes))
    medians, growths = {}, {}
    for count, found in results.items():
        times = [seconds for seconds, _ in found]
        medians[count], growths[count] = statistics.median(times), max(growth for _, growth in found)
        print(
            f"{count} stalled: {options.megabytes} MB read in {medians[count]:.2f} s "
            f"({min(times):.2f} to {max(times):.2f}); the server grew by at most {growths[count]:.1f} MiB"
        )
    slowdown = medians[5] / medians[0]
    print(f"growth {growths[5]:.1f} MiB (goal: under {GOAL_MIB}); time x{slowdown:.2f} (goal: under {GOAL_SLOWDOWN})")
    return growths[5] >= GOAL_MIB or slowdown >= GOAL_SLOWDOWN


if __name__ == "__main__":
    sys.exit(main())
