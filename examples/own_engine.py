"""Host an agent of your own, written with any framework: python own_engine.py FOLDER

This one has no model: it files each message in notes.txt. Call yours in its place. An asyncio or blocking
framework runs in `trio.to_thread.run_sync`, and reaches the turn through `trio.from_thread`.
"""

import sys
from pathlib import Path

import trio

from jackline_server import Server, Settings, Turn


async def note_taker(turn: Turn) -> None:
    notes = trio.Path(turn.workspace / "notes.txt")
    filed = await notes.read_text(encoding="utf-8") if await notes.exists() else ""
    if turn.interrupted and filed.endswith(f"{turn.text}\n"):
        turn.say("That was filed before the server stopped.")
    elif await turn.approve("1", "file_note", {"text": turn.text}):
        await notes.write_text(f"{filed}{turn.text}\n", encoding="utf-8")
        await turn.end_call("1", "Written to notes.txt.")
        earlier = [message for message in await turn.history() if message["role"] == "user"]
        turn.say(f"Filed message {len(earlier) + 1}.")
    else:
        turn.say("I left it out.")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    settings = Settings(listen=[str(folder / "s.sock")], data=str(folder / "data"), workspace=str(folder / "work"))
    (folder / "work").mkdir(parents=True, exist_ok=True)
    trio.run(Server(settings, engine=note_taker).run)
