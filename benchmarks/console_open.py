"""The time that the console takes to open a 10,000-entry session, beside a short one.

Run from the repository's root: python -m benchmarks.console_open

The model is scripted. Both sessions are filled by the same real runs and end alike. The time is taken in Chromium, from
choosing a session to the frame after its last answer is on the page. The two take turns, and the medians are compared.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import jackline.sync
from tests.support.network import free_port, token_for
from tests.support.servers import ServerProcess
from tests.web.browser import chromium

SIZES = {"short": 100, "long": 10_000}
OPENINGS = 15
GOAL = 1.5
READS = [{"name": "read", "arguments": {"path": "lines.txt", "offset": line, "limit": 1}} for line in range(1, 49)]
SCRIPT = [{"toolCalls": READS}, {"text": "A short **scripted** answer."}] * 110

OPEN = """async (id) => {
  const frame = () => new Promise(requestAnimationFrame);
  location.hash = "";
  while (document.querySelector(".assistant")) await frame();
  const start = performance.now();
  location.hash = `session=${id}`;
  while (!document.querySelector(".assistant strong")) await frame();
  await frame();
  return performance.now() - start;
}"""


def fill(session: jackline.sync.Session, size: int) -> int:
    entries = 0
    while entries < size:
        assert session.prompt("Read the file.").wait().stop_reason == "complete"
        entries = session.history(limit=1).entries[0]["id"]
    return entries


def main() -> int:
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp") as folder:
        with ServerProcess(Path(folder), "--listen", f"ws://127.0.0.1:{port}", script=SCRIPT) as server:
            (server.work / "lines.txt").write_text("".join(f"line {number}\n" for number in range(100)))
            with jackline.sync.connect(server.url) as client:
                entries = {
                    name: fill(client.create_session(name, context_window=10_000_000), size)
                    for name, size in SIZES.items()
                }
            token = token_for(server.url)
            with chromium() as browser:
                page = browser.new_page()
                page.goto(f"http://127.0.0.1:{port}/#token={token}")
                page.wait_for_selector("aside a")
                rounds = [{name: page.evaluate(OPEN, name) for name in SIZES} for _ in range(OPENINGS)]
    times = {name: statistics.median(one[name] for one in rounds) for name in SIZES}
    for name, time in times.items():
        print(f"{entries[name]:>6,} entries: {time:.0f} ms")
    ratio = times["long"] / times["short"]
    print(f"ratio {ratio:.2f} (goal: at most {GOAL:g})")
    return ratio > GOAL


if __name__ == "__main__":
    sys.exit(main())
