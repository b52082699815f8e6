"""The longest frame while a 200,000-character answer streams into the console: as prose, and as one block of code.

Run from the repository's root: python -m benchmarks.console_streaming

The model is scripted, and sends about 10,000 characters a second. A frame is the time between two animation frames in
Chromium, from the prompt until the stored answer has been formatted as a whole. On a busy machine, judge by the
processor time of the page's longest task, which is taken from Chromium's own trace.
"""

import json
import sys
import tempfile
from pathlib import Path

import jackline.sync
from tests.support.network import free_port, token_for
from tests.support.servers import ServerProcess
from tests.web.browser import chromium

SIZE = 200_000
GOAL_MS = 100
PROSE = (
    "## Part {0}\n\nThe **journal** holds each `entry` of [a session](https://example.com/{0}), and a run that is "
    "recovered after a crash takes the *same* path as a live one.\n\n- One point\n- Another, with `code`\n\n"
)
CODE = (
    'def step_{0}(entry: dict, limit: int = {0}) -> str:\n    # Say it.\n    return f"{{entry}}" if limit else "no"\n\n'
)
# The link's definition comes last, so the link appears only when the whole answer has been formatted.
FIRST, LAST = "[Begin][end]\n\n", "\n\n[end]: https://example.com/end\n"

WATCH = """() => {
  window.frames_ms = [];
  const tick = (before) => requestAnimationFrame(() => {
    const now = performance.now();
    frames_ms.push(now - before);
    tick(now);
  });
  tick(performance.now());
}"""
DONE = """async () => {
  while (!document.querySelector(".assistant .blocks > :first-child > a")) await new Promise(requestAnimationFrame);
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  return [frames_ms, document.querySelector(".assistant").textContent.length];
}"""


def repeated(pattern: str) -> str:
    return "".join(map(pattern.format, range(SIZE // 50)))[:SIZE]


def longest_task_ms(trace: bytes) -> float:
    events = json.loads(trace)["traceEvents"]
    pages = {(each["pid"], each["tid"]) for each in events if each.get("args", {}).get("name") == "CrRendererMain"}
    return max(each.get("tdur", 0) for each in events if (each["pid"], each["tid"]) in pages) / 1000


def measure(text: str) -> tuple[list[float], float]:
    port = free_port()
    script = [{"text": FIRST + text + LAST, "delay": SIZE / 10_000 / len(text.split())}]
    with tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp") as folder:
        with ServerProcess(Path(folder), "--listen", f"ws://127.0.0.1:{port}", script=script) as server:
            with jackline.sync.connect(server.url) as client, chromium() as browser:
                session = client.create_session(context_window=10_000_000)
                page = browser.new_page(viewport={"width": 1280, "height": 800})
                page.goto(f"http://127.0.0.1:{port}/#token={token_for(server.url)}&session={session.id}")
                page.wait_for_selector(".scroller")
                browser.start_tracing(page=page, categories=["toplevel"])
                page.evaluate(WATCH)
                session.prompt("Write at length.")
                frames, shown = page.evaluate(DONE)
                assert shown > SIZE / 2
                return frames, longest_task_ms(browser.stop_tracing())


def main() -> int:
    worst = 0.0
    for name, text in {"prose": repeated(PROSE), "code": f"```python\n{repeated(CODE)}\n```"}.items():
        frames, task = measure(text)
        print(f"{name}: longest of {len(frames):,} frames {max(frames):.0f} ms; longest task {task:.0f} ms of CPU")
        worst = max(worst, *frames)
    print(f"goal: no frame over {GOAL_MS} ms")
    return worst > GOAL_MS


if __name__ == "__main__":
    sys.exit(main())
