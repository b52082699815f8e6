"""Ten thousand attached connections, and a thousand clients through a restart.

Run from the repository's root: python -m benchmarks.scale

The connections are bare and subscribed, and share 100 sessions. The clients are ours, all in this process, each with
two links and a session of its own. The server is killed and started at once; the time runs from the kill until every
client has both links back and a fresh copy of the state that it had stored.
"""

import sys
import tempfile
import time
from pathlib import Path

import anyio
import anyio.to_thread
import psutil

import jackline
from jackline_protocol._messages import ServiceUpdate
from jackline_protocol._services import CONTROL, MANAGEMENT, PROBE
from tests.support.servers import ServerProcess

from ._crowd import Bare, allow_open_files
from ._measure import cpu_seconds, header, row

CONNECTIONS, SESSIONS, CLIENTS, AT_ONCE = 10_000, 100, 1000, 100


def crowd(server: ServerProcess) -> None:
    process, owner = psutil.Process(server.process.pid), Bare(server.path)
    sessions = [owner.create() for _ in range(SESSIONS)]
    memory, start = process.memory_info().rss, time.perf_counter()
    links: list[Bare] = []
    while len(links) < CONNECTIONS:
        batch = [Bare(server.path) for _ in sessions]
        for link, session in zip(batch, sessions, strict=True):
            link.send(MANAGEMENT, "attach", session)
        for link in batch:
            link.result()
            link.send(CONTROL, "subscribe", "s", PROBE, "singleton")
        for link in batch:
            link.result()
        links += batch
    row(f"Connect, attach and subscribe {CONNECTIONS:,} connections", None, time.perf_counter() - start, "s")
    row("Server memory for each of them", None, (process.memory_info().rss - memory) / CONNECTIONS / 1024, "KiB")

    cpu = cpu_seconds(process.pid)
    time.sleep(1)
    row("Server CPU while they are idle", None, (cpu_seconds(process.pid) - cpu) * 1000, "ms a second")

    start = time.perf_counter()
    for link in links[:SESSIONS]:
        link.send(PROBE, "stream", 1, "word")
    for link in links:
        link.next(ServiceUpdate)
    row("One update to all of them, until the last is read", None, (time.perf_counter() - start) * 1000, "ms")
    for link in [owner, *links]:
        link.socket.close()


async def restart(server: ServerProcess) -> None:
    whole: list[float] = []
    setting_up, all_ready, all_whole = anyio.Semaphore(AT_ONCE), anyio.Semaphore(0), anyio.Event()

    async def user() -> None:
        async with jackline.connect(server.url) as client:
            session = await client.create_session()
            await session.call(PROBE, "increment")
            state = await session.subscribe(PROBE)
            setting_up.release()
            all_ready.release()
            for stale in (True, False):
                async for _ in state:
                    if state.stale == stale:
                        break
            assert state.value["counter"] == 1
            async for link in client.connection:
                if link.status == "connected":
                    break
            whole.append(time.perf_counter())
            if len(whole) == CLIENTS:
                all_whole.set()
            await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        for _ in range(CLIENTS):
            await setting_up.acquire()
            tasks.start_soon(user)
        for _ in range(CLIENTS):
            await all_ready.acquire()
        start, cpu = time.perf_counter(), time.process_time()
        server.kill()
        await anyio.to_thread.run_sync(server.start)
        with anyio.fail_after(120):
            await all_whole.wait()
        row(f"From a kill until {CLIENTS:,} clients are whole again", None, whole[-1] - start, "s")
        row("CPU of the new server in that time", None, cpu_seconds(server.process.pid), "s")
        row("CPU of all the clients in that time", None, time.process_time() - cpu, "s")
        tasks.cancel_scope.cancel()


def main() -> int:
    allow_open_files(CONNECTIONS + 1024)
    header("Baseline")
    for measure in (crowd, lambda server: anyio.run(restart, server)):
        with tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp") as name:
            with ServerProcess(Path(name), "--probe") as server:
                measure(server)
    return 0


if __name__ == "__main__":
    sys.exit(main())
