"""One connection's requests: finding their methods, order, cancellation, and exactly one response each.

Reads may overtake other calls. Every other call joins the line, and starts only when those ahead of it are admitted:
they have ended, or are external changes that have begun. So a connection's changes take effect in the order sent.
"""

from collections import deque
from contextlib import suppress

import trio
from msgspec import UNSET, Struct, field

from jackline_protocol._codec import encode_server_message, result_frame
from jackline_protocol._errors import ProtocolValidationError, convert
from jackline_protocol._messages import Cancel, Request, Response, Target
from jackline_protocol._receipts import PREFIX, parse_receipt_id
from jackline_protocol._services import CONTROL, Call

from .. import _telemetry
from .._store import sharer
from .._store.receipts import Ticket
from .caller import Caller
from .control import Control
from .errors import ServiceError, over_limit, to_wire
from .invocation import Invocation
from .members import Hosted
from .permissions import check_stranger
from .service import Kind


class _Flight(Struct, eq=False):
    """A call that needs a task."""

    id: str
    target: Target
    invocation: Invocation
    ticket: Ticket | None
    size: int
    in_line: bool  # among the ordered calls that are not admitted yet
    delays_stop: bool  # a change that arrived before the stop is answered, if only with a refusal
    turn: trio.Event | None = None  # set when it comes first in the line, if it has had to wait
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ids: _telemetry.Ids = field(default_factory=_telemetry.ids.get)


