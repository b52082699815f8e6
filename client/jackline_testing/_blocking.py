"""The relay on a thread of its own."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self, TypeVar

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from ._faults import Fault, HeldRequest, SeenRequest
from ._relay import Relay

T = TypeVar("T")


async def _within(seconds: float, function: Callable[[], Awaitable[T]]) -> T:
    with anyio.move_on_after(seconds):
        return await function()
    raise TimeoutError(f"the relay waited {seconds} s for the request or its response")


class BlockingFault:
    """A `Fault` or `HeldRequest` whose methods block, and raise `TimeoutError` after `timeout` seconds."""

    def __init__(self, fault: Fault, portal: BlockingPortal) -> None:
        self._fault = fault
        self._portal = portal

    def wait(self, timeout: float = 30) -> SeenRequest:
        request: SeenRequest = self._portal.call(partial(_within, timeout, self._fault.wait))
        return request

    def deliver(self, timeout: float = 30) -> dict[str, Any]:
        if not isinstance(self._fault, HeldRequest):
            raise TypeError("only a fault from hold_request() has a request to deliver")
        return self._portal.call(partial(_within, timeout, self._fault.deliver))


class BlockingRelay:
    """A `Relay` for a plain `with`. Any thread or event loop may use it."""

    url: str

    def __init__(self, server_url: str, *, idle_timeout: float | None = None) -> None:
        self._relay = Relay(server_url, idle_timeout=idle_timeout)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # A trio portal would refuse calls from a test that runs under trio.
            self._portal = stack.enter_context(start_blocking_portal("asyncio"))
            self.url = stack.enter_context(self._portal.wrap_async_context_manager(self._relay)).url
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def requests(self) -> list[SeenRequest]:
        return list(self._relay.requests)

    @property
    def connections(self) -> int:
        return self._relay.connections

    def seen(self, member: str) -> list[SeenRequest]:
        return self._relay.seen(member)

    def cut(self) -> None:
        self._portal.call(self._relay.cut)

    def down(self) -> None:
        self._portal.call(self._relay.down)

    def up(self) -> None:
        self._portal.call(self._relay.up)

    def blackhole(self) -> None:
        self._portal.call(self._relay.blackhole)

    def stall(self) -> None:
        self._portal.call(self._relay.stall)

    def resume(self) -> None:
        self._portal.call(self._relay.resume)

    def lose_reply(self, member: str = "prompt") -> BlockingFault:
        return self._arm(partial(self._relay.lose_reply, member))

    def cut_request(self, member: str = "prompt", *, after_bytes: int = 0) -> BlockingFault:
        return self._arm(partial(self._relay.cut_request, member, after_bytes=after_bytes))

    def hold_request(self, member: str = "prompt") -> BlockingFault:
        return self._arm(partial(self._relay.hold_request, member))

    def _arm(self, arm: Callable[[], Fault]) -> BlockingFault:
        return BlockingFault(self._portal.call(arm), self._portal)
