"""Every way in which a call can fail. The type says whether it is safe to send it again."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from ._records import Receipt, UnknownRequest

T = TypeVar("T")


class JacklineError(Exception):
    """The base of this package's errors."""


class ConnectError(JacklineError, ConnectionError):
    """The first connection could not be made."""


class ServerError(JacklineError):
    """The server refused the call."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class NotSent(JacklineError, ConnectionError):
    """No byte of the call left. It is safe to send again."""


class ConnectionLost(JacklineError, ConnectionError):
    """The link broke under a call that changed nothing. It is safe to send again."""


class OutcomeUnknown(JacklineError):
    """A change was sent, and may or may not have happened. Do not just send it again: `resolve` it."""

    def __init__(self, request: UnknownRequest, resolver: Callable[[UnknownRequest], Awaitable[Receipt]]) -> None:
        super().__init__(
            f"the outcome of {request.service}.{request.member} is unknown: {request.reason}"
            f" (request {request.request_id})"
        )
        self.request = request
        self.request_id = request.request_id
        self.attachment_id = request.attachment_id
        self.key = request.key
        self.reason = request.reason
        self._resolver = resolver

    async def resolve(self) -> Receipt:
        """Wait for the link, then ask the server what became of the request. See `Client.resolve`."""
        return await self._resolver(self.request)


class FatalError(JacklineError):
    """Trying again cannot help, so the client has stopped trying. A call that raises this did nothing."""


class Closed(FatalError):
    """The client or the session was closed on this side."""


class WrongVersion(FatalError):
    """The server speaks another version of the protocol."""


class WrongServer(FatalError):
    """Another server answers at the address now. It knows nothing of the first one's sessions and receipts."""


class WrongPrincipal(FatalError):
    """Another principal sent the request, and only a token of theirs can settle it. The client carries on."""


class Unauthorized(FatalError):
    """The server wants a token, or the one given is wrong, expired or revoked."""


class BadCertificate(FatalError):
    """The server's TLS certificate cannot be verified. Nothing was sent to it, not even the token."""


class SessionRemoved(FatalError):
    """The session is gone, even if a new one has its id."""


def parse_result(value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        pass  # its text can quote the payload
    raise JacklineError(f"the server's answer is not a valid {kind.__name__}")
