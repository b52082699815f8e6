"""A checkpoint after one changed file in 50,000, beside `git status` in the same folder.

Run from the repository's root: python -m benchmarks.checkpoints

A checkpoint is timed as the server's loop waits for it, with the way to its process and back. Git's index is fresh.
The two take turns, and each figure is the median of the rounds. Then a real server, with the scripted model, does a
run that only reads.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
import trio

import jackline.sync
from jackline_server import Settings
from jackline_server._agent import Checkpoints
from tests.support.servers import ServerProcess

from ._measure import header, over_the_floor, row

FOLDERS, FILES_EACH = 2500, 20
ROUNDS = 15
GOAL = 2
READING = [{"toolCalls": [{"name": "read", "arguments": {"path": ".gitignore"}}]}, {"text": "Done."}]


def fill(work: Path) -> None:
    for number in range(FOLDERS):
        (folder := work / f"package{number // 50}/module{number % 50}").mkdir(parents=True)
        for each in range(FILES_EACH):
            (folder / f"file{each}.py").write_text(f"value = {number}.{each}\n" * 50)
    (work / ".gitignore").write_text("__pycache__/\n*.log\n/build\n")
    time.sleep(2.5)  # both sides read a file again while its time is recent
    commit = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0", "commit")
    for arguments in (("init", "-q"), ("add", "."), (*commit, "-qm", "First")):
        subprocess.run(["git", *arguments], cwd=work, check=True)


async def timed(call) -> float:
    began = time.perf_counter()
    await call()
    return (time.perf_counter() - began) * 1000


async def measure(folder: Path) -> tuple[float, float, float]:
    """Milliseconds for the first checkpoint, a later one, and `git status`."""
    work, ours, gits = folder / "work", [], []
    checkpoints = Checkpoints(Settings(), folder / "checkpoints", [], over_network=False)
    async with trio.open_nursery() as nursery:
        checkpoints.start(nursery, "benchmark")

        def job(name: str, **arguments):
            return checkpoints.do(name, work, folder / "session", **arguments)

        first = await timed(partial(job, "begin", step="first", run="first", entry=0))
        for number in range(ROUNDS):
            step, path = str(number), f"package{number}/module7/file3.py"
            await job("begin", step=step, run=step, entry=number)
            (work / path).write_text("changed\n")
            ours.append(await timed(partial(checkpoints.end, work, folder / "session", step)))
            gits.append(await timed(partial(trio.run_process, ["git", "status"], cwd=work, capture_stdout=True)))
            found = await job("changes", run=step, steps=[step], start=0, diffs=False)
            assert [change["path"] for change in found["changes"]] == [path]
        nursery.cancel_scope.cancel()
    return first, statistics.median(ours), statistics.median(gits)


def made_for_a_reading_run(folder: Path) -> int:
    """How many processes and folders the server makes for checkpoints."""
    with ServerProcess(folder, script=READING) as server, jackline.sync.connect(server.url) as client:
        assert client.create_session().prompt("Go").wait().stop_reason == "complete"
        return len(psutil.Process(server.process.pid).children()) + len(list(server.data.rglob("checkpoints")))


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="jl-") as name:
        fill((folder := Path(name).resolve()) / "work")
        first, later, status = trio.run(measure, folder)
        made = made_for_a_reading_run(folder)
    header("git status")
    met = over_the_floor(f"A checkpoint after one change in {FOLDERS * FILES_EACH:,} files", status, later, GOAL, "ms")
    row("The workspace's first checkpoint", None, first, "ms")
    return not (row("Processes and folders for a run that only reads", None, made, "", 0) and met)


if __name__ == "__main__":
    sys.exit(main())
