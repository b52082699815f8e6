"""Sessions and peers that use as much of a server as they can.

Each is a generator that prepares, yields once it is ready, and then misbehaves until it returns.
"""

import os
import select
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import cbor2

from jackline_protocol._frames import MAX_FRAME_LENGTH, frame
from jackline_protocol._services import AGENT, MANAGEMENT, PROBE, SESSIONS
from tests.support.servers import ServerProcess

from ._crowd import Bare
from ._mock_model import asking_for_calls

SECONDS = 4
Calls = list[tuple[str, dict]]


class Agent:
    """A session on a bare connection."""

    def __init__(self, server: ServerProcess) -> None:
        self.link = Bare(server.path)
        self.link.call(MANAGEMENT, "attach", self.link.create())

    def start(self, *turns: Calls) -> None:
        self.run_id = self.link.call(AGENT, "prompt", {"text": asking_for_calls(*turns)})["runId"]

    def wait(self) -> None:
        while self.link.call(AGENT, "run", self.run_id)["status"] != "ended":
            time.sleep(0.02)


def abort(agents: list[Agent]) -> None:
    for agent in agents:
        agent.link.send(AGENT, "abort", agent.run_id)
    for agent in agents:
        agent.link.result()
        agent.wait()


def sleeping(server: ServerProcess, count: int) -> list[Agent]:
    """Sessions whose commands have all started."""
    agents, folder = [Agent(server) for _ in range(count)], server.work / f"started-{time.time_ns()}"
    folder.mkdir()
    for number, agent in enumerate(agents):
        agent.start([("bash", {"command": f": > {folder.name}/{number}; sleep 600", "timeout": 900})])
    while len(list(folder.iterdir())) < count:
        time.sleep(0.05)
    return agents


def _calling(server: ServerProcess, sessions: int, calls: Callable[[int], Calls]) -> Iterator[None]:
    """Each session makes a hundred turns of calls, which differ so that they are no loop, until it is aborted."""
    agents = [Agent(server) for _ in range(sessions)]
    yield
    for agent in agents:
        agent.link.call(AGENT, "configure", {"maxToolErrors": 10_000})
        agent.start(*map(calls, range(100)))
    time.sleep(SECONDS)
    abort(agents)


def does_nothing(_: ServerProcess) -> Iterator[None]:
    yield
    time.sleep(SECONDS)


def aborts_200_commands(server: ServerProcess) -> Iterator[None]:
    agents = sleeping(server, 200)
    yield
    abort(agents)


def reads_deep_in_50_gb(server: ServerProcess) -> Iterator[None]:
    with (server.work / "sparse.txt").open("wb") as file:
        file.write(b"text\n" * 2000)
        file.truncate(50 * 10**9)
    yield from _calling(server, 5, lambda turn: [("read", {"path": "sparse.txt", "offset": 6_000_000 + turn})] * 8)


def searches_that_never_end(server: ServerProcess) -> Iterator[None]:
    (server.work / "many-a.txt").write_text("a" * 60 + "b\n")
    search = {"pattern": "(a+)+$", "path": "many-a.txt"}
    yield from _calling(server, 1, lambda turn: [("search", search | {"limit": turn + 1})] * 8)


def edits_20000_rows_with_a_wrong_digit(server: ServerProcess) -> Iterator[None]:
    def line(row: int) -> str:
        return ",".join(f"{row * column * 7919 % 10**8:08}" for column in range(1, 21))

    (server.work / "rows.csv").write_text("".join(line(row) + "\n" for row in range(20_000)))
    edit = {"path": "rows.csv", "newText": "x"}
    yield from _calling(server, 1, lambda turn: [("edit", edit | {"oldText": line(15_000 + turn)[:-1] + "x"})])


def rewrites_2990_similar_lines(server: ServerProcess) -> Iterator[None]:
    def text(turn: int) -> str:
        return "".join(f"v{row % 50} = {turn if row % 2 else 0}\n" for row in range(2990))

    (server.work / "lines.txt").write_text(text(-1))
    agent = Agent(server)
    yield
    end, turn = time.monotonic() + SECONDS, 0
    while time.monotonic() < end:
        agent.start([("write", {"path": "lines.txt", "content": text(turn := turn + 1)})])
        agent.wait()
        agent = Agent(server)


