"""A server as one node among several: it joins, serves for a term, and joins again if its lease ends."""

import logging
import os
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import trio

from .._network.listener import ListenError
from .._network.unix import unix_socket
from .._settings import Settings
from .._store.errors import StoreError
from .._store.postgres import PostgresDatabase
from .forward_listener import NodeListener
from .socket_names import new_socket_name
from .term import Term, on_a_thread

log = logging.getLogger("jackline")

_RETRY = 0.25  # seconds
_SHORT_PATH = 100  # bytes


class Node:
    def __init__(self, url: str, settings: Settings, folder: Path, resources: ExitStack) -> None:
        self._url = url
        self._lease = settings.lease
        self.listener = NodeListener(settings, lambda: _socket_path(folder, resources), resources)
        self.address = self.listener.address

    async def join(self) -> Term:
        return Term(await on_a_thread(lambda: PostgresDatabase(self._url, self._lease)), self._lease, self.address)

    async def rejoin(self, server_id: str, stop: trio.Event, meanwhile: Callable[[], Awaitable[None]]) -> Term | None:
        """Try until it works, or until `stop`."""
        term, complaint = None, None

        async def try_to_join() -> None:
            nonlocal term, complaint
            while term is None:
                try:
                    joined = await self.join()
                    if joined.server_id != server_id:
                        await joined.leave()
                        raise StoreError("the database now holds another server's store. Restart this node to use it.")
                    term = joined
                except StoreError as error:
                    if complaint != (complaint := str(error)):
                        log.warning("this node cannot join yet: %s", complaint)
                    await trio.sleep(_RETRY)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(meanwhile)
            nursery.start_soon(try_to_join)
            await stop.wait()
            nursery.cancel_scope.cancel()
        return term


def _socket_path(folder: Path, resources: ExitStack) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"cannot make the data folder {folder}: {error.strerror}") from None
    path = folder / "nodes" / new_socket_name()
    if len(os.fsencode(path)) > _SHORT_PATH:
        return Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="jackline-", dir="/tmp")), path.name)
    for other in path.parent.glob("*.sock"):
        with suppress(ListenError), unix_socket(other):  # removes it if its node was killed
            pass
    return path
