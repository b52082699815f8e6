"""One connection to the target. It reads only while a case waits, and holds every message to the general rules."""

import reprlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any, Literal, Protocol

import trio

from jackline_protocol import FrameDecoder, ProtocolValidationError, Replica, decode_cbor
from jackline_protocol._codec import _FROM_SERVER, convert_tagged
from jackline_protocol._services import ACCESS, CONTROL, MANAGEMENT, PROBE, RECEIPTS, TRANSCRIPT

from .._equality import equal
from ._bytes import CATALOGUE, HELLO, Raw, call, frame
from ._target import ServerUnderTest

Message = dict[str, Any]

_MAX_MESSAGES = 50_000
_MAX_BYTES = 128 * 1024 * 1024
_SINGLE_BYTES = 256  # the rest of a longer frame goes in one write
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


class _AsOnTheWire(reprlib.Repr):
    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, Raw):
            return f"<CBOR {x[:40].hex()}{'...' * (len(x) > 40)}>"
        return super().repr1(x, level)

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        pairs = islice(x.items(), self.maxdict if level > 0 else 0)
        shown = [f"{self.repr1(key, level - 1)}: {self.repr1(value, level - 1)}" for key, value in pairs]
        return "{" + ", ".join(shown + ["..."] * (len(shown) < len(x))) + "}"


_short = _AsOnTheWire()
_short.maxstring, _short.maxdict, _short.maxlist, _short.maxlevel = 90, 8, 8, 5


class Failed(Exception):
    """The target broke a rule."""


class Silent(Failed):
    """The target did not answer in time, or could not be reached."""


def show(value: Any) -> str:
    return _short.repr(value)[:600]


def check(condition: object, complaint: str) -> None:
    if not condition:
        raise Failed(complaint)


def same(found: Any, expected: Any, what: str) -> None:
    if not equal(found, expected):
        raise Failed(f"{what} is {show(found)}, not {show(expected)}")


def code_of(response: Message) -> str:
    return "ok" if response["ok"] else str(response["error"]["code"])


class ReplicaWatch:
    """A subscription, with the replica that its updates have built."""

    def __init__(self, name: str, snapshot: Any) -> None:
        self.id, self.snapshot = name, snapshot
        self.replica = Replica(snapshot)
        self.kinds: list[str] = []

    @property
    def state(self) -> Any:
        return self.replica.states()["state"] if self.replica.keys() else {}

    def apply(self, update: Any) -> None:
        self.replica.apply(update)
        self.kinds.append(update["type"])
        check(update["type"] != "reset", "the server sent `reset` (rule 7.8)")
        check(all(op[0] != "m" for op in update.get("ops", ())), "the server sent the op `m` (rule 8.8)")


class LinkOwner(Protocol):
    """What a link needs of the trial that opened it."""

    target: ServerUnderTest
    delivery: str

    def note(self, link: int, sender: Literal["kit", "target", "note"], what: Any) -> None: ...

    async def flush(self) -> None: ...


