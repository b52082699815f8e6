"""A quiet session beside each bad neighbour, and what it costs to end many commands.

Run from the repository's root: python -m benchmarks.neighbours [NAME...]

Every 40 ms the quiet session reads its history or stores a change, in turn. A call that is late counts from the time
at which it was due. Meanwhile the session makes run after run: a mock model streams three answers, which read, search,
write and run a command. Each neighbour has a fresh server, is a process of its own, and shares the workspace.
"""

import itertools
import math
import multiprocessing
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from jackline_protocol._services import AGENT, MANAGEMENT, PROBE, TRANSCRIPT
from tests.support.servers import ServerProcess

from ._agents import our_server
from ._bad_neighbours import NEIGHBOURS, abort, holds_the_write_lock, sleeping
from ._crowd import Bare, allow_open_files
from ._measure import cpu_seconds, figure, header, row
from ._mock_model import asking_for_calls, mock_model

CALL_EVERY = 0.04
GOAL_MS = 100
GOAL_SLOWDOWN = 3
GRACE = 1
FLAGS = ("--probe", "--approve", "all", "--grace-period", str(GRACE))

Neighbour = Callable[[ServerProcess], Iterator[None]]


def time_calls(server: ServerProcess, over: threading.Event, *, only_reads: bool) -> list[float]:
    link, delays = Bare(server.path), []
    link.call(MANAGEMENT, "attach", "quiet")
    calls = [(TRANSCRIPT, "history", {"limit": 5}), *([] if only_reads else [(PROBE, "increment")])]
    due, end = time.monotonic(), math.inf
    for call in itertools.cycle(calls):
        time.sleep(max(0, due - time.monotonic()))
        link.call(*call)
        delays.append(time.monotonic() - due)
        due += CALL_EVERY
        if over.is_set():  # a fixed end, since a slow server may never catch up
            end = min(end, time.monotonic())
        if due > end:
            return delays
    raise AssertionError


def time_run(server: ServerProcess, link: Bare) -> float:
    look = [("read", {"path": "quiet/a.txt"}), ("search", {"pattern": "t", "path": "quiet/a.txt"})]
    change = [("write", {"path": "quiet/b.txt", "content": str(time.time())}), ("bash", {"command": "true"})]
    began = time.monotonic()
    run_id = link.call(AGENT, "prompt", {"text": asking_for_calls(look, change, tokens=20, every_ms=5)})["runId"]
    while (run := link.call(AGENT, "run", run_id))["status"] != "ended":
        time.sleep(0.01)
    assert run["stopReason"] == "complete", run
    return time.monotonic() - began


def misbehave(neighbour: Neighbour, server: ServerProcess, turn) -> None:
    steps = neighbour(server)
    next(steps)
    turn.wait()
    turn.wait()
    next(steps, None)


def beside(neighbour: Neighbour, base_url: str) -> bool:
    with our_server(base_url, *FLAGS) as server, ThreadPoolExecutor() as threads:
        (server.work / "quiet").mkdir()
        (server.work / "quiet/a.txt").write_text("text\n")
        link = Bare(server.path)
        link.call(MANAGEMENT, "attach", link.call(MANAGEMENT, "create", {"id": "quiet"})["sessionId"])
        processes = multiprocessing.get_context("fork")
        turn, over, only_reads = processes.Barrier(2), threading.Event(), neighbour is holds_the_write_lock
        process = processes.Process(target=misbehave, args=(neighbour, server, turn), daemon=True)
        process.start()
        turn.wait(600)  # it has prepared, perhaps with files that the quiet session's checkpoints must cover
        alone = min(time_run(server, link) for _ in range(8))
        turn.wait(600)
        timing, runs = threads.submit(time_calls, server, over, only_reads=only_reads), []
        try:
            while process.is_alive() and not only_reads:
                runs.append(time_run(server, link))
            process.join()
        finally:
            over.set()
        assert process.exitcode == 0, f"{neighbour.__name__} failed"
        delays = [seconds * 1000 for seconds in timing.result()]
    slow, slowdown = statistics.quantiles(delays, n=100, method="inclusive")[-1], max(runs, default=0) / alone
    met = slow < GOAL_MS and slowdown <= GOAL_SLOWDOWN
    cells = [f"{figure(slow)} ms", f"{figure(max(delays))} ms", f"{figure(slowdown)}x" if runs else "cannot store"]
    print(f"| {neighbour.__name__.replace('_', ' ')} | {' | '.join(cells)}{'' if met else ' **missed**'} |", flush=True)
    return met


def cpu_to_abort(server: ServerProcess, commands: int) -> float:
    agents, before = sleeping(server, commands), cpu_seconds(server.process.pid)
    abort(agents)
    return cpu_seconds(server.process.pid) - before


def ending_commands(base_url: str) -> bool:
    cpu = {}
    with our_server(base_url, *FLAGS) as server:
        abort(sleeping(server, 1))  # pays for the imports
        for count in (20, 200):
            cpu[count] = statistics.median(cpu_to_abort(server, count) for _ in range(3))
            row(f"Server CPU to abort {count} commands", None, cpu[count] * 1000, "ms")
        met = row("The 200 over the 20", None, cpu[200] / cpu[20], "times", 15)
        _still_connected, began = sleeping(server, 100), time.monotonic()
        server.stop()
        return (
            row(
                "Exit on SIGTERM with 100 commands, past the grace period",
                None,
                time.monotonic() - began - GRACE,
                "s",
                3,
            )
            and met
        )


def main() -> int:
    allow_open_files(4096)
    chosen = [each for each in NEIGHBOURS if not sys.argv[1:] or each.__name__ in sys.argv]
    with mock_model() as base_url:
        calls = f"Calls, 99th percentile (goal: {GOAL_MS} ms) | Slowest call"
        runs = f"Slowest run, over alone (goal: {GOAL_SLOWDOWN}x)"
        print(f"| The neighbour | {calls} | {runs} |\n|---|---|---|---|", flush=True)
        met = [beside(neighbour, base_url) for neighbour in chosen]
        if not sys.argv[1:] or "ending" in sys.argv:
            print()
            header()
            met.append(ending_commands(base_url))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
