"""The soak's long-lived client. It keeps a steady load on a server until its input closes, then prints what it did.

Run as: python -m tests.soak.load FOLDER WSS_URL SEED
"""

import json
import shutil
import sys
from collections import Counter, deque
from pathlib import Path
from random import Random

import trio

import jackline
from jackline import events
from jackline_testing import Relay

USERS = 3
SESSION_SECONDS = 4.0  # each user begins a session this often
CUT_SECONDS = 5.0
VISIT_SECONDS = 1.0
KEPT = 8  # finished sessions of each user. They leave the server's memory, and are opened again before they go.
STUCK_SECONDS = 120


def _calls(*calls):
    return {"toolCalls": [{"name": name, "arguments": arguments} for name, arguments in calls]}


SCRIPT = [
    _calls(("write", {"path": "notes.txt", "content": "a line\n" * 50})),
    _calls(("bash", {"command": "seq 20000 | tee numbers.txt"})),
    _calls(("read", {"path": "notes.txt"}), ("search", {"pattern": "1999"}), ("look_up", {"order": "A1"})),
    {"text": "The work is done. " * 5, "delay": 0.01, "failures": [{"kind": "transient", "retryAfter": 0.01}]},
    _calls(("bash", {"command": "sleep 600"})),
    {"text": "A scripted answer. " * 5, "delay": 0.01, "repeat": True},
]


@jackline.tool(risk="read", repeatable=True)
async def look_up(order: str) -> str:
    """Find an order."""
    return f"{order} has been sent."


class Load:
    def __init__(self, folder, client, dice):
        self.done = Counter()
        self._folder, self._client, self._dice = folder, client, dice

    async def use(self):
        kept = deque()
        await trio.sleep(self._dice.uniform(0, SESSION_SECONDS))
        while True:
            began = trio.current_time()
            with trio.fail_after(STUCK_SECONDS):
                kept.append(await self._session())
                if len(kept) > KEPT:
                    await self._reopen_and_remove(*kept.popleft())
            await trio.sleep_until(began + SESSION_SECONDS)

    async def cut(self, relay):
        while True:
            await trio.sleep(self._dice.uniform(0, 2 * CUT_SECONDS))
            if self._dice.random() < 0.5:
                relay.cut()
            else:
                relay.lose_reply(self._dice.choice(["prompt", "answer", "create"]))
            relay.requests.clear()  # or this process would grow by its record of them
            self.done["cuts"] += 1

    async def visit(self, url):
        """Short visits over TLS and WebSocket."""
        token = (self._folder / "token").read_text()
        while True:
            with trio.fail_after(STUCK_SECONDS):
                async with jackline.connect(url, token=token, ca=self._folder / "ca.pem") as visitor:
                    await visitor.sessions(limit=5)
            self.done["visits"] += 1
            await trio.sleep(VISIT_SECONDS)

    async def follow_the_list(self):
        async for _ in self._client.watch_sessions():
            pass

    async def _session(self):
        """Returns the id and the workspace of a session that has been used in every way."""
        workspace = self._folder / "work" / f"{self._dice.getrandbits(64):x}"
        workspace.mkdir()
        async with await self._client.create_session(workspace=workspace.name, tools=["*", look_up]) as session:
            self.done["sessions"] += 1
            working = await self._run(session, "complete")
            assert {change.path for change in await working.changes()} == {"notes.txt", "numbers.txt"}
            await self._run(session, "aborted")
            async with await session.fork(own_workspace=self._dice.random() < 0.3) as fork:
                self.done["forks"] += 1
                await self._run(fork, "complete")
            await self._remove(fork.id)
            if self._dice.random() < 0.3:
                await working.undo()
                self.done["undos"] += 1
        return session.id, workspace

    async def _run(self, session, ending):
        run = await session.prompt("Go on")
        async for event in run.events():
            match event:
                case events.Question(open=True):
                    await session.answer(event.question_id, "allow")
                    self.done["approvals"] += 1
                case events.ToolStarted() if ending == "aborted":
                    await trio.sleep(self._dice.uniform(0, 0.2))
                    await run.abort()
                case events.ToolFinished():
                    assert ending == "aborted" or not event.is_error, event
                    self.done["client tool calls" if event.tool == "look_up" else "built-in tool calls"] += 1
                case events.Finished(result=result):
                    assert result.stop_reason == ending, result
        self.done[f"runs {ending}"] += 1
        return run

    async def _reopen_and_remove(self, session_id, workspace):
        async with await self._client.session(session_id) as session:
            await self._run(session, "complete")
        await self._remove(session_id)
        shutil.rmtree(workspace)

    async def _remove(self, session_id):
        await self._client.remove_session(session_id)
        self.done["removals"] += 1


async def main(folder, secure_url, seed):
    async with (
        Relay(f"unix://{folder}/s.sock") as relay,
        jackline.connect(relay.url, tools=[look_up], on_unknown="resolve") as client,
        trio.open_nursery() as nursery,
    ):
        load = Load(folder, client, Random(seed))
        for _ in range(USERS):
            nursery.start_soon(load.use)
        nursery.start_soon(load.cut, relay)
        nursery.start_soon(load.visit, secure_url)
        nursery.start_soon(load.follow_the_list)
        await trio.lowlevel.wait_readable(sys.stdin)
        nursery.cancel_scope.cancel()
    print(json.dumps({**load.done, "links": relay.connections}))


if __name__ == "__main__":
    trio.run(main, Path(sys.argv[1]), sys.argv[2], sys.argv[3])
