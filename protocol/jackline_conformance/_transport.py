"""From a server's URL to a stream of bytes."""

import trio

from ._results import Unreachable


def socket_path(url: str) -> str | None:
    """The path of a Unix socket, or None for any other kind of address."""
    if url.startswith("unix://"):
        return url.removeprefix("unix://")
    return None if "://" in url else url


async def open_stream(url: str) -> trio.abc.Stream:
    """Raises OSError if nothing listens there, and Unreachable if the URL can never work."""
    path = socket_path(url)
    if not path or "\0" in path:
        raise Unreachable("the address must be unix://PATH, or the bare path of a socket")
    return await trio.open_unix_socket(path)
