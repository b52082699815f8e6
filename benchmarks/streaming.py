"""The delay from model to client while 200 sessions each stream 20 tokens a second.

Run from the repository's root: python -m benchmarks.streaming

The model is a mock in another process, and each token is the time at which it was sent. After one turn to warm the
server, the prompts are spread over a second. Every token counts, the first ones too.
"""

import statistics
import sys
import time

import trio

from ._agents import Agent, Link, our_server
from ._measure import header, row
from ._mock_model import asking_for, mock_model

SESSIONS = 200
TOKENS = 200
EVERY_MS = 50
GOAL_MS = 50


async def measure(agent: Agent) -> bool:
    delays: list[float] = []

    def on_text(text: str) -> None:
        now = time.monotonic()
        delays.extend((now - float(stamp)) * 1000 for stamp in text.split())

    async def stream(link: Link, wait: float) -> None:
        await trio.sleep(wait)
        await agent.turn(link, asking_for(TOKENS, EVERY_MS, stamped=True), on_text)

    links = [await agent.connect() for _ in range(SESSIONS)]
    for link in links:
        await agent.create(link)
    await agent.turn(links[0], asking_for(1, 0))
    before = agent.cpu()
    async with trio.open_nursery() as nursery:
        for index, link in enumerate(links):
            nursery.start_soon(stream, link, index / SESSIONS)
    cpu = agent.cpu() - before
    assert len(delays) == SESSIONS * TOKENS, f"only {len(delays)} tokens arrived"
    name, slow = f"{SESSIONS} sessions streaming", statistics.quantiles(delays, n=100)[-1]
    met = row(f"{name}: delay from model to client, 99th percentile", None, slow, "ms", GOAL_MS)
    row(f"{name}: median delay", None, statistics.median(delays), "ms")
    row(f"{name}: server CPU for a token", None, cpu / len(delays) * 1e6, "µs")
    return met


def main() -> int:
    header()
    with mock_model() as base_url, our_server(base_url) as server:
        return not trio.run(measure, Agent(server.path, server.process.pid))


if __name__ == "__main__":
    sys.exit(main())
