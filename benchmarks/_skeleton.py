"""The skeleton: the floor, with five parts of Jackline that its promises and its design require.

They are the wire's strict codec, the store's tables and statements, a task for each change so that a method can wait
and be cancelled, the HTTP library, and drafts of streamed text. As in the floor, there is no routing, permission,
order or replicated state. So the skeleton costs about what Jackline would cost if all of those were free.
Usage: python -m benchmarks._skeleton SOCKET MODEL_PORT
"""

import itertools
import socket
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from functools import partial

import httpx2
import msgspec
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
from jackline_server._store.receipts import FINGERPRINT_LENGTH, Receipt, Ticket
from jackline_server._store.writes import AddSession, Commit, Transaction

from ._floor import Change, Floor, Running, floor_server, session_of

_UPDATE_HEAD = update_head("s")


def skeleton_server(model_port: int = 0) -> AbstractContextManager[Running]:
    return floor_server(model_port, __name__)


class Skeleton(Floor):
    def __init__(self, path: str, model_port: str) -> None:
        super().__init__(path, model_port)
        self._decoder = ClientMessageDecoder()  # every read is one whole frame, so all connections can share it
        self._waiting: dict[str, trio.lowlevel.Task] = {}
        self._undrafted: defaultdict[socket.socket, list[str]] = defaultdict(list)
        transport = httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_connections=None))
        self._http = httpx2.AsyncClient(transport=transport, timeout=None)
        sockets.use_for_direct_connections(self._http, Rounds())

    async def serve(self) -> None:
        async with trio.open_nursery() as nursery:
            self._workers = Workers(nursery)
            nursery.start_soon(self._keep_drafting)
            await super().serve()

    async def _keep_drafting(self) -> None:
        """Stores all sessions' new text in one transaction a second, which is the cheapest way to keep drafts."""
        numbers: defaultdict[socket.socket, Iterator[int]] = defaultdict(partial(itertools.count, 1))
        while True:
            await trio.sleep(1)
            drafts = Transaction([])
            while self._undrafted:
                client, tokens = self._undrafted.popitem()
                row = EntryRow(next(numbers[client]), "draft", None, msgspec.json.encode("".join(tokens)).decode())
                drafts.writes.append(AppendEntries(session_of(client), [row], 0))
            if drafts.writes:
                await trio.to_thread.run_sync(self._commit, drafts)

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

    def add_session(self, session: str) -> None:
        self._commit(Transaction([AddSession(SessionRow(session, session, None, 0, 0, 0, self._database.epoch), [])]))

    def store(self, changes: list[Change]) -> None:
        epoch, receipts, appends = self._database.epoch, [], []
        for _, request_id, digest, session, number in changes:
            attempt, key = parse_receipt_id(request_id)
            receipt = Receipt(attempt, digest.hex()[:FINGERPRINT_LENGTH], "committed", b"\x01", session, epoch)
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
        self._undrafted[client].append(token)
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
