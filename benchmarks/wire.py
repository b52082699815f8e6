"""What the protocol itself costs: Jackline and Pi's stock server, each hosting the probe service on a Unix socket.

Run from the repository's root: python -m benchmarks.wire

Both are warmed up, then take turns, and each figure is the median of its rounds. CPU is that of the server's process
alone. Replies are checked after the clock has stopped. Start-up and memory are taken from fresh processes.
"""

import itertools
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import psutil

from jackline_protocol import FrameDecoder, decode_cbor, encode_client_message
from jackline_protocol._services import CONTROL, MANAGEMENT, PROBE

from ._floor import floor_server
from ._measure import cpu_seconds, header, row, skeleton_rows
from ._peer import peer_in
from ._skeleton import skeleton_server

ROUNDS = 9
IDLERS = 1500
TRIPS = 1500
TOKEN = "token "
RECORDS = [{"id": f"m{n}", "role": "user", "text": "lorem ipsum " * 18, "at": n, "seen": False} for n in range(2000)]
GOALS = {
    "calls": ("Pipelined call, server CPU", "µs", 7),
    "trip": ("Round trip, median", "µs", 2),
    "large": ("500 KiB structured echo, CPU", "ms", 2.5),
    "stream": ("Update in a 20,000-update stream, CPU", "µs", 8),
    "crowd": ("Update to each of 200 subscribers, CPU", "µs", 50),
    "idle": ("Idle subscriber", "KiB", 1.25),
    "rest": ("Resident at rest", "MiB", 1.5),
    "start": ("Start to first hello", "ms", 1.5),
}
SCALES = {"µs": 1e6, "ms": 1e3, "KiB": 2**-10, "MiB": 2**-20}


class Link:
    """A blocking client that leaves payloads undecoded until asked, so that it keeps up with either server."""

    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self._decoder, self._ids = FrameDecoder(), itertools.count()
        self.inbox: list[bytes] = []
        try:
            self.socket.connect(str(path))
        except OSError:
            self.close()
            raise
        self.socket.settimeout(60)
        (hello,) = self.exchange(encode_client_message({"type": "hello", "version": 8}), 1)
        self.target = {"serverId": decode_cbor(hello)["serverId"]}

    def close(self) -> None:
        self.socket.close()

    def fill(self, count: int) -> None:
        while len(self.inbox) < count:
            if not (data := self.socket.recv(256 * 1024)):
                raise ConnectionError("the server hung up")
            self.inbox += self._decoder.push(data)

    def take(self, count: int) -> list[bytes]:
        self.fill(count)
        taken, self.inbox = self.inbox[:count], self.inbox[count:]
        return taken

    def exchange(self, frames: bytes, replies: int) -> list[bytes]:
        self.socket.sendall(frames)
        return self.take(replies)

    def encode(self, service: str, member: str, *args: Any) -> bytes:
        call = {"serviceId": service, "member": member, "args": args}
        return encode_client_message(
            {"type": "request", "id": str(next(self._ids)), "target": self.target, "call": call}
        )

    def ask(self, service: str, member: str, *args: Any) -> Any:
        return result_of(*self.exchange(self.encode(service, member, *args), 1))

    def join(self, session_id: str) -> None:
        replies = map(decode_cbor, self.exchange(self.encode(MANAGEMENT, "attach", session_id), 2))
        (self.target,) = [reply["attachment"] for reply in replies if reply["type"] == "attachment"]


def result_of(payload: bytes) -> Any:
    response = decode_cbor(payload)
    assert response["ok"], response
    return response.get("result")


def round_trips(link: Link, trips: int) -> tuple[float, list[Any]]:
    """The median seconds that an echo of a number takes, and the results."""
    durations, results = [], []
    for number in range(trips):
        frame = link.encode(PROBE, "echo", number)
        began = time.perf_counter()
        (reply,) = link.exchange(frame, 1)
        durations.append(time.perf_counter() - began)
        results.append(result_of(reply))
    return statistics.median(durations), results


def least_round_trips() -> tuple[float, float]:
    """Microseconds for the floor and the skeleton, which answer any read at once with a fixed result."""
    with floor_server() as floor, skeleton_server() as skeleton:
        with closing(Link(floor.path)) as first, closing(Link(skeleton.path)) as second:
            rounds = [[round_trips(link, TRIPS)[0] * 1e6 for link in (first, second)] for _ in range(ROUNDS)]
    return statistics.median(each[0] for each in rounds), statistics.median(each[1] for each in rounds)


