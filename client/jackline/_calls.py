"""Making calls, and deciding which of the five ends each one came to."""

import copy
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

import anyio
import anyio.lowlevel
from msgspec import UNSET
from msgspec.structs import replace

from jackline_protocol import ProtocolValidationError
from jackline_protocol._frames import MAX_FRAME_LENGTH
from jackline_protocol._messages import Response
from jackline_protocol._receipts import parse_receipt_id, receipt_id
from jackline_protocol._services import RECEIPTS

from ._channel import Channel
from ._context import Backoff, ClientContext
from ._errors import (
    Closed,
    ConnectionLost,
    JacklineError,
    NotSent,
    OutcomeUnknown,
    ServerError,
    SessionRemoved,
    WrongPrincipal,
    WrongServer,
    parse_result,
)
from ._link import Exchange, ServerLink, Target, encode_call, result_of
from ._records import Receipt, UnknownRequest
from ._subscription import Subscription
from ._unknown import Lines, Place, UnknownRequests

_MAX_ATTEMPTS = 8  # a request that itself breaks the link must not be sent for ever
_MAX_KEY_LENGTH = 200
_ENVELOPE = 2048
_SETTLED = frozenset({"committed", "not_committed", "key_used"})
_PASSING = frozenset({"server_draining", "store_unavailable"})  # refusals that say nothing of the request
_VAGUE_WITHOUT_RECEIPTS = frozenset({"cancelled", "internal_error"})


