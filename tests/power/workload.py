"""The load that is recorded: a real server and its clients, with a kill, a backup and, on an old store, a migration.

What a client is told goes into the notebook at once, so the recording has it in order with the disk's writes.
The model is scripted.
"""

import json
import os
import random
import signal
import sys
from pathlib import Path

import trio

import jackline
from jackline_protocol._services import PROBE
from tests.support.pictures import picture
from tests.support.servers import ServerProcess

CLIENTS, SESSIONS_EACH = 3, 2
OLD_FILES = {"edited.txt": b"old\n" * 400}
NEW_FILES = {"edited.txt": b"new\n" * 400, "new/deep/written.txt": b"written\n" * 400}
_CALLS = [
    ("write", {"path": "new/deep/written.txt", "content": NEW_FILES["new/deep/written.txt"].decode()}),
    ("edit", {"path": "edited.txt", "oldText": "old\n" * 400, "newText": "new\n" * 400}),
    ("bash", {"command": "seq 9000"}),  # too long for an entry, so it is kept in a file
]
SCRIPT = [*({"toolCalls": [{"name": name, "arguments": each}]} for name, each in _CALLS), {"text": "It is done."}]
SESSIONS = [[f"s{client}-{number}" for number in range(SESSIONS_EACH)] for client in range(CLIENTS)]
_ENDINGS = ["undo", "undo", "fork", "fork", "remove", "nothing"]


def image_for(session_id):
    return picture(colour=tuple(session_id.encode()[-3:]))


async def see_out(session, run):
    """Stand in for the person who is asked about a command that was cut off. Returns the run's result."""
    async for event in run.events():
        if isinstance(event, jackline.events.Question) and event.open:
            await session.answer(event.question_id, "go_on")
    return await run.wait()


class Workload:
    def __init__(self, folder, notebook, dice):
        self._disk, self._notebook, self._dice = folder / "disk", notebook, dice
        self._server = ServerProcess(folder, "--probe", "--approve", "all", script=SCRIPT)
        self._server.command += ["--data", str(self._disk / "state/data"), "--workspace", str(self._disk / "work")]
        self._endings = dice.sample(_ENDINGS, len(_ENDINGS))
        self._told = 0

    def _note(self, kind, **facts):
        self._notebook.write(json.dumps({"kind": kind, **facts}).encode())
        self._told += 1

    async def run(self):
        with self._server:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._after, self._dice.randint(5, 40), self._kill)
                nursery.start_soon(self._after, self._dice.randint(10, 30), self._back_up)
                for number, sessions in enumerate(SESSIONS):
                    nursery.start_soon(self._client, number, sessions)
            self._server.stop()

    async def _after(self, notes, action):
        while self._told < notes:
            await trio.sleep(0.005)
        await action()

    async def _kill(self):
        """Stop the server before killing it: strace cannot say whether a call that a kill cut short took effect."""
        self._server.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._server.process.pid, os.WSTOPPED)
        # Strace fails if a thread is killed before it has handled that thread's stop. This traced write waits for that.
        self._note("killing")
        self._server.kill()
        await trio.to_thread.run_sync(self._server.start)

    async def _back_up(self):
        self._note("backup began")
        command = ["backup", self._disk / "backups/monday", "--data", self._disk / "state/data"]
        await trio.run_process([sys.executable, "-m", "jackline_cli", *command], capture_stderr=True)
        self._note("backup ended")

    async def _client(self, number, sessions):
        outbox = self._disk / f"clients/{number}/outbox.jsonl"
        async with jackline.connect(self._server.url, outbox=outbox, on_unknown="resolve", wait=60) as client:
            self._note("connected", server=client.server_id)
            for session_id in sessions:
                session = await client.create_session(session_id, workspace=session_id, key=f"create {session_id}")
                self._note("created", session=session_id)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._count, session)
                    run = await session.prompt("Go", images=[image_for(session_id)], key=f"prompt {session_id}")
                    self._note("prompted", session=session_id, run=run.id)
                    await see_out(session, run)
                self._note("seen", session=session_id, entries=(await session.history(whole=True)).entries)
                await self._end(client, session, run, self._endings.pop())

    async def _count(self, session):
        for _ in range(5):
            self._note("counted", session=session.id, to=await session.call(PROBE, "increment"))
            await trio.sleep(self._dice.uniform(0, 0.05))

    async def _end(self, client, session, run, ending):
        if ending == "undo":
            await run.undo()
            self._note("undone", session=session.id)
        elif ending == "fork":
            await session.fork(f"fork-of-{session.id}", own_workspace=True)
            self._note("created", session=f"fork-of-{session.id}")
        elif ending == "remove":
            self._note("removing", session=session.id)
            await client.remove_session(session.id)
            self._note("removed", session=session.id)


if __name__ == "__main__":
    with open(Path(sys.argv[1], "notebook"), "wb", buffering=0) as file:
        trio.run(Workload(Path(sys.argv[1]), file, random.Random(sys.argv[2])).run)
