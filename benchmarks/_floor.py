"""The floor: a trio server that does only what a stored change and a streamed token cannot do without.

A change costs a digest, two rows and a share of a sync on a thread. A token costs a read, a JSON parse and a frame.
Nothing is checked, and no failure is survived. Usage: python -m benchmarks._floor SOCKET MODEL_PORT
"""

import hashlib
import itertools
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cbor2
import msgspec
import trio

_SERVER_ID = "00000000-0000-4000-8000-000000000000"
_EVENT = re.compile(rb"data: (.*)\n")


class Running(NamedTuple):
    path: Path
    process: subprocess.Popen[bytes]


class Change(NamedTuple):
    client: socket.socket
    key: str
    digest: bytes
    session: str
    number: int


@contextmanager
def floor_server(model_port: int = 0, module: str = __name__) -> Iterator[Running]:
    with tempfile.TemporaryDirectory(prefix="jl-") as folder:
        path = Path(folder, "s.sock")
        command = [sys.executable, "-m", module, str(path), str(model_port)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                yield Running(path, process)
            finally:
                process.kill()


def _tell(client: socket.socket, message: dict[str, Any]) -> None:
    body = cbor2.dumps(message)
    client.send(len(body).to_bytes(4) + body)


def session_of(client: socket.socket) -> str:
    return f"session-{client.fileno()}"


async def _read(source: socket.socket) -> bytes:
    await trio.lowlevel.wait_readable(source)
    return source.recv(65536)


class Floor:
    def __init__(self, path: str, model_port: str) -> None:
        self.path, self.model_port = Path(path), int(model_port)
        self._changes: list[Change] = []
        self._arrived = trio.Event()

    def open_store(self) -> None:
        self._db = sqlite3.connect(self.path.with_suffix(".db"), check_same_thread=False)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "CREATE TABLE receipts (key TEXT PRIMARY KEY, digest BLOB, result INTEGER) WITHOUT ROWID;"
            "CREATE TABLE entries (session TEXT, id INTEGER, body TEXT, PRIMARY KEY (session, id));"
        )

    def add_session(self, session: str) -> None:
        """The floor's sessions need no row."""

    def store(self, changes: list[Change]) -> None:
        with self._db:
            self._db.executemany("INSERT INTO receipts VALUES (?, ?, ?)", [(*each[1:3], each[4]) for each in changes])
            self._db.executemany("INSERT INTO entries VALUES (?, ?, '{}')", [each[3:] for each in changes])

    def take(self, change: Change) -> None:
        self._changes.append(change)
        self._arrived.set()

    def answer(self, change: Change) -> None:
        self.respond(change.client, change.key, change.number)

    def respond(self, client: socket.socket, request_id: str, result: object) -> None:
        _tell(client, {"type": "response", "id": request_id, "ok": True, "result": result})

    def pass_on(self, client: socket.socket, sequence: int, token: str) -> None:
        update = {"type": "state", "member": "state", "sequence": sequence, "ops": [["a", ["partial", "text"], token]]}
        _tell(client, {"type": "service_update", "subscriptionId": "s", "update": update})

    def decode(self, data: bytes) -> tuple[str, str]:
        """The request's id and the member that it calls."""
        request = cbor2.loads(data[4:])
        return request["id"], request["call"]["member"]

    async def model_stream(self) -> AsyncIterator[bytes]:
        with socket.create_connection(("127.0.0.1", self.model_port)) as model:
            model.send(b"POST / HTTP/1.1\r\n\r\n")
            while data := await _read(model):
                yield data

    async def serve(self) -> None:
        self.open_store()
        with socket.create_server(str(self.path), family=socket.AF_UNIX, backlog=1024) as listener:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_storing)
                print("listening", flush=True)
                while True:
                    await trio.lowlevel.wait_readable(listener)
                    nursery.start_soon(self._converse, listener.accept()[0], nursery)

    async def _converse(self, client: socket.socket, nursery: trio.Nursery) -> None:
        """Its client sends one message at a time."""
        session, numbers = session_of(client), itertools.count(1)
        await _read(client)
        _tell(client, {"type": "hello", "version": 8, "serverId": _SERVER_ID})
        while data := await _read(client):
            key, member = self.decode(data)
            match member:
                case "increment":
                    self.take(Change(client, key, hashlib.sha256(data).digest(), session, next(numbers)))
                    continue
                case "create":
                    self.add_session(session)
                case "prompt":
                    nursery.start_soon(self._pass_tokens_on, client)
            self.respond(client, key, {"sessionId": session})

    async def _keep_storing(self) -> None:
        while True:
            await self._arrived.wait()
            changes, self._changes, self._arrived = self._changes, [], trio.Event()
            await trio.to_thread.run_sync(self.store, changes)
            for change in changes:
                self.answer(change)

    async def _pass_tokens_on(self, client: socket.socket) -> None:
        sequences = itertools.count(1)
        async for data in self.model_stream():
            for event in _EVENT.findall(data):
                self.pass_on(client, next(sequences), msgspec.json.decode(event)["choices"][0]["delta"]["content"])


if __name__ == "__main__":
    trio.run(Floor(*sys.argv[1:]).serve)
