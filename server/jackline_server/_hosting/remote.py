"""What hosting needs of a session that another node owns."""

from typing import Protocol

from jackline_protocol._messages import Cancel, Request


class Remote(Protocol):
    """One attachment, served by its session's owner. It outlasts the attachment while calls are unanswered."""

    session_id: str
    attachment_id: str
    subscriptions: set[str]

    @property
    def busy(self) -> bool: ...

    def awaits(self, request_id: str) -> bool: ...

    def forward(self, request: Request) -> None: ...

    def cancel(self, cancel: Cancel) -> None: ...

    async def room(self) -> None:
        """Wait until the owner has read enough."""

    async def settle(self) -> None:
        """Wait until the owner has admitted every call so far."""

    def leave(self) -> None:
        """End the attachment and its subscriptions."""

    def end_access(self) -> None: ...

    def close(self) -> None:
        """The client has gone, and the owner is to act as if it had been its own."""

    async def closed(self) -> None: ...
