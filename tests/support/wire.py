"""A raw client that shows every message and does nothing by itself: it reads only while a test waits for something."""

import itertools
from collections import deque
from contextlib import asynccontextmanager

import cbor2
import msgspec
import trio

from jackline_protocol import Replica, ServerMessageDecoder
from jackline_protocol._services import CONTROL, MANAGEMENT, PROBE, RECEIPTS

HELLO = {"type": "hello", "version": 8}
_PATIENCE = 30


def framed(message):
    """With no checks, so that a test can send what the protocol forbids."""
    payload = cbor2.dumps(message)
    return len(payload).to_bytes(4) + payload


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message


async def refusal(awaitable):
    """The error code with which a call ends."""
    try:
        result = await awaitable
    except Refused as error:
        return error.code
    raise AssertionError(f"the call succeeded with {result!r}")


@asynccontextmanager
async def open_wire(path, *, hello=True, session=None):
    """`session` is the id of one to attach to. It is created if there is none."""
    async with await trio.open_unix_socket(path) as stream:
        wire = Wire(stream)
        if hello:
            await wire.send(HELLO)
            wire.server = {"serverId": (await wire.receive())["serverId"]}
        if session is not None:
            await wire.response(await wire.start(MANAGEMENT, "create", {"id": session}))
            await wire.call(MANAGEMENT, "attach", session)
        yield wire


class Wire:
    def __init__(self, stream):
        self.stream = stream
        self.server = self.attachment = None
        self.received = []
        self.replicas = {}
        self._decoder = ServerMessageDecoder()
        self._unread = deque()
        self._responses = {}
        self._subscribing = {}
        self._ids = map(str, itertools.count(1))

    async def send(self, *messages):
        """In one write. Bytes go out as they are."""
        await self.stream.send_all(b"".join(each if isinstance(each, bytes) else framed(each) for each in messages))

    async def receive(self):
        """The next message, or None once the server has closed."""
        while not self._unread:
            try:
                with trio.fail_after(_PATIENCE):
                    chunk = await self.stream.receive_some()
            except trio.BrokenResourceError:
                chunk = b""
            if not chunk:
                self._decoder.end()
                return None
            self._unread += msgspec.to_builtins(self._decoder.push(chunk))
        message = self._unread.popleft()
        self.received.append(message)
        self._note(message)
        return message

    async def until(self, condition):
        while not condition():
            assert await self.receive() is not None, f"the server closed after {self.received[-1:]}"

    async def until_closed(self):
        start = len(self.received)
        while await self.receive() is not None:
            pass
        return self.received[start:]

    def request(self, service, member, *args, id=None, target=None):
        """A message for `send`. By default it goes to the attachment, unless the service is the server's."""
        on_server = service.startswith("pi.") or service in (RECEIPTS, "jackline.sessions", "jackline.access")
        target = target or (None if on_server else self.attachment) or self.server
        call = {"serviceId": service, "member": member, "args": list(args)}
        request = {"type": "request", "id": id or next(self._ids), "target": target, "call": call}
        if (service, member) == (CONTROL, "subscribe"):
            self._subscribing[request["id"]] = args[0]
        return request

    async def start(self, *call, **options):
        request = self.request(*call, **options)
        await self.send(request)
        return request

    async def cancel(self, request, target=None):
        await self.send({"type": "cancel", "id": request["id"], "target": target or request["target"]})

    async def response(self, request):
        await self.until(lambda: self._responses.get(request["id"]))
        return self._responses[request["id"]].popleft()

    async def result(self, request):
        response = await self.response(request)
        if not response["ok"]:
            raise Refused(**response["error"])
        return response.get("result")

    async def call(self, *call, **options):
        return await self.result(await self.start(*call, **options))

    async def resolve(self, request_id):
        return await self.call(RECEIPTS, "resolve", request_id)

    async def subscribe(self, service=PROBE, name="sub", target=None):
        """Returns a function that gives the value of `state`, as far as updates have been read."""
        await self.call(CONTROL, "subscribe", name, service, "singleton", target=target)
        return lambda: self.replicas[name].states()["state"]

    async def sync(self):
        """Read all that the server has sent so far."""
        await self.call(CONTROL, "catalogue", target=self.server)

    def updates(self):
        return [message["update"] for message in self.received if message["type"] == "service_update"]

    def _note(self, message):
        match message["type"]:
            case "attachment":
                self.attachment = message["attachment"]
            case "service_update":
                self.replicas[message["subscriptionId"]].apply(message["update"])
            case "response":
                self._responses.setdefault(message["id"], deque()).append(message)
                if (name := self._subscribing.pop(message["id"], None)) and message["ok"]:
                    self.replicas[name] = Replica(message["result"])
