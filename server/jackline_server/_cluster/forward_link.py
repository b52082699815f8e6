"""One attachment's link to the node that owns its session, and the caller that holds such links.

The link speaks the ordinary protocol, so the owner treats it as a client of its own. Only this node can name the
server target on it, and so the service `NODE`: `join(secret, grant)` comes first, and `part(expelled)` last.
"""

import secrets
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

import cbor2
import msgspec
import trio
from msgspec import UNSET

from jackline_protocol import FrameDecoder, ProtocolValidationError, ServerMessageDecoder, encode_client_message
from jackline_protocol._codec import _OK, _RESPONSE_HEAD, _UPDATE_HEAD, request_frame
from jackline_protocol._frames import frame
from jackline_protocol._messages import (
    VERSION,
    Attachment,
    Cancel,
    ClientHello,
    HelloError,
    Request,
    Response,
    Target,
    WireError,
)
from jackline_protocol._receipts import PREFIX
from jackline_protocol._services import CONTROL, MANAGEMENT

from .._failures import log_failure
from .._hosting import Caller, Host, Peer, ServiceError
from .._network import FrameWriter
from .._store.owners import shown_id

NODE = "jackline.node"

_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError, ProtocolValidationError)
_RETRY = 0.02  # seconds
_PARTING = 30.0  # seconds for the owner to read the last calls of a client that has gone


class _AwaitedReply:
    def __init__(self) -> None:
        self.given = trio.Event()
        self.error: WireError | None = None


class OwnerLink:
    """It outlasts its attachment while calls are unanswered."""

    def __init__(self, caller: "ForwardingCaller", session_id: str) -> None:
        self.session_id = session_id
        self.shown_id = shown_id(caller.member, session_id)  # what the client calls it
        self.attachment_id = ""  # empty unless the owner has it attached
        self.subscriptions: set[str] = set()
        self.scope = trio.CancelScope()
        self._host = caller.host
        self._caller = caller
        self._unsent = FrameWriter(caller.host, None)
        self._pending: dict[str, tuple[str, str] | None] = {}  # the client's calls, and what they do to subscriptions
        self._own: dict[str, _AwaitedReply] = {}
        self._error: WireError | None = None
        self._left = self._parted = False
        self._over = trio.Event()

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    async def join(self, secret: str) -> WireError | None:
        """Attach at the owner, and return its refusal if it gave one. `attachment_id` tells whether it worked."""
        self._unsent.send(encode_client_message(ClientHello(VERSION)))
        joined = self._ask(NODE, "join", secret, list(self._caller.grant or ()))
        attached = self._ask(MANAGEMENT, "attach", self.shown_id)
        await attached.given.wait()
        return joined.error or attached.error or self._error

    async def attach_again(self) -> None:
        """If its id now names another session, the owner ends this attachment before it answers."""
        await self._ask(MANAGEMENT, "attach", self.shown_id).given.wait()

    def awaits(self, request_id: str) -> bool:
        return request_id in self._pending

    def forward(self, request: Request) -> None:
        if self._over.is_set():  # the client's connection is closing
            return
        if request.id.startswith(PREFIX):  # the only changes that this node can tell from reads
            if self._host.draining:
                raise ServiceError("server_draining", "the server is stopping, and did nothing")
            self._host.changes_in_flight += 1
        self._pending[request.id] = subscription_change(request)
        target = cbor2.dumps(msgspec.to_builtins(request.target))
        self._unsent.send(request_frame(request.id, target, cbor2.dumps(request.call)))  # checked when it was decoded

    def cancel(self, cancel: Cancel) -> None:
        if cancel.id in self._pending and not self._unsent.full:
            self._unsent.send(encode_client_message(cancel))

    async def room(self) -> None:
        """Wait until the owner has read enough."""
        if self._unsent.full:
            await self._unsent.drained()

    async def settle(self) -> None:
        """Wait until the owner has admitted every call so far."""
        while self._pending and not self._parted:
            answer = self._ask(CONTROL, "unsubscribe", "")  # does nothing, but only in its turn
            await answer.given.wait()
            if answer.error is None:
                return
            await trio.sleep(_RETRY)  # the owner had no room for one more call
        if self._pending:
            await self._over.wait()

    def detach_caller(self) -> None:
        if self._caller.remote is self:
            self._caller.detach()

    def leave(self) -> None:
        """End the attachment and its subscriptions."""
        self._left = True
        if self._parted:
            return
        if self._pending:
            self._ask(MANAGEMENT, "detach")
        else:
            self.scope.cancel()

    def end_access(self) -> None:
        self._left = True
        self._part(expelled=True)

    def close(self) -> None:
        """The client has gone, and the owner is to act as if the client had been its own."""
        self._part(expelled=False)

    async def closed(self) -> None:
        await self._over.wait()

    async def run(self, dial: Callable[[], Awaitable[trio.abc.Stream]]) -> None:
        try:
            with self.scope, suppress(*_BROKEN):
                stream = self._unsent.stream = await dial()
                self._unsent.flush()
                await self._read(stream)
        except Exception as error:
            log_failure("a link to another node", error)
        finally:
            self._end()
            if self._unsent.stream is not None:
                await trio.aclose_forcefully(self._unsent.stream)

    def _end(self) -> None:
        caller = self._caller
        caller.links = tuple(link for link in caller.links if link is not self)
        if self._pending or caller.remote is self:  # nobody here knows what became of its calls
            caller.peer.hang_up(self._error)
        self.attachment_id = self.attachment_id if caller.remote is self else ""
        self._host.end_changes(sum(request_id.startswith(PREFIX) for request_id in self._pending))
        self._caller.progress.notify()
        self._parted = True
        self._unsent.close()
        for answer in self._own.values():
            answer.given.set()
        self._over.set()

    def _part(self, *, expelled: bool) -> None:
        if self._parted:
            return
        self._parted = True
        if self._pending:
            self._ask(NODE, "part", expelled)
            self.scope.deadline = trio.current_time() + _PARTING
        else:
            self.scope.cancel()

    def _ask(self, service: str, member: str, *args: Any) -> _AwaitedReply:
        request_id, answer = secrets.token_hex(12), _AwaitedReply()  # the client cannot guess it
        self._own[request_id] = answer
        call = {"serviceId": service, "member": member, "args": list(args)}
        self._unsent.send(encode_client_message(Request(request_id, Target(self._host.server_id), call)))
        if self._over.is_set():
            answer.given.set()
        return answer

    async def _read(self, stream: trio.abc.Stream) -> None:
        frames, outbox = FrameDecoder(), self._caller.outbox
        while chunk := await stream.receive_some(65536):
            for payload in frames.push(bytes(chunk)):
                self._receive(payload)
            if self._left and not self._pending:
                return
            # The owner then sees a slow reader, and deals with it. The other half is for this node's own frames.
            if (outbox.half_full or outbox.full) and not outbox.sealed:
                await outbox.drained()

    def _receive(self, payload: bytes) -> None:
        """Updates and results are passed on without being decoded."""
        if payload.startswith(_UPDATE_HEAD):
            if not self._left:
                self._caller.outbox.send(frame(payload))
            return
        if (request_id := _success_of(payload)) is not None:
            return self._answered(request_id, None, payload)
        match ServerMessageDecoder().push(frame(payload))[0]:
            case Response(id=str(refused), error=error):
                self._answered(refused, None if error is UNSET else error, payload)
            case Attachment(attachment=None):
                self.detach_caller()
                self.attachment_id = ""
            case Attachment(attachment=target) if target is not None and not self._left:
                self.attachment_id = target.attachment_id
            case HelloError(error=reason):
                self._error = reason

    def _answered(self, request_id: str, error: WireError | None, payload: bytes) -> None:
        if (answer := self._own.pop(request_id, None)) is not None:
            answer.error = error
            answer.given.set()
            return
        match self._pending.pop(request_id):
            case ("subscribe", name) if error is None:
                self.subscriptions.add(name)
            case ("unsubscribe", name) if error is None:
                self.subscriptions.discard(name)
        self._host.end_changes(request_id.startswith(PREFIX))
        self._caller.progress.notify()
        self._caller.outbox.send(frame(payload))


