"""What the sandbox adds to a command.

Run from the repository's root: python -m benchmarks.sandbox

The scripted model runs `true` in a git repository, on two servers in turn: one with the sandbox and one without.
Each figure is the median of the calls' own latencies, as the journal has them, in whole milliseconds.
"""

import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import jackline.sync
from tests.support.servers import ServerProcess

from ._measure import header, row

ROUNDS = 10
COMMANDS = 20
GOAL_MS = 25


def latencies(server: ServerProcess) -> list[int]:
    with jackline.sync.connect(server.url) as client:
        session = client.create_session()
        session.prompt("Go.").wait()
        results = [entry for entry in session.history(limit=1000).entries if entry["type"] == "tool_result"]
    if len(results) != COMMANDS or any(result["isError"] for result in results):
        sys.exit("A command failed.")
    return [result["latencyMs"] for result in results]


def main() -> int:
    calls = [{"name": "bash", "arguments": {"command": f"true {number}"}} for number in range(COMMANDS)]
    script = [*({"toolCalls": [call]} for call in calls), {"text": "Done."}]
    found: dict[str, list[int]] = {"off": [], "on": []}
    with ExitStack() as stack:
        servers = {}
        for sandbox in found:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jl-")))
            server = ServerProcess(folder, "--approve", "all", "--sandbox", sandbox, script=script)
            subprocess.run(["git", "init", "-q", server.work], check=True)
            servers[sandbox] = stack.enter_context(server)
        for _ in range(ROUNDS):
            for sandbox, server in servers.items():
                found[sandbox] += latencies(server)
    off, on = map(statistics.median, found.values())
    header("")
    row("A command, without the sandbox", None, off, "ms")
    row("A command, in the sandbox", None, on, "ms")
    return 0 if row("Added by the sandbox", None, on - off, "ms", GOAL_MS) else 1


if __name__ == "__main__":
    sys.exit(main())
