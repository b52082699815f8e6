"""Replicas of a service's state that follow it from link to link."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import anyio.lowlevel

from jackline_protocol import ProtocolValidationError, Replica
from jackline_protocol._messages import Response, ServiceUpdate
from jackline_protocol._services import CONTROL

from ._errors import JacklineError, ServerError
from ._link import ServerLink, Target, encode_call, result_of
from ._watch import Watch

_PASSING = frozenset({"session_not_attached", "server_draining"})
_PERMANENT = frozenset({"service_not_allowed", "service_mode_mismatch"})


class Subscription(Watch[Any]):
    """A service's state, kept equal to the server's across reconnects. Close it, or use it with `async with`.

    `async for` also takes a step when `stale` changes. It ends when the subscription or its owner is closed, and
    raises when the server ends it for good.
    """

    def __init__(self, owner: "Subscriptions", service: str, member: str, keyed: bool) -> None:
        super().__init__(None)
        self._owner = owner
        self._service = service
        self._member = member
        self._keyed = keyed
        self._id: str | None = None  # on the wire; new for each snapshot
        self._replica: Replica | None = None
        self._requested = False
        self._live = False
        self._read_at = 0
        self._keeps: object = None  # the handle whose link it needs

    @property
    def value(self) -> Any:
        """The latest state; for a keyed service, a dict of them by key. It never changes once you hold it."""
        self._read()
        return self._value

    @property
    def stale(self) -> bool:
        """Whether `value` is cut off from the server, and only the last that was seen."""
        return not self._live

    async def aclose(self) -> None:
        """Stop following. It takes effect even when cancelled."""
        self._owner.remove(self)
        await anyio.lowlevel.checkpoint()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._owner.remove(self)

    def _read(self) -> None:
        # Only when someone looks, because joining appended text costs as much as the text is long.
        replica = self._replica
        if replica is None or self._read_at == self._version:
            return
        self._read_at = self._version
        if self._keyed:
            self._value = {key: replica.states(key).get(self._member) for key in replica.keys()}  # noqa: SIM118
        elif replica.keys():
            self._value = replica.states().get(self._member)

    def _load(self, snapshot: Any) -> dict[str, int]:
        replica = Replica(snapshot)
        if (replica.service_id, replica.mode == "keyed") != (self._service, self._keyed):
            raise ProtocolValidationError("schema", "the snapshot is of another service")
        sequences = replica.sequences() if None in replica.keys() else {}  # noqa: SIM118
        if not self._keyed and replica.keys() and self._member not in sequences:
            states = ", ".join(sequences) or "none"
            raise ServerError("service_member_not_found", f"{self._service} has no such state; it has: {states}")
        self._replica = replica
        self._refresh(replica)
        return sequences

    def _apply(self, replica: Replica, update: Any) -> None:
        if isinstance(update, dict) and update.get("type") == "state":
            replica.apply(update)
            if update["member"] == self._member:
                self._changed()
        else:
            self._read()  # the update may take the state away
            replica.apply(update)
            self._refresh(replica)

    def _refresh(self, replica: Replica) -> None:
        self._live = self._keyed or bool(replica.keys())
        self._changed()

    def _cut_off(self) -> None:
        self._read()
        self._id = self._replica = None
        if self._live:
            self._live = False
            self._changed()


class Subscriptions:
    """The subscriptions of one channel. Nothing here waits, so a snapshot is in place before its first update."""

    def __init__(self, note: Callable[..., None], ask_for_resume: Callable[[], None]) -> None:
        self._note = note
        self._ask_for_resume = ask_for_resume
        self._all: dict[Subscription, None] = {}
        self._by_id: dict[str, Subscription] = {}
        self._route: tuple[ServerLink, Target] | None = None

    def add(self, service: str, member: str, keyed: bool) -> Subscription:
        subscription = Subscription(self, service, member, keyed)
        self._all[subscription] = None
        self._request(subscription)
        return subscription

    def remove(self, subscription: Subscription, error: JacklineError | None = None) -> None:
        if subscription in self._all:
            del self._all[subscription]
            self._release(subscription)
            subscription._end(error)
            subscription._keeps = None

    def resume(self, link: ServerLink, target: Target) -> None:
        self._route = link, target
        for subscription in self._all:
            if subscription._id is None:
                self._request(subscription)

    def suspend(self) -> None:
        self._route = None
        for subscription in self._all:
            self._release(subscription)

    def end(self, error: JacklineError | None) -> None:
        self._route = None
        for subscription in list(self._all):
            self.remove(subscription, error)

    def update(self, message: ServiceUpdate) -> None:
        subscription = self._by_id.get(message.subscription_id)
        if subscription is None or subscription._replica is None:
            return
        try:
            subscription._apply(subscription._replica, message.update)
        except ProtocolValidationError as error:
            self._start_over(subscription, str(error))
        else:
            self._note_update(message.subscription_id, message.update)

    def _note_update(self, subscription_id: str, update: dict[str, Any]) -> None:
        if update["type"] == "state":
            self._note("updates", subscription_id=subscription_id, first=update["sequence"], last=update["sequence"])
        else:
            self._note(update["type"], subscription_id=subscription_id)

    def _request(self, subscription: Subscription) -> None:
        if self._route is None:
            return
        link, target = self._route
        subscription_id = subscription._id = f"s{link.new_id()}"
        self._by_id[subscription_id] = subscription
        subscription._requested = True
        args = subscription_id, subscription._service, "keyed" if subscription._keyed else "singleton"
        exchange = link.send(target, encode_call(CONTROL, "subscribe", args))
        exchange.on_response = partial(self._on_snapshot, subscription_id)

    def _on_snapshot(self, subscription_id: str, response: Response) -> None:
        subscription = self._by_id.get(subscription_id)
        if subscription is None:
            return
        try:
            sequences = subscription._load(result_of(response))
        except ProtocolValidationError as error:
            self._start_over(subscription, str(error))
        except ServerError as error:
            worked_before = subscription._version > 0
            if error.code in _PASSING or (worked_before and error.code not in _PERMANENT):
                self._start_over(subscription, error.code)
            else:
                self.remove(subscription, error)
        else:
            self._note("snapshot", subscription_id=subscription_id, service=subscription._service, sequences=sequences)

    def _start_over(self, subscription: Subscription, reason: str) -> None:
        self._note("resubscribe", subscription_id=subscription._id, reason=reason)
        self._release(subscription)
        self._ask_for_resume()

    def _release(self, subscription: Subscription) -> None:
        if subscription._id is not None:
            del self._by_id[subscription._id]
            if self._route is not None:
                link, target = self._route
                link.send(target, encode_call(CONTROL, "unsubscribe", [subscription._id]))
        subscription._cut_off()
