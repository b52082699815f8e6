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
from collections.abc import Iterator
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


@contextmanager
def floor_server(model_port: int = 0) -> Iterator[Running]:
    with tempfile.TemporaryDirectory(prefix="jl-") as folder:
        path = Path(folder, "s.sock")
        command = [sys.executable, "-m", __name__, str(path), str(model_port)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                yield Running(path, process)
            finally:
                process.kill()


def _tell(client: socket.socket, message: dict[str, Any]) -> None:
    body = cbor2.dumps(message)
    client.send(len(body).to_bytes(4) + body)


async def _read(source: socket.socket) -> bytes:
    await trio.lowlevel.wait_readable(source)
    return source.recv(65536)


class _Log:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "CREATE TABLE receipts (key TEXT PRIMARY KEY, digest BLOB, result INTEGER) WITHOUT ROWID;"
            "CREATE TABLE entries (session TEXT, id INTEGER, body TEXT, PRIMARY KEY (session, id));"
        )
        self._changes: list[tuple[socket.socket, str, bytes, str, int]] = []
        self._arrived = trio.Event()

    def add(self, client: socket.socket, key: str, request: bytes, session: str, number: int) -> None:
        self._changes.append((client, key, hashlib.sha256(request).digest(), session, number))
        self._arrived.set()

    async def keep_storing(self) -> None:
        while True:
            await self._arrived.wait()
            changes, self._changes, self._arrived = self._changes, [], trio.Event()
            await trio.to_thread.run_sync(self._store, changes)
            for client, key, *_, number in changes:
                _tell(client, {"type": "response", "id": key, "ok": True, "result": number})

    def _store(self, changes: list[tuple[socket.socket, str, bytes, str, int]]) -> None:
        with self._db:
            self._db.executemany("INSERT INTO receipts VALUES (?, ?, ?)", [(*each[1:3], each[4]) for each in changes])
            self._db.executemany("INSERT INTO entries VALUES (?, ?, '{}')", [each[3:] for each in changes])


async def _pass_tokens_on(client: socket.socket) -> None:
    with socket.create_connection(("127.0.0.1", int(sys.argv[2]))) as model:
        model.send(b"POST / HTTP/1.1\r\n\r\n")
        sequences = itertools.count(1)
        while data := await _read(model):
            for event in _EVENT.findall(data):
                ops = [["a", ["partial", "text"], msgspec.json.decode(event)["choices"][0]["delta"]["content"]]]
                update = {"type": "state", "member": "state", "sequence": next(sequences), "ops": ops}
                _tell(client, {"type": "service_update", "subscriptionId": "s", "update": update})


async def _converse(client: socket.socket, log: _Log, nursery: trio.Nursery) -> None:
    """Its client sends one message at a time."""
    session, numbers = f"session-{client.fileno()}", itertools.count(1)
    await _read(client)
    _tell(client, {"type": "hello", "version": 8, "serverId": _SERVER_ID})
    while data := await _read(client):
        request = cbor2.loads(data[4:])
        match request["call"]["member"]:
            case "increment":
                log.add(client, request["id"], data, session, next(numbers))
                continue
            case "prompt":
                nursery.start_soon(_pass_tokens_on, client)
        _tell(client, {"type": "response", "id": request["id"], "ok": True, "result": {"sessionId": session}})


async def _serve(path: Path) -> None:
    with socket.create_server(str(path), family=socket.AF_UNIX, backlog=1024) as listener:
        async with trio.open_nursery() as nursery:
            log = _Log(path.with_suffix(".db"))
            nursery.start_soon(log.keep_storing)
            print("listening", flush=True)
            while True:
                await trio.lowlevel.wait_readable(listener)
                nursery.start_soon(_converse, listener.accept()[0], log, nursery)


if __name__ == "__main__":
    trio.run(_serve, Path(sys.argv[1]))
