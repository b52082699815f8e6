import sys
from contextlib import closing
from pathlib import Path

import trio

from jackline_server._store.database import read_only

ANSWERS = [{"text": "Noted.", "repeat": True}]


def store_bytes(data):
    return sum((data / name).stat().st_size for name in ("jackline.db", "jackline.db-wal"))


async def holders(data, marker):
    """The files that hold the marker. Another process looks, since a close here would drop the server's locks."""
    command = [sys.executable, Path(__file__).with_name("search.py"), data, marker]
    found = await trio.run_process(command, capture_stdout=True)
    return set(found.stdout.decode().split())


def pending(data):
    """How many removals the store has not yet finished."""
    with closing(read_only(data / "jackline.db")) as db:
        return db.execute("SELECT count(*) FROM removed").fetchone()[0]


async def swept(data, left=0):
    with trio.fail_after(60):
        while pending(data) != left:
            await trio.sleep(0.02)