class Contender:
    def __init__(self, process: subprocess.Popen[bytes], path: Path) -> None:
        self._pid, self._path = process.pid, path

    def resident(self) -> int:
        return psutil.Process(self._pid).memory_info().rss

    @contextmanager
    def session(self, watchers: int = 0) -> Iterator[list[Link]]:
        """Links to a new session: the one that made it, then those that subscribe."""
        with ExitStack() as stack:
            links = [stack.enter_context(closing(Link(self._path))) for _ in range(1 + watchers)]
            session_id = links[0].ask(MANAGEMENT, "create", {})["sessionId"]
            for link in links:
                link.join(session_id)
            for link in links[1:]:
                link.ask(CONTROL, "subscribe", "watch", PROBE, "singleton")
            yield links

    def echo_cpu(self, value: Any, bursts: int, depth: int) -> float:
        with self.session() as (link,):
            sends = [b"".join(link.encode(PROBE, "echo", value) for _ in range(depth)) for _ in range(bursts)]
            began = cpu_seconds(self._pid)
            replies = [reply for frames in sends for reply in link.exchange(frames, depth)]
            spent = cpu_seconds(self._pid) - began
        assert all(result_of(reply) == value for reply in replies)
        return spent / len(replies)

    def trip_seconds(self, trips: int) -> float:
        with self.session() as (link,):
            seconds, results = round_trips(link, trips)
        assert results == list(range(trips))
        return seconds

    def update_cpu(self, watchers: int, updates: int) -> float:
        with self.session(watchers) as (source, *audience):
            began = cpu_seconds(self._pid)
            source.socket.sendall(source.encode(PROBE, "stream", updates, TOKEN))
            for wanted in range(100, updates + 1, 100):  # in step, so that no subscriber falls behind
                for link in audience:
                    link.fill(wanted)
            result_of(*source.take(1))
            spent = cpu_seconds(self._pid) - began
        for link in audience:  # a snapshot in place of updates would be cheaper, and must not pass
            last = decode_cbor(link.inbox[-1])["update"]
            assert (len(link.inbox), last["type"], last["sequence"]) == (updates, "state", updates)
        return spent / (watchers * updates)

    def idle_bytes(self) -> float:
        with self.session(1):  # what the first session loads is not a subscriber's cost
            before = self.resident()
            with self.session(IDLERS):
                return (self.resident() - before) / IDLERS


@contextmanager
def launched(name: str, peer: Path) -> Iterator[tuple[Contender, float]]:
    """A server, and the seconds until it said hello."""
    with tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp") as folder:
        path = Path(folder, "s.sock")
        ours = [sys.executable, "-m", "jackline_cli", "serve", "--probe", "--data", f"{folder}/data", "--listen"]
        command = ["node", peer / "server.mjs", path] if name == "Pi" else [*ours, f"unix://{path}"]
        log = Path(folder, "log")
        began = time.perf_counter()
        with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
            try:
                while not says_hello(path):
                    if process.poll() is not None or time.perf_counter() - began > 30:
                        sys.exit(f"{name} did not start:\n{log.read_text()}")
                    time.sleep(0.002)
                yield Contender(process, path), time.perf_counter() - began
            finally:
                process.kill()


def says_hello(path: Path) -> bool:
    try:
        Link(path).close()
    except (FileNotFoundError, ConnectionRefusedError):
        return False
    return True


LOADS = {
    "calls": lambda server: server.echo_cpu({"word": "hello", "count": 1}, bursts=80, depth=64),
    "trip": lambda server: server.trip_seconds(TRIPS),
    "large": lambda server: server.echo_cpu(RECORDS, bursts=6, depth=1),
    "stream": lambda server: server.update_cpu(watchers=1, updates=20_000),
    "crowd": lambda server: server.update_cpu(watchers=200, updates=100),
}


def main() -> None:
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 10_000) if hard_limit > 0 else 10_000, hard_limit))
    names = ("Pi", "Jackline")
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        peer = peer_in(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        for turn, name in itertools.product(range(ROUNDS), names):
            with launched(name, peer) as (server, seconds):
                samples["start", name].append(seconds)
                samples["rest", name].append(server.resident())
                if turn == 0:
                    samples["idle", name].append(server.idle_bytes())
        servers = {name: stack.enter_context(launched(name, peer))[0] for name in names}
        for server in servers.values():  # Node compiles its hot code while it runs
            LOADS["calls"](server)
            server.echo_cpu(RECORDS, bursts=2, depth=1)
            server.update_cpu(watchers=10, updates=500)
        for (key, load), _, name in itertools.product(LOADS.items(), range(ROUNDS), names):
            samples[key, name].append(load(servers[name]))
    header()
    met = [
        row(label, *(statistics.median(samples[key, name]) * SCALES[unit] for name in names), unit, goal)
        for key, (label, unit, goal) in GOALS.items()
    ]
    skeleton_rows({"A round trip": least_round_trips()})
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
