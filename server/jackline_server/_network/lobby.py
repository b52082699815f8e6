"""The connections that have shown no token yet: how many there may be, for how long, and how much they may send."""

import logging

import trio

from .._hosting import Limits
from .._socket_stream import SocketStream

log = logging.getLogger("jackline")

_HANDSHAKE_BYTES = 32 * 1024  # from the socket: TLS, the HTTP request with its cookies, and the first frames
_QUIET = 10.0  # seconds between two lines of the log


class Lobby:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.visitors: dict[Visitor, None] = {}
        self._next_line = float("-inf")

    def enter(self, socket: SocketStream) -> "Visitor":
        """A full lobby drops its oldest visitor, so that idle sockets cannot keep out someone who has a token."""
        if len(self.visitors) >= self.limits.max_unauthenticated:
            oldest = next(iter(self.visitors))
            oldest.leave()
            oldest.scope.cancel()
            self.complain(f"too many have shown no token: max_unauthenticated is {self.limits.max_unauthenticated}")
        visitor = Visitor(self, socket)
        self.visitors[visitor] = None
        return visitor

    def complain(self, reason: str) -> None:
        """Log a refusal, but warn only now and then: strangers must not be able to fill the log."""
        now = trio.current_time()
        loud = now >= self._next_line
        if loud:
            self._next_line = now + _QUIET
        log.log(logging.WARNING if loud else logging.DEBUG, "a connection was refused: %s", reason)


class Visitor:
    """`scope` holds all that is done for the connection. `deadline` is when it must have authenticated."""

    __slots__ = ("_socket", "deadline", "lobby", "scope")

    def __init__(self, lobby: Lobby, socket: SocketStream) -> None:
        self.lobby = lobby
        self.deadline = trio.current_time() + lobby.limits.handshake_timeout
        self.scope = trio.CancelScope()
        self._socket = socket
        socket.allowance = _HANDSHAKE_BYTES

    def admit(self) -> None:
        self._socket.allowance = None
        self.leave()

    def leave(self) -> None:
        self.lobby.visitors.pop(self, None)
