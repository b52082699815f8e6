"""What removing sessions gives back, how soon, and what it costs a session that works meanwhile.

Run from the repository's root: python -m benchmarks.removal [MIB]

A real server makes 1,000 sessions, each with one prompt of 10,000 characters and a scripted answer, and removes them.
Sizes are those of the store's file and its log. Then the store is filled with MIB mebibytes (200) of forks,
and one small session is removed, since an erasure reads the whole file.
"""

import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import trio

import jackline
from jackline_protocol._services import SESSIONS as SESSIONS_SERVICE
from jackline_server._store.database import read_only
from tests.agent.helpers import finish
from tests.removal.helpers import ANSWERS, store_bytes, swept
from tests.support.servers import ServerProcess

from ._measure import header, row

MIB = 2**20
SESSIONS, AT_ONCE = 1000, 20


async def for_each_session(act):
    async def work(first):
        for number in range(first, SESSIONS, AT_ONCE):
            await act(f"session-{number}")

    async with trio.open_nursery() as nursery:
        for first in range(AT_ONCE):
            nursery.start_soon(work, first)


async def make(client, name):
    async with await client.create_session(name) as session:
        await finish(session, "Ten chars." * 1000)


async def timed_erasure(data, quiet):
    """Returns the seconds until the store has finished its removals, and the slowest change meanwhile in ms."""
    began, slowest = time.perf_counter(), 0.0

    async def keep_changing():
        nonlocal slowest
        while True:
            asked = time.perf_counter()
            await quiet.rename_session("quiet", "Quiet")
            slowest = max(slowest, time.perf_counter() - asked)
            await trio.sleep(0.05)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_changing)
        await swept(data)
        nursery.cancel_scope.cancel()
    return time.perf_counter() - began, slowest * 1000


def receipt_bytes(data):
    with closing(read_only(data / "jackline.db")) as db:
        [(size,)] = db.execute("SELECT sum(pgsize) FROM dbstat WHERE name LIKE '%receipts%'")
        return size / db.execute("SELECT count(*) FROM receipts").fetchone()[0]


async def measure(server, large):
    data, met = server.data, []
    async with jackline.connect(server.url) as client:
        await client.create_session("quiet")
        await for_each_session(partial(make, client))
        peak = store_bytes(data)
        await for_each_session(client.remove_session)
        seconds, slowest = await timed_erasure(data, client)
        await client.remove_session((await client.create_session()).id)  # empties the log of the timed changes
        await swept(data)
        met.append(row(f"The store with {SESSIONS:,} sessions", None, peak / MIB, "MiB"))
        met.append(row("After they are removed", None, store_bytes(data) / MIB, "MiB", peak / MIB / 10))
        met.append(row("A receipt that stays, with its index", None, receipt_bytes(data), "bytes"))
        met.append(row("From the last removal until all is erased", None, seconds, "s", 10))
        met.append(row("The slowest change meanwhile", None, slowest, "ms"))

        source = await client.create_session()
        for _ in range(200):
            await finish(source, "Ten chars." * 200)
        while store_bytes(data) < large * MIB:
            await client.call(SESSIONS_SERVICE, "fork", {"sessionId": source.id})
        await client.remove_session((await client.create_session()).id)
        seconds, slowest = await timed_erasure(data, client)
        met.append(row(f"Erasing one session from a store of {large:,} MiB", None, seconds, "s"))
        met.append(row("The slowest change meanwhile", None, slowest, "ms"))
    return all(met)


def main():
    header("")
    with (
        tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp") as folder,
        ServerProcess(Path(folder), "--context-window", 10_000_000, script=ANSWERS) as server,
    ):
        sys.exit(not trio.run(measure, server, int(sys.argv[1]) if sys.argv[1:] else 200))


if __name__ == "__main__":
    main()
