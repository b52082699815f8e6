"""A server that has its store to itself, in SQLite. `_cluster.node` is its counterpart among several."""

import logging
from contextlib import ExitStack, closing
from functools import partial

import trio

from ._agent.tools.processes import end_marked
from ._hosting.host import Host
from ._network.connection import Connection
from ._network.gate import Gate
from ._network.listener import accept_forever
from ._network.lobby import Lobby
from ._serving import Serving
from ._sessions.ownership import Ownership
from ._store import journal
from ._store.database import Database
from ._store.store import Store

log = logging.getLogger("jackline")


class Alone:
    def __init__(self, serving: Serving, resources: ExitStack) -> None:
        self._serving = serving
        self._store = Store(resources.enter_context(closing(Database(serving.assembly.folder))))
        self.server_id = self._store.server_id

    async def serve(self) -> None:
        serving, store = self._serving, self._store
        # With the folder's inode, so that a copy of a live store does not end the original's processes.
        mark = serving.assembly.runtime.mark = f"{store.server_id}.{serving.assembly.folder.stat().st_ino}"
        async with trio.open_nursery() as storage:
            storage.start_soon(store.serve)
            async with trio.open_nursery() as nursery:
                built = await serving.build(store, Ownership(store), nursery)
                if await store.read(journal.active_sessions):
                    await _end_leftover_processes(mark)
                    nursery.start_soon(built.registry.recover)
                self._admit(built.host)
                await serving.work_until_stopped()
            storage.cancel_scope.cancel()

    def _admit(self, host: Host) -> None:
        entrances, lobby = self._serving.entrances, Lobby(host.limits)
        tls, origins = entrances.tls, entrances.origins
        for listening, address in entrances.sockets:
            accept = Gate(host, lobby, address, tls, origins).accept if address else partial(accept_local, host)
            host.nursery.start_soon(accept_forever, listening, accept)


def accept_local(host: Host, stream: trio.abc.Stream) -> None:
    host.nursery.start_soon(Connection(host, stream).serve)


async def _end_leftover_processes(own_mark: str) -> None:
    """Before any run resumes, so that a tool's old processes cannot work beside its new ones."""
    if count := await end_marked(lambda mark: mark.startswith(f"{own_mark}:")):
        log.warning("ended %d processes that tools of the previous server had left", count)
