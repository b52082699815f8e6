"""What a connection holds between calls: its grant, its attachment and its subscriptions."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from typing import Protocol, TypeVar

import trio

from jackline_protocol._codec import encode_server_message
from jackline_protocol._messages import Attachment, SessionTarget, Target, WireError

from .._store.owners import shown_id
from .._world import new_id
from .errors import ServiceError, not_found, over_limit
from .host import Host
from .members import Hosted, Injected
from .notifier import Notifier
from .permissions import OWNER, Grant
from .send_queue import SendQueue
from .session import HostedSession
from .subscription import Subscription

T = TypeVar("T")


class Peer(Protocol):
    """A connection, as hosting sees it."""

    @property
    def outbox(self) -> SendQueue: ...

    @property
    def is_stranger(self) -> bool:
        """Whether it must still show a token."""

    def admit(self, grant: Grant) -> None: ...

    def hang_up(self, error: WireError | None) -> None: ...


class Caller(Injected):
    __slots__ = (
        "_attachment_id",
        "_bulk",
        "_dense_turn",
        "_shown_id",
        "grant",
        "has_called",
        "host",
        "identity",
        "member",
        "outbox",
        "peer",
        "progress",
        "session",
        "subscriptions",
    )

    def __init__(self, host: Host, peer: Peer) -> None:
        self.peer = peer
        self.grant = None if peer.is_stranger else OWNER  # None before a token is shown, and after it has ended
        self.identity = "" if peer.is_stranger else OWNER.identity
        self.member: str | None = None  # like `identity`, it outlasts the grant: changes under way need it
        self.has_called = False
        self.progress = Notifier()  # one of its calls has left the line, or has been answered
        self.session: HostedSession | None = None
        self.outbox = peer.outbox
        self.host = host
        self._attachment_id = self._shown_id = ""
        self._dense_turn: trio.Lock | None = None
        self.subscriptions: dict[str, Subscription] = {}
        self._bulk: trio.Lock | None = None

    @property
    def attachment(self) -> tuple[str | None, str | None]:
        """The attachment's id and the id of its session, or None for both."""
        return (None, None) if self.session is None else (self._attachment_id, self._shown_id)

    def admit(self, grant: Grant) -> None:
        self.peer.admit(grant)
        self.grant, self.identity, self.member = grant, grant.identity, grant.member

    def attach(self, session: HostedSession) -> None:
        if session is self.session:
            return
        if self.member not in (None, session.member):
            raise not_found()
        self.leave_session()
        session.hold()
        session.on_close[self.detach] = None
        session.hang_ups[self] = self.peer.hang_up
        self.session, self._attachment_id, self._shown_id = session, new_id(8), shown_id(self.member, session.id)
        self.announce_attachment()

    def detach(self) -> None:
        if self.attachment[0] is not None:
            self.leave_session()
            self.announce_attachment()

    def announce_attachment(self) -> None:
        attachment_id, session_id = self.attachment
        target = SessionTarget(self.host.server_id, session_id, attachment_id) if attachment_id and session_id else None
        self.outbox.send(encode_server_message(Attachment(target)))

    def attached_session(self, target: Target) -> HostedSession:
        session = self.session
        if session is None or target.attachment_id != self._attachment_id or target.session_id != self._shown_id:
            raise ServiceError("session_not_attached", "that attachment is not this connection's current one")
        return session

    def check_subscription(self, subscription_id: str, others: Collection[str] = ()) -> None:
        """Refuse a new subscription that has no room. `others` are further ids that count as taken."""
        if subscription_id in self.subscriptions or subscription_id in others:
            raise ServiceError("invalid_request", "that subscription id is in use")
        if len(self.subscriptions) + len(others) >= (limit := self.host.limits.max_subscriptions):
            raise over_limit("too many subscriptions on this connection", "max_subscriptions", limit)

    def subscribe(self, subscription_id: str, hosted: Hosted, *, on_session: bool) -> Subscription:
        self.check_subscription(subscription_id)
        subscription = Subscription(subscription_id, hosted, self.outbox, self.host.nursery, on_session=on_session)
        self.subscriptions[subscription_id] = subscription
        return subscription

    def unsubscribe(self, subscription_id: str, *, on_session: bool) -> None:
        subscription = self.subscriptions.get(subscription_id)
        if subscription is not None and subscription.on_session == on_session:
            self.subscriptions.pop(subscription_id).close()

    @asynccontextmanager
    async def large_response(self) -> AsyncIterator[None]:
        """Build large responses one at a time, and only for a peer that reads them."""
        self._bulk = self._bulk or trio.Lock()
        async with self._bulk:
            if self.outbox.full:
                await self.outbox.drained()
            yield

    async def on_dense_thread(self, work: Callable[[], T]) -> T:
        """Decode or encode a dense value off the event loop. Connections take turns, one value each."""
        self._dense_turn = self._dense_turn or trio.Lock()
        async with self._dense_turn:
            return await trio.to_thread.run_sync(work, limiter=self.host.dense_thread)

    def end_subscriptions(self) -> None:
        while self.subscriptions:
            self.subscriptions.popitem()[1].close()

    def leave_session(self) -> None:
        if self.session is None:
            return
        for subscription_id in list(self.subscriptions):
            self.unsubscribe(subscription_id, on_session=True)
        del self.session.on_close[self.detach], self.session.hang_ups[self]
        self.session.release()
        self.session = None