class Dispatcher:
    """Serves every request here. The routing may give a connection a subclass that sends some elsewhere."""

    __slots__ = (
        "_closed",
        "_dense",
        "_flights",
        "_held",
        "_host",
        "_line",
        "_outbox",
        "_unstarted",
        "caller",
    )

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self._host = caller.host
        self._outbox = caller.outbox
        self._flights: dict[str, _Flight] = {}
        self._unstarted: deque[_Flight] = deque()
        self._line: list[_Flight] = []
        self._held = 0
        self._dense = 0  # calls that hold a copy of a dense result
        self._closed = False

    @property
    def busy(self) -> bool:
        return bool(self._flights)

    @property
    def holds_back(self) -> bool:
        """Whether the connection must call `wait_for_turn` before its next request."""
        return self._dense > 0

    @property
    def line_is_empty(self) -> bool:
        return not self._line

    def is_active(self, request_id: str) -> bool:
        return request_id in self._flights

    async def wait_for_turn(self, request: Request) -> None:
        """Wait until the request may be passed to `request`."""
        while self._dense:
            await self.caller.progress.wait()

    async def settle(self) -> None:
        """A call is first in the line. Wait for any earlier calls that did not go through the line."""

    async def wait_closed(self) -> None:
        """After `close`, wait for the last answers to calls that are not served here."""

    def request(self, request: Request, size: int) -> None:
        label = "a request"
        outer = _telemetry.ids.set((request.id, *self.caller.attachment, None))
        try:
            if (invocation := self.route(request)) is not None:
                method = invocation.method
                label, kind = method.label, method.kind
                inline = not method.is_async and (kind is Kind.READ or (kind is Kind.LOCAL and self.is_next()))
                result = invocation.run_inline() if inline else None
                if inline and invocation.dense is None:
                    self._outbox.send(result_frame(request.id, result))
                    _telemetry.answered(label)
                else:
                    self._launch(request, invocation, 0 if inline else size)
        except Exception as error:
            self._refuse(request.id, error, label)
        _telemetry.ids.reset(outer)
        self.caller.has_called = True

    def cancel(self, cancel: Cancel) -> None:
        flight = self._flights.get(cancel.id)
        if flight is not None and flight.target == cancel.target:
            flight.scope.cancel()

    def end_access(self) -> None:
        """Only the changes that have begun are still answered."""
        self.caller.grant = None
        self.caller.end_subscriptions()
        for flight in self._flights.values():
            if not flight.invocation.method.kind.is_change:
                flight.scope.cancel()

    def close(self) -> None:
        self._closed = True
        for flight in self._flights.values():
            if flight.ticket is None:
                flight.scope.cancel()
        self.tidy()

    def tidy(self) -> None:
        """Let go of what a closed connection's remaining calls do not need."""
        self.caller.end_subscriptions()
        if not self._flights:  # calls with receipts still need the attachment under which they arrived
            self.caller.detach()

    def is_next(self) -> bool:
        """Whether a new call has no earlier call to wait for."""
        return not self._line

    def route(self, request: Request) -> Invocation | None:
        """The call to make here, or None if the request has been passed on."""
        if request.id in self._flights:
            raise ServiceError("invalid_request", "a request with that id is still active")
        try:
            call: Call = convert(request.call, Call)
        except ProtocolValidationError as error:
            raise ServiceError("invalid_request", f"the call is malformed: {error.reason}") from None
        if self.caller.grant is None:  # ahead of routing, whose errors tell what there is
            check_stranger(call)
        target = request.target
        if target.server_id != self._host.server_id:
            raise ServiceError("wrong_server", "the target names another server")
        session = None if target.session_id is UNSET else self.caller.attached_session(target)
        if call.service_id == CONTROL:
            hosted = Hosted(Control(self._host, session))
        else:
            hosted = self._host.find(session, call.service_id)
        if call.instance is not UNSET:
            raise ServiceError("service_mode_mismatch", "that service is a singleton, with no instances")
        return Invocation(call, hosted, session, self.caller, self.caller.grant)

    def _launch(self, request: Request, invocation: Invocation, size: int) -> None:
        limits, kind = self._host.limits, invocation.method.kind
        if len(self._flights) >= limits.max_calls:
            raise over_limit("too many calls in flight on this connection", "max_calls", limits.max_calls)
        if self._flights and self._held + size > limits.max_call_bytes:
            raise over_limit("the calls in flight hold too many bytes", "max_call_bytes", limits.max_call_bytes)
        wants_receipt = kind.is_change and request.id.startswith(PREFIX)
        ticket = ticket_for(self.caller, request.id) if wants_receipt else None
        delays_stop = kind.is_change and not self._host.draining
        flight = _Flight(request.id, request.target, invocation, ticket, size, kind is not Kind.READ, delays_stop)
        self._host.changes_in_flight += delays_stop
        self._flights[request.id] = flight
        if flight.in_line:
            self._line.append(flight)
        self._held += size
        self._dense += invocation.dense is not None
        if invocation.session is not None:
            invocation.session.hold()
            invocation.session.at_work += kind is Kind.EXTERNAL
        self._unstarted.append(flight)
        self._host.workers.start_soon(self._fly)

    async def _fly(self) -> None:
        flight = self._unstarted.popleft()  # trio starts tasks in any order, but calls must start in theirs
        _telemetry.ids.set(flight.ids)
        sharer.set(self.caller if (session := flight.invocation.session) is None else session.id)
        try:
            with flight.scope:
                result = await self._perform(flight)
            if flight.scope.cancelled_caught:
                raise ServiceError("cancelled", "the call was cancelled")
            self._outbox.send(result_frame(flight.id, result))
            _telemetry.answered(flight.invocation.method.label)
        except Exception as error:
            self._refuse(flight.id, error, flight.invocation.method.label)
        finally:
            self._leave_line(flight)
            del self._flights[flight.id]
            self._held -= flight.size
            self._dense -= flight.invocation.dense is not None
            self._host.end_changes(flight.delays_stop)
            self.caller.progress.notify()
            if session is not None:
                session.at_work -= flight.invocation.method.kind is Kind.EXTERNAL
                session.release()
            if self._closed:
                self.tidy()

    async def _perform(self, flight: _Flight) -> bytes | None:
        invocation, host = flight.invocation, self._host
        if flight.in_line:
            if self._line[0] is not flight:
                flight.turn = trio.Event()
                await flight.turn.wait()
            await trio.lowlevel.checkpoint_if_cancelled()
            await self.settle()
            invocation.authorize(self.caller.grant)  # the token may have ended while it waited
            if invocation.session is not None:
                self.caller.attached_session(flight.target)  # a call ahead of it may have ended the attachment
        if not invocation.method.kind.is_change:
            return await invocation.run()
        if host.draining:
            raise ServiceError("server_draining", "the server is stopping, and did nothing")
        return await host.changes.perform(invocation, flight.ticket, lambda: self._leave_line(flight))

    def _leave_line(self, flight: _Flight) -> None:
        if flight.in_line:
            flight.in_line = False
            self._line.remove(flight)
            self.caller.progress.notify()
            if self._line and (turn := self._line[0].turn) is not None:
                turn.set()

    def _refuse(self, request_id: str, error: Exception, label: str) -> None:
        refusal = to_wire(error, label)
        _telemetry.answered(label, refusal.code)
        with suppress(ProtocolValidationError):  # an id that nearly fills a frame leaves no room for any answer
            self._outbox.send(encode_server_message(Response(request_id, ok=False, error=refusal)))


def ticket_for(caller: Caller, request_id: str) -> Ticket:
    try:
        attempt, key = parse_receipt_id(request_id)
    except ProtocolValidationError as error:
        raise ServiceError("invalid_request", error.reason) from None
    return Ticket(caller.identity, key, attempt)
