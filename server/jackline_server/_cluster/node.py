"""A server as one node among several: it joins, serves for a term, and joins again if its lease ends."""

import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import trio

from jackline_protocol._advice import explain_file_error

from .._assembly import Serving
from .._hosting import Host
from .._network import ListenError, open_gates, unix_socket
from .._store import StoreError
from . import leases
from .database import PostgresDatabase
from .forward_listener import NodeListener
from .routing import Away, NodeRouting
from .sharing import Sharing
from .socket_names import new_socket_name
from .term import Term, on_a_thread

log = logging.getLogger("jackline")

_RETRY = 0.25  # seconds
_QUICK_RETURN = 0.5  # seconds for which connections wait for the node to join again
_SHORT_PATH = 100  # bytes


class Node:
    server_id: str  # once it has joined

    def __init__(self, url: str, serving: Serving, resources: ExitStack, on_new_id: Callable[[str], None]) -> None:
        self._url = url
        self._on_new_id = on_new_id
        self._serving = serving
        self._assembly = assembly = serving.assembly
        self._listener = NodeListener(assembly.settings, lambda: _socket_path(assembly.folder, resources), resources)

    async def join(self) -> None:
        self._first_term = await self._new_term()
        self.server_id = self._first_term.server_id

    async def serve(self) -> None:
        term: Term | None = self._first_term
        while term is not None:
            try:
                async with term.held(), trio.open_nursery() as nursery:
                    await self._serve_term(term, nursery)
            except* StoreError:
                if not self._serving.is_ready:
                    raise
            if self._serving.stop.is_set():
                return
            if self._assembly.acp is not None:
                await self._assembly.acp.aclose()
            term = await self._rejoin(term)

    async def _serve_term(self, term: Term, nursery: trio.Nursery) -> None:
        acp, database_number = self._assembly.acp, await term.read(leases.database_number)
        routing = NodeRouting(
            term, database_number, self._listener.forwarder(term), None if acp is None else acp.forget
        )
        self._assembly.runtime.mark = routing.mark
        _, host, registry, directory, _ = await self._serving.build(term, routing, nursery)
        sharing = Sharing(term, host, registry, directory)
        nursery.start_soon(routing.freshness.keep, sharing.poll)
        nursery.start_soon(sharing.keep_adopting, routing.end_leftover_processes)
        nursery.start_soon(sharing.keep_sweeping)
        self._listener.serve(host, term)
        log.info("joined the other nodes as node %d", term.epoch)
        await self._serving.work_until_stopped()

    async def _new_term(self, after: PostgresDatabase | None = None) -> Term:
        lease, address = self._assembly.settings.lease, self._listener.address
        join = partial(PostgresDatabase, self._url, self._assembly.folder, lease, after=after)
        return Term(await on_a_thread(join), lease, address)

    async def _rejoin(self, ended: Term) -> Term | None:
        """Try until it works, or until the server stops."""
        term, complaint = None, None

        async def try_to_join() -> None:
            nonlocal term, complaint
            while term is None:
                try:
                    joined = await self._new_term(ended.database)
                    if joined.server_id != self.server_id and joined.database.place != ended.database.place:
                        await joined.leave()
                        raise StoreError("the database now holds another server's store. Restart this node to use it.")
                    term = joined
                except StoreError as error:
                    if complaint != (complaint := str(error)):
                        log.warning("this node cannot join yet: %s", complaint)
                    await trio.sleep(_RETRY)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._turn_away, ended)
            nursery.start_soon(try_to_join)
            await self._serving.stop.wait()
            nursery.cancel_scope.cancel()
        if term is not None and term.server_id != self.server_id:
            log.warning(
                "the server's id is now %s: unfinished runs end, and earlier tokens are refused", term.server_id
            )
            self.server_id = term.server_id
            self._on_new_id(term.server_id)
        return term

    async def _turn_away(self, ended: Term) -> None:
        """Answer health checks and nothing else, until cancelled."""
        await trio.sleep(_QUICK_RETURN)
        async with trio.open_nursery() as nursery:
            away = Away(ended)
            open_gates(Host(ended, self._assembly.settings, nursery, away.is_live), away, self._serving.entrances)


def _socket_path(folder: Path, resources: ExitStack) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(
            f"cannot make the data folder: {explain_file_error(error)}. Name another with --data."
        ) from None
    path = folder / "nodes" / new_socket_name()
    if len(os.fsencode(path)) > _SHORT_PATH:
        return Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="jackline-", dir="/tmp")), path.name)
    for other in path.parent.glob("*.sock"):
        with suppress(ListenError), unix_socket(other):  # removes it if its node was killed
            pass
    return path
