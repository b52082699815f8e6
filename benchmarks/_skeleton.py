"""The skeleton: the floor, with four parts of Jackline that its promises and its design require.

They are the wire's strict codec, the store's tables and statements, a task for each change so that a method can wait
and be cancelled, and the HTTP library. As in the floor, there is no routing, permission, order, session, replicated
state or draft. So the skeleton costs about what Jackline would cost if all of those were free.
Usage: python -m benchmarks._skeleton SOCKET MODEL_PORT
"""

import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager
from functools import partial

import httpx2
import trio

from jackline_protocol import ClientMessageDecoder
from jackline_protocol._codec import append_update, encode_payload, result_frame, update_head
from jackline_protocol._frames import frame
from jackline_protocol._receipts import parse_receipt_id
from jackline_server._agent.models import sockets
from jackline_server._agent.models.rounds import Rounds
from jackline_server._hosting.workers import Workers
from jackline_server._store import Database
from jackline_server._store.journal import AppendEntries, EntryRow, SessionRow
from jackline_server._store.receipts import Receipt, Ticket
from jackline_server._store.writes import AddSession, Commit, Transaction

from ._floor import Change, Floor, Running, floor_server

_UPDATE_HEAD = update_head("s")


def skeleton_server(model_port: int = 0) -> AbstractContextManager[Running]:
    return floor_server(model_port, __name__)


class Skeleton(Floor):
    def __init__(self, path: str, model_port: str) -> None:
        super().__init__(path, model_port)
        self._decoder = ClientMessageDecoder()  # every read is one whole frame, so all connections can share it
        self._waiting: dict[str, trio.lowlevel.Task] = {}
        transport = httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_connections=None))
        self._http = httpx2.AsyncClient(transport=transport, timeout=None)
        sockets.use_for_direct_connections(self._http, Rounds())

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            self._workers = Workers(nursery)
            await super().serve()

    def take(self, change: Change) -> None:
        self._workers.start_soon(partial(self._carry_out, change))

    async def _carry_out(self, change: Change) -> None:
        with trio.CancelScope():
            self._waiting[change.key] = trio.lowlevel.current_task()
            super().take(change)
            await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        super().answer(change)

    def answer(self, change: Change) -> None:
        trio.lowlevel.reschedule(self._waiting.pop(change.key))

    def open_store(self) -> None:
        self._database = Database(self.path.with_name("data"))

    def store(self, changes: list[Change]) -> None:
        epoch, receipts, appends = self._database.epoch, [], []
        for _, request_id, digest, session, number in changes:
            if number == 1:
                self._commit(Transaction([AddSession(SessionRow(session, session, None, 0, 0, 0, epoch), [])]))
            attempt, key = parse_receipt_id(request_id)
            receipt = Receipt(attempt, digest.hex()[:18], "committed", b"\x01", session, epoch)
            receipts.append((Ticket("local", key, attempt), receipt))
            appends.append(AppendEntries(session, [EntryRow(number, "probe.increment", None, "{}")], 0))
        self._commit(Transaction(appends, receipts))

    def _commit(self, transaction: Transaction) -> None:
        [outcome] = self._database.run([], [Commit(transaction, self._database.epoch)])
        if isinstance(outcome, Exception):
            raise outcome

    def respond(self, client: socket.socket, request_id: str, result: object) -> None:
        client.send(result_frame(request_id, encode_payload(result)))

    def pass_on(self, client: socket.socket, sequence: int, token: str) -> None:
        client.send(frame(_UPDATE_HEAD + append_update("state", sequence, ("partial", "text"), token)))

    def decode(self, data: bytes) -> tuple[str, str]:
        [request] = self._decoder.push(data)
        return request.id, request.call["member"]

    async def model_stream(self) -> AsyncIterator[bytes]:
        async with self._http.stream("POST", f"http://127.0.0.1:{self.model_port}") as response:
            async for data in response.aiter_bytes():
                yield data


if __name__ == "__main__":
    trio.run(Skeleton(*sys.argv[1:]).serve)
