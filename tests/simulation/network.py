"""In-memory links that delay, stall, go silent and break at any byte."""

import re
from collections import deque

import anyio.abc
import trio

CUT, SILENCE, STALL, LATE = "link cut", "link goes silent", "link stalls", "late copy"
# Most of what can go wrong is around a change, or a tool call's claim, job or report.
_DELICATE = re.compile(rb"once:|claimId|dtask|fclosed")  # d and f are CBOR's heads for texts of 4 and 6 bytes


class Pipe:
    """One direction. Bytes keep their order, and an empty chunk is the end."""

    def __init__(self):
        self.ended = False
        self.silent = False  # takes bytes and delivers none, not even the end
        self.blocked = False  # takes nothing, as when its reader has stopped
        self._chunks = deque()
        self._reader = trio.lowlevel.ParkingLot()
        self._writer = trio.lowlevel.ParkingLot()

    def put(self, data, delay):
        if data and not (self.ended or self.silent):
            self._chunks.append((trio.current_time() + delay, data))
            self._reader.unpark_all()

    def end(self):
        if not (self.ended or self.silent):
            self.ended = True
            self._chunks.append((0, b""))
            self._reader.unpark_all()
            self._writer.unpark_all()

    async def room(self):
        await trio.lowlevel.checkpoint_if_cancelled()
        while self.blocked and not self.ended:
            await self._writer.park()

    async def get(self):
        if self._chunks:
            await trio.lowlevel.checkpoint_if_cancelled()
        while not self._chunks:
            await self._reader.park()
        due, data = self._chunks[0]
        if due > trio.current_time():
            await trio.sleep_until(due)
        if data:
            self._chunks.popleft()
        return data


class Link:
    def __init__(self, history, number, *, faulty=True):
        self.up, self.down = Pipe(), Pipe()
        self.outbox = None  # the server's queue for this link
        self._history = history
        self._number = number
        self._faulty = faulty
        self._latency = history.random.choice([0, 0, 0.001, 0.02, 0.2])

    @property
    def holds_late_bytes(self):
        return any(due > trio.current_time() for due, _ in self.up._chunks)

    def close(self):
        self.up.end()
        self.down.end()

    def go_silent(self):
        self.up.silent = self.down.silent = True

    async def send(self, pipe, data, broken):
        await pipe.room()
        if pipe.ended:
            raise broken
        history, random, upward = self._history, self._history.random, pipe is self.up
        history.trace(self._number, "to server" if upward else "to client", data)
        delay, fault = self._latency * random.random(), None
        if self._faulty and not pipe.silent:
            chance = 0.12 if _DELICATE.search(data) else 0.006
            fault = history.fault(chance, CUT, CUT, SILENCE, STALL, *[LATE, LATE] * upward)
        if fault is None:
            return pipe.put(data, delay)
        at = random.choice([0, len(data), random.randrange(len(data)), random.randrange(len(data))])
        history.trace("at byte", at)
        pipe.put(data[:at], delay)
        if fault in (STALL, LATE):
            pipe.put(data[at:], random.choice([0.3, 2, 8, 40]))
        if fault == SILENCE:
            self.go_silent()
        elif fault != STALL:  # with LATE, the client sees the end now, and the server gets the rest long after
            self.close()


class ClientEnd(anyio.abc.ByteStream):
    def __init__(self, link):
        self.link = link

    async def send(self, item):
        await self.link.send(self.link.up, item, anyio.BrokenResourceError)

    async def receive(self, max_bytes=65536):
        if data := await self.link.down.get():
            return data
        raise anyio.EndOfStream

    async def send_eof(self):
        self.link.up.end()

    async def aclose(self):
        self.link.close()


class ServerEnd(trio.abc.Stream):
    def __init__(self, link):
        self.link = link

    async def send_all(self, data):
        await self.link.send(self.link.down, bytes(data), trio.BrokenResourceError)

    async def wait_send_all_might_not_block(self):
        await self.link.down.room()

    async def receive_some(self, max_bytes=None):
        return await self.link.up.get()

    async def aclose(self):
        self.link.close()
