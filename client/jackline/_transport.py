"""From an address to a stream of bytes."""

import os
from collections.abc import Awaitable, Callable
from functools import partial

from anyio.abc import ByteStream

from ._unix import connect_unix

Connector = Callable[[], Awaitable[ByteStream]]
Address = str | os.PathLike[str] | Connector


def connector_for(address: Address) -> Connector:
    if callable(address):
        return address
    path = os.fspath(address)
    if isinstance(address, str) and "://" in address:
        scheme, _, path = address.partition("://")
        if scheme != "unix":
            raise ValueError(f"{scheme}:// addresses are not supported: use unix://PATH, or a socket's path")
    if not path:
        raise ValueError("the address is empty: use unix://PATH, or a socket's path")
    # Absolute, so that reconnecting still works after the program changes its folder.
    return partial(connect_unix, os.path.abspath(os.path.expanduser(path)))


def describe_address(address: Address) -> str:
    return "the server" if callable(address) else os.fspath(address)


def describe_failure(error: Exception) -> str:
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
    if isinstance(cause, OSError) and cause.errno:
        return os.strerror(cause.errno).lower()
    return str(cause) or type(cause).__name__