class ForwardingCaller(Caller):
    __slots__ = ("links", "remote")

    def __init__(self, host: Host, peer: Peer) -> None:
        super().__init__(host, peer)
        self.remote: OwnerLink | None = None  # in place of `session`, when another node owns the session
        self.links: tuple[OwnerLink, ...] = ()  # `remote`, and earlier links that still owe answers

    @property
    def attachment(self) -> tuple[str | None, str | None]:
        return super().attachment if self.remote is None else (self.remote.attachment_id, self.remote.shown_id)

    def attach_remote(self, remote: OwnerLink) -> None:
        self.leave_session()
        self.remote, self.links = remote, (*self.links, remote)
        self.announce_attachment()

    def remote_for(self, request: Request) -> OwnerLink | None:
        return self.remote if self.attachment == (request.target.attachment_id, request.target.session_id) else None

    def check_subscription(self, subscription_id: str, others: Collection[str] = ()) -> None:
        super().check_subscription(subscription_id, others if self.remote is None else self.remote.subscriptions)

    def leave_session(self) -> None:
        if (remote := self.remote) is not None:
            self.remote = None
            remote.leave()
        super().leave_session()


def subscription_change(request: Request) -> tuple[str, str] | None:
    """The member and the subscription id, if it is a call of the control service that names one."""
    match request.call:
        case {"serviceId": service, "member": str(member), "args": [str(name), *_]} if service == CONTROL:
            return member, name
    return None


def _success_of(payload: bytes) -> str | None:
    """The id in a successful response, as this server writes one."""
    if not payload.startswith(_RESPONSE_HEAD, 1):
        return None
    at = 1 + len(_RESPONSE_HEAD)
    length = payload[at] & 31
    start = at + 1 + (0 if length < 24 else 1 << (length - 24))
    end = start + (length if length < 24 else int.from_bytes(payload[at + 1 : start]))
    return payload[start:end].decode() if payload.startswith(_OK, end) else None