class ProbedLink:
    def __init__(self, trial: LinkOwner, number: int, stream: trio.abc.Stream) -> None:
        self.stream = stream
        self.server = {"serverId": trial.target.server_id}
        self.delivery = trial.delivery
        self.hello: Message | None = None
        self.refusal: Message | None = None
        self.ended = self.unauthorized = False
        self.attachments: list[Any] = []
        self.watches: dict[str, ReplicaWatch] = {}
        self.owed: Counter[str] = Counter()
        self.responses: defaultdict[str, deque[Message]] = defaultdict(deque)
        self._trial, self._number = trial, number
        self._decoder = FrameDecoder()
        self._unread: deque[bytes] = deque()
        self._unsent = bytearray()
        self._requests = self._messages = self._bytes = 0

    @property
    def session(self) -> Message:
        """The target of the present attachment."""
        check(self.attachments and self.attachments[-1], "no `attachment` came ahead of the response (rule 6.4)")
        return dict(self.attachments[-1])

    async def send(self, *messages: Any) -> None:
        """Send messages, or bytes as they are."""
        for message in messages:
            if type(message) is bytes:
                data, noted = message, f"{len(message)} bytes: {message[:160].hex()}"
            else:
                data, noted = frame(message), show(message) if isinstance(message, str) else message
            self._trial.note(self._number, "kit", noted)
            if self.delivery == "joined":
                self._unsent += data
                continue
            singly = min(len(data), _SINGLE_BYTES) if self.delivery == "bytes" else 0
            await self._write([data[at : at + 1] for at in range(singly)] + [data[singly:]])

    async def flush(self) -> None:
        if self._unsent:
            data, self._unsent = bytes(self._unsent), bytearray()
            await self._write([data])

    async def _write(self, chunks: list[bytes]) -> None:
        # A server may close as soon as it has seen enough. What it said first is still there to be read.
        with trio.move_on_after(self._trial.target.patience) as scope, suppress(*_BROKEN):
            for chunk in filter(None, chunks):
                await self.stream.send_all(chunk)
        if scope.cancelled_caught:
            raise Silent("the server stopped reading")

    async def close(self) -> None:
        await self.flush()
        self._trial.note(self._number, "note", "the kit closes the connection")
        await trio.aclose_forcefully(self.stream)

    async def until(self, done: Callable[[], object], what: str, extra_seconds: float = 0) -> None:
        await self._trial.flush()
        seconds = self._trial.target.patience + extra_seconds
        with trio.move_on_after(seconds):
            while not done():
                if self.ended:
                    why = f"said {show(self.refusal)} and closed" if self.refusal else "closed the connection"
                    raise Failed(f"the server {why} while the kit waited for {what}")
                try:
                    await self._step()
                except ProtocolValidationError as error:
                    raise Failed(f"the server sent something invalid: {error}") from None
            return
        raise Silent(f"waited {seconds:g} seconds for {what}")

    async def _step(self) -> None:
        """Take one message at a time, so that a case sees their order."""
        if self._unread:
            self._take(self._unread.popleft())
            return
        chunk = b""
        with suppress(*_BROKEN):
            chunk = bytes(await self.stream.receive_some(256 * 1024))
        self._bytes += len(chunk)
        check(self._bytes <= _MAX_BYTES and self._messages <= _MAX_MESSAGES, "the server floods the connection")
        if chunk:
            self._unread.extend(self._decoder.push(chunk))
        else:
            self.ended = True
            self._trial.note(self._number, "note", "the server closed the connection")
            self._decoder.end()

    def _take(self, payload: bytes) -> None:
        self._messages += 1
        try:
            message = decode_cbor(payload)
        except ProtocolValidationError:
            self._trial.note(self._number, "target", f"{len(payload)} bytes: {payload[:160].hex()}")
            raise
        self._trial.note(self._number, "target", message)
        convert_tagged(message, _FROM_SERVER)
        check(self.refusal is None, "a message followed `hello_error` (rule 4.6)")
        kind = message["type"]
        if kind == "hello_error":
            self.refusal = message["error"]
        elif kind == "hello":
            check(self.hello is None, "the server said `hello` twice (rule 4.1)")
            self.hello = message
        elif self.hello is None:
            raise Failed(f"`{kind}` came ahead of `hello` (rule 4.1)")
        elif kind == "attachment":
            self.attachments.append(message["attachment"])
        elif kind == "response":
            check(self.owed[message["id"]], f"the server answered {show(message['id'])}, which it should not have")
            self.owed[message["id"]] -= 1
            self.unauthorized |= code_of(message) == "unauthorized"
            self.responses[message["id"]].append(message)
        elif watch := self.watches.get(message["subscriptionId"]):
            watch.apply(message["update"])
        else:
            raise Failed("an update came ahead of its snapshot, or after its subscription ended (rules 7.4 and 7.7)")

    async def greet(self, hello: Any = HELLO) -> Message:
        await self.send(hello)
        await self.until(lambda: self.hello, "`hello`")
        if id := await self.start_authenticating():
            await self.result(id)
        return dict(self.hello or {})

    async def start_authenticating(self) -> str | None:
        """Send the token, if there is one. It stays out of the notes, which reports show."""
        target, id = self._trial.target, "authenticate"
        if target.token is None:
            return None
        server = {"serverId": self.hello["serverId"] if self.hello else target.server_id}
        self.owed[id] += 1
        self._trial.note(self._number, "note", "the kit authenticates")
        self._unsent += frame({"type": "request", "id": id, "target": server, "call": call(ACCESS, id, target.token)})
        if self.delivery != "joined":
            await self.flush()
        return id

    async def refused(self, code: str = "invalid_request", extra_seconds: float = 0) -> str:
        """Expect `hello_error` and then the end. Returns the error's text."""
        await self.until(lambda: self.refusal, "`hello_error`", extra_seconds)
        error = self.refusal or {}
        same(error["code"], code, "the code of `hello_error`")
        await self.until(lambda: self.ended, "the connection to close (rule 4.6)")
        check(len(error["message"]) <= 500, "the error's text is over 500 characters (rule 1.8)")
        return str(error["message"])

    async def start(self, what: Any, target: Message | None = None, id: str | None = None) -> str:
        self._requests += 1
        id = id or f"r{self._requests}"
        self.owed[id] += 1
        await self.send({"type": "request", "id": id, "target": target or self.server, "call": what})
        return id

    async def cancel(self, id: str, target: Message | None = None) -> None:
        await self.send({"type": "cancel", "id": id, "target": target or self.server})

    async def response(self, id: str, *codes: str) -> Message:
        """The response, which must have one of `codes` if any are given. Success counts as the code "ok"."""
        await self.until(lambda: self.responses[id], f"the response to {show(id)}")
        response = self.responses[id].popleft()
        if codes and code_of(response) not in codes:
            raise Failed(f"{show(id)} was answered {show(response.get('error', 'ok'))}, not {' or '.join(codes)}")
        return response

    async def result(self, id: str) -> Any:
        return (await self.response(id, "ok")).get("result")

    async def ask(self, what: Any, target: Message | None = None, id: str | None = None) -> Any:
        return await self.result(await self.start(what, target, id))

    async def denied(self, code: str, what: Any, target: Message | None = None, id: str | None = None) -> str:
        return str((await self.response(await self.start(what, target, id), code))["error"]["message"])

    async def ping(self) -> None:
        """A round trip, which shows that the connection lives and lets stray messages arrive."""
        await self.ask(CATALOGUE)

    async def manage(self, member: str, *args: Any, id: str | None = None) -> Any:
        return await self.ask(call(MANAGEMENT, member, *args), id=id)

    async def attach(self, session_id: str) -> Message:
        await self.manage("attach", session_id)
        return self.session

    async def probe(self, member: str, *args: Any, id: str | None = None) -> Any:
        return await self.result(await self.start_probe(member, *args, id=id))

    async def start_probe(self, member: str, *args: Any, id: str | None = None) -> str:
        return await self.start(call(PROBE, member, *args), self.session, id)

    async def resolve(self, id: str) -> Any:
        return await self.ask(call(RECEIPTS, "resolve", id))

    async def watch(self, service: str = PROBE, name: str = "s") -> ReplicaWatch:
        target = self.session if service in (PROBE, TRANSCRIPT) else None
        snapshot = await self.ask(call(CONTROL, "subscribe", name, service, "singleton"), target)
        self.watches[name] = ReplicaWatch(name, snapshot)
        return self.watches[name]

    async def unwatch(self, watch: ReplicaWatch) -> None:
        await self.ask(
            call(CONTROL, "unsubscribe", watch.id), self.session if watch.replica.service_id == PROBE else None
        )
        del self.watches[watch.id]

    async def sees(self, watch: ReplicaWatch, **fields: Any) -> None:
        await self.until(lambda: fields.items() <= watch.state.items(), f"the state to show {show(fields)}")

    async def counter(self) -> Any:
        return (await self.watch(name=f"counter{self._requests}")).state["counter"]