def searches_50000_files_with_300_rules(server: ServerProcess) -> Iterator[None]:
    for number in range(50_000):
        if number % 100 == 0:
            (folder := server.work / "tree" / f"part{number // 5000}" / f"folder{number}").mkdir(parents=True)
        (folder / f"file{number}.txt").write_text("text\n")
    (server.work / "tree/.gitignore").write_text("".join(f"*.x{n}\nout{n}/\n**/gen{n}/*.c\n" for n in range(100)))
    os.sync()  # or else the server's syncs would wait for these files
    yield from _calling(server, 2, lambda turn: [("search", {"pattern": f"absent{turn}", "path": "tree"})] * 2)


def forks_and_removes_100000_entries(server: ServerProcess) -> Iterator[None]:
    link, upload = Bare(server.path), None
    for first in range(1, 100_000, 500):
        notices = [
            {"type": "notice", "id": n, "time": 1, "kind": "x", "text": "x" * 2000} for n in range(first, first + 500)
        ]
        part = {"id": "large", "entries": notices, "upload": upload, "more": first < 99_500}
        upload = link.call(SESSIONS, "import", part).get("upload")
    yield
    link.call(SESSIONS, "fork", {"sessionId": "large", "id": "copy"})
    for name in ("large", "copy"):
        link.call(MANAGEMENT, "remove", name)
    time.sleep(SECONDS)  # the entries may be deleted after the answer


def echoes_frames_of_250000_maps(server: ServerProcess) -> Iterator[None]:
    link = Agent(server).link
    call = {"serviceId": PROBE, "member": "echo", "args": [[{"a": n, "b": "x", "c": None} for n in range(250_000)]]}
    request = frame(cbor2.dumps({"type": "request", "id": "dense", "target": link.target, "call": call}))
    yield
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        link.socket.sendall(request)
        length = int.from_bytes(link.socket.recv(4, socket.MSG_WAITALL))
        assert length > 10**6, "the echo was refused"
        while length:
            length -= len(link.socket.recv(min(length, 2**20)))


def half_sends_100_frames(server: ServerProcess) -> Iterator[None]:
    nearly_all = MAX_FRAME_LENGTH.to_bytes(4) + bytes(MAX_FRAME_LENGTH - 1)
    yield
    with ExitStack() as sockets:
        unsent = {sockets.enter_context(Bare(server.path).socket): memoryview(nearly_all) for _ in range(100)}
        end = time.monotonic() + 2 * SECONDS  # long enough for the first of them to be closed
        while time.monotonic() < end:
            for peer in select.select([], [peer for peer, rest in unsent.items() if rest], [], 0.1)[1]:
                try:
                    unsent[peer] = unsent[peer][peer.send(unsent[peer]) :]
                except ConnectionError:
                    del unsent[peer]


def prints_without_end(server: ServerProcess) -> Iterator[None]:
    yield from _calling(server, 1, lambda _: [("bash", {"command": "yes $'\\033[1mline\\033[0m'"})])


def pipelines_1000_changes(server: ServerProcess) -> Iterator[None]:
    link = Agent(server).link
    yield
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        for _ in range(1000):
            link.send(PROBE, "increment")
        for _ in range(1000):
            link.result()


def imports_entries_of_250000_maps(server: ServerProcess) -> Iterator[None]:
    link = Bare(server.path)
    entry = {"type": "rows", "id": 1, "time": 1, "rows": [{"a": n, "b": "x", "c": None} for n in range(250_000)]}
    yield
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        link.call(SESSIONS, "import", {"entries": [entry]})


def holds_the_write_lock(server: ServerProcess) -> Iterator[None]:
    """Nobody can store anything meanwhile, and one of the server's own changes waits for the lock."""
    link = Agent(server).link
    yield
    with closing(sqlite3.connect(server.data / "jackline.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        link.send(PROBE, "increment")
        time.sleep(SECONDS)


NEIGHBOURS = (
    does_nothing,
    aborts_200_commands,
    reads_deep_in_50_gb,
    searches_that_never_end,
    edits_20000_rows_with_a_wrong_digit,
    rewrites_2990_similar_lines,
    searches_50000_files_with_300_rules,
    forks_and_removes_100000_entries,
    echoes_frames_of_250000_maps,
    half_sends_100_frames,
    holds_the_write_lock,
    prints_without_end,
    pipelines_1000_changes,
    imports_entries_of_250000_maps,
)