class Calls:
    def __init__(self, context: ClientContext, control: Channel, ledger: UnknownRequests, *, resolving: bool) -> None:
        self.context = context
        self.control = control
        self._ledger = ledger
        self._resolving = resolving
        self._lines = Lines()

    def channel_to(self, session_id: str, incarnation: str | None = None) -> Channel:
        return Channel(self.context, session_id, incarnation)

    async def call(
        self,
        channel: Channel,
        service: str,
        member: str,
        args: Sequence[Any],
        *,
        change: bool = True,
        key: str | None = None,
        replaces: str | None = None,
    ) -> Any:
        call = _checked_call(service, member, args)
        await anyio.lowlevel.checkpoint_if_cancelled()
        if not change:
            if key is not None:
                raise ValueError("only a change takes a key")
            return await self._read(channel, call, f"{service}.{member}", sent=False)
        key = self.context.token(128) if key is None else _checked_key(key)
        request = UnknownRequest("", key, self.context.server_id, channel.session_id, service, member, list(args))
        request = replace(request, principal=self.context.principal, incarnation=channel.incarnation, replaces=replaces)
        with self._lines.place(channel.session_id) as place:
            return await self._change(channel, call, request, place)

    async def read(self, channel: Channel, service: str, member: str, *args: Any, patient: bool = False) -> Any:
        """A read that is asked again when its link breaks. A patient one outlasts any outage."""
        call = _checked_call(service, member, args)
        await anyio.lowlevel.checkpoint_if_cancelled()
        for attempt in count():
            if patient:
                await channel.ready()
            else:
                await self._route(channel, self._deadline(), sent=attempt > 0)
            try:
                return await self._read(channel, call, f"{service}.{member}", sent=attempt > 0)
            except (NotSent, ConnectionLost) as error:
                if not patient and (isinstance(error, NotSent) or attempt + 1 == _MAX_ATTEMPTS):
                    raise

    async def connected(self, channel: Channel) -> None:
        await self._route(channel, self._deadline(), sent=False)

    async def subscribe(self, channel: Channel, service: str, member: str, *, keyed: bool) -> Subscription:
        _checked_call(service, member, ())
        await anyio.lowlevel.checkpoint_if_cancelled()
        channel.usable()
        subscription = channel.subscriptions.add(service, member, keyed)
        try:
            while True:
                with anyio.move_on_after(self.context.reconnect_timeout):
                    if await subscription._newer_than(0):
                        return subscription
                if channel.usable() is None:
                    raise channel.gave_up_waiting(sent_before=subscription._requested)
                if subscription._id is None:  # else the server is just slow to answer
                    raise ConnectionLost(
                        f"no usable snapshot of {service} came in {self.context.reconnect_timeout:g} s"
                    )
        except BaseException:
            channel.subscriptions.remove(subscription)
            raise

    async def resolve(self, request: UnknownRequest) -> Receipt:
        receipt = await self._ask_for_receipt(request)
        if receipt.status in _SETTLED:
            self._ledger.settle(request.request_id)
        return receipt

    async def finish(self, request: UnknownRequest) -> Any:
        """The request stays in the outbox until a new attempt has taken its place, so no crash here loses it."""
        receipt = await self._ask_for_receipt(request)
        if receipt.status not in _SETTLED:
            raise OutcomeUnknown(request, self.resolve)
        try:
            result = _committed_result(receipt) if receipt.status == "committed" else await self._send_again(request)
        except BaseException as error:
            if isinstance(error, SessionRemoved) or (isinstance(error, ServerError) and error.code not in _PASSING):
                self._ledger.settle(request.request_id)
            else:
                self._ledger.settle_if_replaced(request.request_id)
            raise
        self._ledger.settle(request.request_id)
        return result

    async def _send_again(self, request: UnknownRequest) -> Any:
        session_id = request.session_id
        channel = self.control if session_id is None else self.channel_to(session_id, request.incarnation)
        try:
            return await self.call(
                channel, request.service, request.member, request.args, key=request.key, replaces=request.request_id
            )
        finally:
            if channel is not self.control:
                channel.close(Closed("the session was closed"))

    async def _ask_for_receipt(self, request: UnknownRequest) -> Receipt:
        receipt = await self._final_receipt(request)
        self.context.note(request.session_id, "resolved", request_id=request.request_id, status=receipt.status)
        return receipt

    async def _final_receipt(self, request: UnknownRequest) -> Receipt:
        await anyio.lowlevel.checkpoint()
        if request.server_id != self.context.server_id:
            raise WrongServer(f"the request went to server {request.server_id}, and only that one can settle it")
        if request.principal != self.context.principal:  # the server would say not_committed, whatever happened
            raise WrongPrincipal(f"principal {request.principal!r} sent the request: settle it with a token of theirs")
        if RECEIPTS not in self.context.services:
            return Receipt("unknown")
        backoff = Backoff(self.context.random)
        while True:
            try:
                answer = await self.read(self.control, RECEIPTS, "resolve", request.request_id)
            except (NotSent, ConnectionLost, ServerError) as error:
                # Those would read as verdicts on the change itself.
                raise OutcomeUnknown(request, self.resolve) from error
            if (receipt := parse_result(answer, Receipt)).status != "running":
                return receipt
            await backoff.sleep()

    async def _read(self, channel: Channel, call: bytes, label: str, *, sent: bool) -> Any:
        deadline = self._deadline()
        while True:
            link, target = channel.usable() or await self._route(channel, deadline, sent=sent)
            exchange = link.send(target, call)
            channel.note("request", request_id=exchange.id, attachment_id=target.get("attachmentId"), call=label)
            try:
                await exchange.done.wait()
            finally:
                link.abandon(exchange)
            if _never_arrived(channel, exchange):
                sent |= exchange.sent
                continue
            if exchange.response is None:
                raise ConnectionLost(f"{label} had no answer: {link.close_reason}")
            return result_of(exchange.response)

    async def _change(self, channel: Channel, call: bytes, request: UnknownRequest, place: Place) -> Any:
        for attempt in range(_MAX_ATTEMPTS):
            request = replace(request, request_id=receipt_id(self.context.token(64), request.key))
            response, request = await self._attempt(channel, call, request, place, sent=attempt > 0)
            if response is not None and not self._is_vague(response):
                return result_of(response)
            lost = OutcomeUnknown(request, self.resolve)
            if not self._resolving:
                raise lost
            try:
                receipt = await self._ask_for_receipt(request)
            except OutcomeUnknown:
                raise
            except JacklineError as error:
                raise lost from error
            holder_in_doubt = receipt.status == "key_used" and response is not None
            if holder_in_doubt or receipt.status not in _SETTLED:
                raise lost
            self._ledger.settle(request.request_id)
            if receipt.status == "committed":
                return _committed_result(receipt)
        raise ConnectionLost(f"none of {_MAX_ATTEMPTS} attempts took effect; the last ended so: {request.reason}")

    async def _attempt(
        self, channel: Channel, call: bytes, request: UnknownRequest, place: Place, *, sent: bool
    ) -> tuple[Response | None, UnknownRequest]:
        """Send the request once. However this ends, the request is then either settled or listed as unknown."""
        deadline = self._deadline()
        try:
            channel.usable()
            await self._ledger.intend(request)
            while True:
                link, target = await self._route(channel, deadline, place, sent=sent)
                request = replace(request, attachment_id=target.get("attachmentId"))
                exchange = link.send(target, call, request.request_id)
                label = f"{request.service}.{request.member}"
                channel.note("request", request_id=exchange.id, attachment_id=request.attachment_id, call=label)
                exchange.on_response = partial(self._on_answer, request)
                place.leave()
                try:
                    await exchange.done.wait()
                except BaseException:
                    link.abandon(exchange)
                    self._list_if_unknown(request, exchange, link.close_reason or "its caller was cancelled")
                    raise
                place.join()
                if not _never_arrived(channel, exchange):
                    self._list_if_unknown(request, exchange, str(link.close_reason))
                    return exchange.response, self._ledger.unknown.get(request.request_id, request)
                if exchange.sent:
                    sent = True
                    await self._ledger.intend(request)
        finally:
            if request.request_id not in self._ledger.unknown:
                self._ledger.settle(request.request_id)

    def _deadline(self) -> float:
        return anyio.current_time() + self.context.reconnect_timeout

    async def _route(
        self, channel: Channel, deadline: float, place: Place | None = None, *, sent: bool
    ) -> tuple[ServerLink, Target]:
        """Wait for a link and for the change's turn. Both hold when this returns."""
        while (route := channel.usable()) is None or not (place is None or place.first):
            with anyio.CancelScope(deadline=deadline) as scope:
                await (channel.ready() if place is None or place.first else place.moved_up.wait())
            if scope.cancelled_caught:
                raise channel.gave_up_waiting(sent_before=sent)
        return route

    def _on_answer(self, request: UnknownRequest, response: Response) -> None:
        """Also runs for the late answer to a caller that was cancelled."""
        code = None if response.error is UNSET else response.error.code
        self.context.note(request.session_id, "response", request_id=request.request_id, error=code)
        if self._is_vague(response):
            self._list(request, f"the server answered {code}")
        else:
            self._ledger.settle(request.request_id)

    def _list_if_unknown(self, request: UnknownRequest, exchange: Exchange, reason: str) -> None:
        if exchange.sent and exchange.response is None:
            self._list(request, reason)

    def _list(self, request: UnknownRequest, reason: str) -> None:
        self._ledger.list(replace(request, reason=reason, args=copy.deepcopy(request.args)))
        self.context.note(request.session_id, "unknown", request_id=request.request_id, reason=reason)

    def _is_vague(self, response: Response) -> bool:
        if response.error is UNSET:
            return False
        code = response.error.code
        return code == "outcome_unknown" or (code in _VAGUE_WITHOUT_RECEIPTS and RECEIPTS not in self.context.services)


def _committed_result(receipt: Receipt) -> Any:
    if receipt.erased:
        raise ServerError("session_not_found", "the change was made, and its session was removed since")
    return receipt.result


def _never_arrived(channel: Channel, exchange: Exchange) -> bool:
    """It did not leave, or it was turned away because its attachment had just ended."""
    if exchange.response is None:
        return not exchange.sent
    error = exchange.response.error
    return error is not UNSET and error.code == "session_not_attached" and not channel.leads_to(exchange.target)


def _checked_call(service: str, member: str, args: Sequence[Any]) -> bytes:
    try:
        call = encode_call(service, member, args)
    except ProtocolValidationError as error:
        raise ValueError(f"the arguments are not plain JSON data: {error.reason}") from None
    if len(call) > MAX_FRAME_LENGTH - _ENVELOPE:
        raise ValueError(f"the call has {len(call)} bytes, and a frame holds at most {MAX_FRAME_LENGTH}")
    return call


def _checked_key(key: str) -> str:
    try:
        if len(key) <= _MAX_KEY_LENGTH:
            return parse_receipt_id(receipt_id("0", key)).key
    except ProtocolValidationError:
        pass
    raise ValueError(f"a key is 1 to {_MAX_KEY_LENGTH} printable ASCII characters")
