"""Putting a server together, running it, and stopping it."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import msgspec
import platformdirs
import trio

from jackline_protocol._extras import needs_extra

from . import _telemetry
from ._agent.engines.turn import Engine
from ._agent.folds.imported import ImportedHistory
from ._agent.hooks import Hooks
from ._agent.runtime import NO_MODEL, Runtime
from ._agent.service import Agent
from ._agent.tools.base import Tool
from ._agent.tools.processes import end_marked
from ._agent.transcript.service import Transcript
from ._doctor import Doctor
from ._exporters import ExportError, Exporters
from ._hosting.change import Change
from ._hosting.host import Host
from ._hosting.permissions import OWNER
from ._hosting.session import ServiceFactory
from ._network.connection import Connection
from ._network.entrances import Entrances
from ._network.gate import Gate
from ._network.listener import ListenError, accept_forever
from ._network.lobby import Lobby
from ._pi import install as pi
from ._sessions import directory
from ._sessions.access import Access
from ._sessions.lifecycle import Lifecycle
from ._sessions.ownership import Ownership
from ._sessions.probe import Probe
from ._sessions.registry import Registry
from ._sessions.services import Management, Receipts, Sessions
from ._sessions.uploads import Uploads
from ._settings import Settings
from ._store import journal, tokens
from ._store.database import Database
from ._store.errors import StoreError
from ._store.store import Store

if TYPE_CHECKING:
    from ._cluster.node import Node
    from ._cluster.term import Term

log = logging.getLogger("jackline")

_LAST_WRITES = 0.25  # seconds


class StartError(Exception):
    """The server cannot start. The message says what to change."""


def data_folder(settings: Settings) -> Path:
    return Path(settings.data or platformdirs.user_data_dir("jackline")).expanduser().absolute()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Server:
    """Start it with `await nursery.start(server.run)`. Then `server_id` and `urls` are set.

    `services` are called with each session that opens, and return that session's instance.
    An `engine` answers each `Turn` in place of the built-in model and tools.
    """

    server_id: str

    def __init__(
        self,
        settings: Settings,
        *,
        tools: Sequence[Tool[Any]] = (),
        services: Sequence[ServiceFactory] = (),
        hooks: Hooks | None = None,
        engine: Engine | None = None,
    ) -> None:
        try:
            self._settings = msgspec.convert(msgspec.to_builtins(settings, enc_hook=os.fspath), Settings)
            self._runtime = Runtime(self._settings, tools, hooks or Hooks())
            self._models = pi.offered_models(self._runtime, self._settings.offer_model)
            self._acp = None
            if engine is None and settings.agent is not None:
                from ._agent.engines.acp.engine import AcpEngine

                engine = self._acp = AcpEngine(settings.agent, lambda: self._runtime.mark)
            if engine is not None and self._runtime.hooks.need_our_loop:
                raise ValueError("the hooks after_tool and before_model cannot guard another agent; remove them")
            if engine is not None:
                self._runtime.engine_name = getattr(engine, "__name__", type(engine).__name__)
        except ValueError as error:
            raise StartError(str(error)) from None
        self.urls: list[str] = []
        agent: list[ServiceFactory] = [partial(Transcript, self._runtime), partial(Agent, self._runtime, engine)]
        self._services = [*agent, *([Probe] if settings.probe else []), *services]
        self._folder = data_folder(self._settings)
        self._stop = trio.Event()
        self._node: Node | None = None  # only with a database
        self._started = False
        self._sources: dict[str, str] = {}  # where each setting came from, if the command knows

    def stop(self) -> None:
        """Refuse new work, give running tools the grace period, and let `run` return. Runs go on at the next start."""
        self._stop.set()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Serve until `stop`. Cancelling this is as safe as a crash: nothing acknowledged is lost."""
        self._started = False
        with ExitStack() as resources:
            try:
                self._entrances = self._listen(resources)
                self.urls += self._entrances.urls
                store = self._store = await self._open_store(resources)
                self._exporters = Exporters(self._settings, self._count_connections)
            except (ListenError, StoreError, ExportError) as error:
                raise StartError(str(error)) from None
            resources.callback(_telemetry.sinks.reset, _telemetry.sinks.set(self._exporters.sinks))
            self.server_id = store.server_id
            for path in self._entrances.unix_paths():
                resources.enter_context(pi.named_for_pi(path, store.server_id))
            try:
                await (self._serve_alone if self._node is None else self._serve_as_node)(store, task_status)
            except* StoreError as group:  # from the first reads: later failures go to their callers
                raise StartError(str(_first(group))) from None
            finally:
                with trio.move_on_after(1, shield=True):
                    await self._runtime.aclose()
                    if self._acp is not None:
                        await self._acp.aclose()
                await self._exporters.aclose()

    async def _open_store(self, resources: ExitStack) -> Store:
        if self._settings.database is None:
            return Store(resources.enter_context(closing(Database(self._folder))))
        try:
            from ._cluster.node import Node
        except ImportError:
            raise StartError(needs_extra("--database", "postgres")) from None
        self._node = Node(self._settings.database, self._settings, self._folder, resources)
        return await self._node.join()

    async def _serve_alone(self, store: Store, task_status: trio.TaskStatus[None]) -> None:
        # With the folder's inode, so that a copy of a live store does not end the original's processes.
        self._runtime.mark = f"{store.server_id}.{self._folder.stat().st_ino}"
        async with trio.open_nursery() as storage:
            storage.start_soon(store.serve)
            async with trio.open_nursery() as nursery:
                host, registry, _ = await self._assemble(store, Ownership(store), nursery)
                if await store.read(journal.active_sessions):
                    await self._end_leftover_processes()
                    nursery.start_soon(registry.recover)
                lobby = Lobby(self._settings)
                tls, origins = self._entrances.tls, self._entrances.origins
                for listening, address in self._entrances.sockets:
                    accept = Gate(host, lobby, address, tls, origins).accept if address else self._accept
                    nursery.start_soon(accept_forever, listening, accept)
                await self._work_until_stopped(registry, task_status)
            storage.cancel_scope.cancel()

    async def _serve_as_node(self, first: Store, task_status: trio.TaskStatus[None]) -> None:
        from ._cluster.gates import turn_away

        node, term = cast("Node", self._node), cast("Term | None", first)
        while term is not None:
            self._store = term
            try:
                async with term.held(), trio.open_nursery() as nursery:
                    await self._serve_term(node, term, nursery, task_status)
            except* StoreError:
                if not self._started:
                    raise
            if self._stop.is_set():
                return
            if self._acp is not None:
                await self._acp.aclose()
            meanwhile = partial(turn_away, term, self._settings, self._entrances)
            term = await node.rejoin(self.server_id, self._stop, meanwhile)

    async def _serve_term(
        self, node: "Node", term: "Term", nursery: trio.Nursery, task_status: trio.TaskStatus[None]
    ) -> None:
        from ._cluster.claims import Claims
        from ._cluster.gates import admit
        from ._cluster.sharing import Sharing

        claims = await Claims.of(term)
        self._runtime.mark = claims.mark
        claims.forget = None if self._acp is None else self._acp.forget
        host, registry, listing = await self._assemble(term, claims, nursery)
        sharing = Sharing(term, claims, host, registry, listing)
        nursery.start_soon(sharing.run)
        admit(host, sharing.catch_up, self._entrances)
        node.listener.serve(host, term, registry)
        log.info("joined the other nodes as node %d", term.epoch)
        await self._work_until_stopped(registry, task_status)

    def _count_connections(self) -> int:
        return self._host.connections if hasattr(self, "_host") else 0

    def _listen(self, resources: ExitStack) -> Entrances:
        settings = self._settings
        return Entrances(
            settings.listen,
            resources,
            origins=settings.origin,
            behind_proxy=settings.behind_proxy,
            tls_cert=settings.tls_cert,
            tls_key=settings.tls_key,
        )

    def _consoles(self) -> list[str]:
        return self._entrances.consoles()

    def _needs_token(self) -> bool:
        return bool(self._entrances.addresses) and not self._host.tokens.valid()

    async def _make_owners_token(self) -> str:
        change = Change()
        _, token = self._host.tokens.create(change, OWNER.role, OWNER.principal)
        await change._commit(self._store)
        return token

    async def _assemble(
        self, store: Store, ownership: Ownership, nursery: trio.Nursery
    ) -> tuple[Host, Registry, directory.Directory]:
        host = self._host = Host(store, self._settings, nursery)
        folder = self._folder / "sessions"
        registry = Registry(store, nursery, self._services, folder, self._settings.idle_timeout, ownership)
        latest = await store.read(lambda db: journal.latest_sessions(db, directory.SIZE))
        listing = directory.Directory(store.server_id, latest)
        lifecycle = Lifecycle(store, registry, listing, host.tokens, self._runtime.check_new)
        host.tokens.load(await store.read(lambda db: tokens.since(db, store.first_epoch)))
        access = Access(host.tokens, lifecycle, self._consoles())
        sessions = Sessions(lifecycle, Uploads(store, registry, nursery, ImportedHistory))
        for service in (listing, Management(host, lifecycle), sessions, Receipts(host), access):
            host.provide(service)
        host.provide(Doctor(self._settings, self._sources, self._runtime, store, self._folder))
        pi.provide(host, self._models, self.urls)
        nursery.start_soon(registry.sweep, await ownership.abandoned())
        return host, registry, listing

    async def _work_until_stopped(self, registry: Registry, task_status: trio.TaskStatus[None]) -> None:
        host = self._host
        self._runtime.start_tools(host.nursery)
        if not self._started:
            self._started = True
            self._announce()
            task_status.started()

        await self._stop.wait()
        log.info("stopping")
        host.draining = True
        with trio.move_on_after(self._settings.grace_period):
            await registry.drain()
            while host.changes_in_flight:
                await trio.sleep(0.01)
        with trio.move_on_after(_LAST_WRITES):  # TLS and WebSocket cannot write once they are cancelled
            while (self._entrances.addresses or self._node) and host.backlog.unsent:
                await trio.sleep(0.01)
        host.nursery.cancel_scope.cancel()

    def _accept(self, stream: trio.abc.Stream) -> None:
        self._host.nursery.start_soon(Connection(self._host, stream).serve)

    async def _end_leftover_processes(self) -> None:
        """Before any run resumes, so that a tool's old processes cannot work beside its new ones."""
        if count := await end_marked(lambda mark: mark.startswith(f"{self._runtime.mark}:")):
            log.warning("ended %d processes that tools of the previous server had left", count)

    def _announce(self) -> None:
        model = self._runtime.settings.model
        log.info("server %s is listening on %s", self.server_id, ", ".join(self.urls))
        if self._runtime.engine_name is not None:
            log.info("agent: %s", self._runtime.engine_name)
        elif model is None:
            log.warning(NO_MODEL)
        else:
            log.info("model: %s%s", model, " (scripted: no real model answers)" * model.startswith("script:"))
