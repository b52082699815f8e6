"""CPU time and peak memory of export, import, trace and diagnose, on sessions of 10,000 and 100,000 entries.

Run from the repository's root: python -m benchmarks.diagnosis

Each session is one real scripted run, copied over and over. The time is that of the command and the server together,
start-up included. The memory is the command's.
"""

import json
import resource
import subprocess
import sys
import time
from contextlib import suppress

import psutil

import jackline.sync
from jackline_server import Change, Service, Session, transactional
from jackline_testing import ServerThread

SIZES = (10_000, 100_000)
SCRIPT = [{"toolCalls": [{"name": "list"}]}, {"text": "A short scripted answer."}]
COMMANDS = {
    "export": "export {size} -o {folder}/{size}.jsonl",
    "export --format html": "export {size} --format html",
    "import": "import {folder}/{size}.jsonl",
    "trace": "trace {size}",
    "trace --cost": "trace {size} --cost",
    "diagnose": "diagnose {size}",
}


class Filler(Service):
    service_id = "benchmark.filler"

    def __init__(self, session: Session) -> None:
        pass

    @transactional
    def add(self, change: Change, entries: list[dict]) -> None:
        answer = None
        for entry in entries:
            entry_id = change.append(entry | {"answer": answer} if entry["type"] == "run_end" else entry)
            answer = entry_id if entry["type"] == "assistant" else answer


def fill(session: jackline.sync.Session, size: int) -> None:
    session.prompt("A short prompt.").wait()
    run = [entry for entry in session.history(after=0).entries if entry["type"] not in ("config", "queued")]
    text, call_id = json.dumps(run), next(entry["callId"] for entry in run if "callId" in entry)
    for batch in range(size // len(run) // 100 + 1):
        ids = [f"{batch}-{copy}" for copy in range(100)]
        copies = [entry | {"runId": id} for id in ids for entry in json.loads(text.replace(call_id, id))]
        session.call(Filler.service_id, "add", copies)


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(*arguments: str) -> tuple[float, float]:
    before, peak = cpu_seconds(), 0
    process = psutil.Popen([sys.executable, "-m", "jackline_cli", *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    assert process.returncode == 0
    return cpu_seconds() - before, peak / 2**20


def main() -> int:
    missed = False
    with ServerThread(SCRIPT, services=[Filler]) as server, jackline.sync.connect(server.url) as client:
        for size in SIZES:
            fill(client.create_session(str(size)), size)
        for command, words in COMMANDS.items():
            filled = (words.format(size=size, folder=server.workspace).split() for size in SIZES)
            short, long = (measure(*each, "--server", server.url) for each in filled)
            print(f"{command}: {short[0]:.1f} s and {short[1]:.0f} MiB, then {long[0]:.1f} s and {long[1]:.0f} MiB")
            missed |= long[0] > 12 * short[0] or long[1] > 1.25 * short[1]
    print("goal: ten times the entries take at most 12 times the time and 1.25 times the memory")
    return missed


if __name__ == "__main__":
    sys.exit(main())
