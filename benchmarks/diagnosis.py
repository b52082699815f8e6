"""CPU time and peak memory of import, export, trace and diagnose, for sessions of 10,000 and 100,000 entries.

Run from the repository's root: python -m benchmarks.diagnosis

One run of the scripted model, with real tools, is repeated under new ids to make each session.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jackline.sync
from tests.support.servers import ServerProcess

from ._measure import cpu_seconds

SIZES = (10_000, 100_000)
MOST_TIME, MOST_MEMORY = 15.0, 1.5  # for ten times the entries
READ = {"name": "read", "arguments": {"path": "notes.txt"}}
SCRIPT = [{"text": "I will read the notes.", "toolCalls": [READ]}, {"text": "They say little. " * 20}]
COMMANDS = (["export"], ["export", "--format", "html"], ["trace"], ["diagnose"])


def one_run(server: ServerProcess) -> list[dict]:
    (server.work / "notes.txt").write_text("A line of notes.\n" * 40)
    with jackline.sync.connect(server.url) as client:
        session = client.create_session()
        assert session.prompt("Read the notes.").wait().stop_reason == "complete"
        return [entry for entry in session.history(whole=True).entries if entry["type"] not in ("config", "preamble")]


def write_export(path: Path, run: list[dict], size: int) -> None:
    with path.open("w") as file:
        print(json.dumps({"type": "jackline.session", "version": 1}), file=file)
        for index in range(size):
            repeat, place = divmod(index, len(run))
            entry = run[place] | {"id": index + 1, "runId": f"run-{repeat}"}
            if "callId" in entry:
                entry["callId"] = f"call-{repeat}"
            if "toolCalls" in entry:
                entry["toolCalls"] = [call | {"id": f"call-{repeat}"} for call in entry["toolCalls"]]
            if "answer" in entry:
                entry["answer"] = index
            print(json.dumps(entry), file=file)


def measure(server: ServerProcess, *arguments: str) -> tuple[float, float]:
    """CPU seconds of the command and the server together, and the command's peak memory in MiB."""
    before = cpu_seconds(server.process.pid)
    command = [sys.executable, "-m", "jackline_cli", *arguments, "--server", server.url]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, arguments
    seconds = usage.ru_utime + usage.ru_stime + cpu_seconds(server.process.pid) - before
    return seconds, usage.ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)


def row(name: str, small: tuple[float, float], large: tuple[float, float]) -> bool:
    met = large[0] <= MOST_TIME * small[0] and large[1] <= MOST_MEMORY * small[1]
    cells = " | ".join(f"{seconds:.1f} s, {memory:.0f} MiB" for seconds, memory in (small, large))
    print(f"| `{name}` | {cells}{'' if met else ' **missed**'} |", flush=True)
    return met


def main() -> int:
    print(f"| Command | {SIZES[0]:,} entries | {SIZES[1]:,} entries |\n|---|---|---|", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp") as name,
        ServerProcess(Path(name), script=SCRIPT) as server,
    ):
        run, path, imports = one_run(server), Path(name, "session.jsonl"), []
        for size in SIZES:
            write_export(path, run, size - size % len(run))
            imports.append(measure(server, "import", str(path), "--session", str(size), "--json"))
            with jackline.sync.connect(server.url) as client:
                client.session(str(size)).configure(max_turns=200)  # stores a checkpoint, as a session in use has
        met = [row("import", *imports)]
        for command in COMMANDS:
            met.append(row(" ".join(command), *(measure(server, *command, str(size)) for size in SIZES)))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
