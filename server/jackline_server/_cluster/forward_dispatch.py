"""A client's connection to a node, whose session may be on another node.

The invariant: the client cannot tell. Its calls take effect in the order sent, although some go to the owner and some
are served here. A request is forwarded only when the line here is empty, and a call that is first in the line here
waits until the owner has admitted all that was forwarded. If a link breaks while the owner owes answers, nobody here
knows what became of those calls, so the client is hung up on, and resolves them by their receipts.
"""

from jackline_protocol._messages import Cancel, Request

from .._hosting import Dispatcher, Invocation, ServiceError
from .forward_link import ForwardingCaller, subscription_change


class ForwardingDispatcher(Dispatcher):
    __slots__ = ()
    caller: ForwardingCaller

    @property
    def busy(self) -> bool:
        return super().busy or any(link.busy for link in self.caller.links)

    @property
    def holds_back(self) -> bool:
        return self.caller.remote is not None or super().holds_back

    async def wait_for_turn(self, request: Request) -> None:
        """Hold back a request for the owner until those ahead of it are admitted here, and its link has room."""
        await super().wait_for_turn(request)
        if (remote := self.caller.remote_for(request)) is None:
            return
        while not self.line_is_empty:
            await self.caller.progress.wait()
        if self.caller.subscriptions and _new_subscription(request) is not None:
            await remote.settle()  # the two nodes share the ids and the limit, so the count must be current
        await remote.room()

    def is_next(self) -> bool:
        return super().is_next() and (self.caller.remote is None or not self.caller.remote.busy)

    async def settle(self) -> None:
        if self.caller.remote is not None:
            await self.caller.remote.settle()

    def route(self, request: Request) -> Invocation | None:
        """Forward a request for the owner's session. The owner checks all that this node cannot."""
        caller = self.caller
        if not (caller.links or caller.remote):  # `remote` outlasts a dead link, until the connection has closed
            return super().route(request)
        if self.is_active(request.id) or any(link.awaits(request.id) for link in caller.links):
            raise ServiceError("invalid_request", "a request with that id is still active")
        if (remote := caller.remote_for(request)) is None or caller.grant is None:
            return super().route(request)
        if caller.subscriptions and (subscription_id := _new_subscription(request)) is not None:
            caller.check_subscription(subscription_id)
        remote.forward(request)
        return None

    def cancel(self, cancel: Cancel) -> None:
        super().cancel(cancel)
        for link in self.caller.links:
            link.cancel(cancel)

    def end_access(self) -> None:
        super().end_access()
        for link in self.caller.links:
            link.end_access()

    def tidy(self) -> None:
        if self.line_is_empty:  # a call in line still needs to hear that those ahead of it are admitted
            for link in self.caller.links:
                link.close()
        super().tidy()

    async def wait_closed(self) -> None:
        for link in self.caller.links:
            await link.closed()


def _new_subscription(request: Request) -> str | None:
    change = subscription_change(request)
    return change[1] if change is not None and change[0] == "subscribe" else None
