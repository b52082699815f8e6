"""A program that serves the storm's client tool, and now and then kills itself in the middle of a call.

It notes each start, effect and verification in a file for the session. Run as: python -m ... URL FOLDER SEED
"""

import os
import signal
import sys
from pathlib import Path
from random import Random

import anyio

import jackline

# It takes the place of the server's tool of that name, so that one script serves all sessions.
_DECLARED = {"name": "bash", "description": "Appends a line.", "parameters": {"type": "object"}}
DECLARATIONS = [_DECLARED, _DECLARED | {"repeatable": True}, _DECLARED | {"verifies": True}]


class _Hasty(Random):
    """Shortens the client's pauses between tries to connect, which would outlast the storm's servers."""

    def uniform(self, low, high):
        return super().uniform(low, high) / 50


async def serve(url, folder, dice):
    def note(context, event):
        with (folder / context.session_id).open("a") as file:
            file.write(f"{event} {context.idempotency_key}\n")

    async def maybe_die(context):
        await anyio.sleep(dice.choice([0, 0.01, 0.1]))
        if dice.random() < 0.08:
            note(context, "death")
            os.kill(os.getpid(), signal.SIGKILL)

    async def look(context: jackline.ToolContext):
        notes = folder / context.session_id
        done = notes.exists() and "effect" in notes.read_text()
        note(context, "found-done" if done else "found-undone")
        return jackline.Verification(source="the notes", answer=str(done), confirmed=done)

    @jackline.tool(verify=look)
    async def bash(command: str, context: jackline.ToolContext) -> str:
        """Appends a line."""
        note(context, "start")
        await maybe_die(context)
        note(context, "effect")
        await maybe_die(context)
        return f"appended for {context.session_id}"

    async with jackline.connect(url, tools=[bash], wait=600, _random=_Hasty()):
        await anyio.sleep_forever()


if __name__ == "__main__":
    anyio.run(serve, sys.argv[1], Path(sys.argv[2]), Random(sys.argv[3]))
