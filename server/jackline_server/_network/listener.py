"""Accepting connections."""

import errno
import logging
import socket
from collections.abc import Awaitable, Callable

import trio

from .._socket_stream import SocketStream

log = logging.getLogger("jackline")

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_PAUSE = 0.1


class ListenError(Exception):
    """An address cannot be served. The message says what to do."""


async def accept_forever(
    listening: socket.socket, serve: Callable[[SocketStream], Awaitable[None]], nursery: trio.Nursery
) -> None:
    """Serve each accepted connection in a task of `nursery`."""
    listening.setblocking(False)
    paused = False
    while True:
        await trio.lowlevel.wait_readable(listening)
        try:
            for _ in range(64):
                nursery.start_soon(serve, SocketStream(listening.accept()[0]))
        except BlockingIOError:
            paused = False
        except OSError as error:
            if error.errno in _EXHAUSTED:
                if not paused:
                    log.warning("accepting is paused until connections close: %s", error.strerror)
                paused = True
                await trio.sleep(_PAUSE)
