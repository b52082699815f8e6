"""What a server is made of (`Assembly`), and one run of it, from its bound sockets to its stop (`Serving`)."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import msgspec
import trio

from jackline_protocol._advice import explain_invalid
from jackline_protocol._durations import parse_duration
from jackline_protocol._functions import FunctionTool

from . import _pi as pi
from ._agent import (
    NO_MODEL,
    Agent,
    Engine,
    Hooks,
    ImportedHistory,
    Provider,
    Runtime,
    SessionFiles,
    ToolCalls,
    Transcript,
    activity_of,
    wants_sandbox,
)
from ._console import Console, Formatters
from ._doctor import Doctor
from ._hosting import Accounts, Host, ServiceFactory
from ._network import Entrances, open_gates
from ._sessions import (
    DIRECTORY_SIZE,
    AccessControl,
    Directory,
    Lifecycle,
    Listing,
    Management,
    Probe,
    Receipts,
    Registry,
    Routing,
    Sessions,
    Sweeper,
    ToolFinder,
    Uploads,
    keep_pruning,
)
from ._settings import Settings, data_folder, private_files
from ._store import Store, StoreError, journal, tokens
from ._telemetry import StoreLevels
from ._world import now_ms

log = logging.getLogger("jackline")

_LAST_WRITES = 0.25  # seconds


class Built(NamedTuple):
    store: Store
    host: Host
    registry: Registry
    directory: Directory
    routing: Routing


def _checked(settings: Settings) -> Settings:
    def plain(value: object) -> object:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        raise ValueError(f"a setting cannot be a {type(value).__name__}: give text, a number, a path or a list")

    try:
        return msgspec.convert(msgspec.to_builtins(settings, enc_hook=plain), Settings)
    except msgspec.ValidationError as error:
        raise ValueError(explain_invalid(error, Settings).replace("`array`", "a list")) from None


class Assembly:
    """Making one raises `ValueError` for a setting that cannot work."""

    def __init__(
        self,
        settings: Settings,
        tools: Sequence[FunctionTool],
        services: Sequence[ServiceFactory],
        hooks: Hooks,
        engine: Engine | None,
        model: Provider | None,
    ) -> None:
        self.settings = settings = _checked(settings)
        self.sources: dict[str, str] = {}  # where each setting came from, if the command knows
        self.folder = data_folder(self.settings)
        try:
            self.retention = None if settings.retention is None else parse_duration(settings.retention)
        except ValueError as error:
            raise ValueError(f"retention: {error}") from None
        if wants_sandbox(settings) and (engine is not None or settings.agent is not None):
            raise ValueError(
                "the sandbox cannot confine another agent, which runs its own commands; "
                "remove sandbox on and approve auto, and use that agent's own sandbox"
            )
        self.runtime = runtime = Runtime(
            self.settings,
            tools,
            hooks,
            model,
            private_files(settings),
            self.folder,
            shares_folder=settings.database is not None,
        )
        self.models = pi.offered_models(runtime, self.settings.offer_model)
        self.acp = None
        if engine is None and settings.agent is not None:
            from ._agent.engines.acp.engine import AcpEngine

            engine = self.acp = AcpEngine(settings.agent, lambda: runtime.mark)
        if engine is not None:
            if runtime.hooks.need_our_loop:
                raise ValueError("the hooks after_tool and before_model cannot guard another agent; remove them")
            if settings.instructions is not None or settings.tools is not None:
                raise ValueError(
                    "another agent has its own prompt and tools; remove the settings instructions and tools"
                )
            runtime.engine_name = getattr(engine, "__name__", type(engine).__name__)
        agent: list[ServiceFactory] = [Transcript, partial(Agent, runtime, engine)]
        self.services = [*agent, *([Probe] if settings.probe else []), *services]

    async def aclose(self) -> None:
        with trio.move_on_after(1, shield=True):
            await self.runtime.models.aclose()
            if self.acp is not None:
                await self.acp.aclose()


class Serving:
    """Making one binds the sockets, which `resources` then owns, or raises `ListenError`."""

    built: Built  # a node builds anew for each term

    def __init__(
        self, assembly: Assembly, resources: ExitStack, stop: trio.Event, on_ready: Callable[[], None]
    ) -> None:
        settings = assembly.settings
        self.assembly = assembly
        self.stop = stop
        self.is_ready = False
        self._on_ready = on_ready
        self.entrances = Entrances(
            settings.listen,
            resources,
            origins=settings.origin,
            behind_proxy=settings.behind_proxy,
            tls_cert=settings.tls_cert,
            tls_key=settings.tls_key,
        )

    def count_connections(self) -> int:
        return self.built.host.connections if self.is_ready else 0

    async def store_levels(self) -> StoreLevels:
        """Raises `StoreError` while the store cannot be read."""
        if not self.is_ready:
            raise StoreError("the server is starting")
        store, registry = self.built.store, self.built.registry
        waits, size = await store.read(lambda db: (journal.stored_waits(db, store.first_epoch), db.disk_bytes()))
        waits |= {session.id: session.summary.waiting_since for session in registry.sessions()}
        began = [since for since in waits.values() if since is not None]
        return StoreLevels(len(began), max(now_ms() - min(began), 0) / 1000 if began else 0, size)

    async def build(self, store: Store, routing: Routing, nursery: trio.Nursery) -> Built:
        """The services over one store. They live as long as `nursery`."""
        assembly, settings, entrances = self.assembly, self.assembly.settings, self.entrances
        assembly.runtime.checkpoints.start(nursery, assembly.runtime.mark)
        files = SessionFiles(assembly.runtime)
        sweeper = Sweeper(store, assembly.folder, files.release)
        host = Host(store, settings, nursery, routing.is_live, sweeper.add)
        accounts = Accounts(store, settings, activity_of)
        registry = Registry(
            store,
            accounts,
            nursery,
            assembly.services,
            assembly.folder / "sessions",
            settings.idle_timeout,
            routing,
            sweeper,
        )
        listing = Directory(store, await store.read(lambda db: journal.latest_sessions(db, DIRECTORY_SIZE)))
        lifecycle = Lifecycle(store, registry, assembly.runtime.check_new, files)
        registry.take_in_wants(await store.read(journal.stored_wants))
        host.tokens.load(await store.read(lambda db: tokens.since(db, store.first_epoch)))
        for service in (
            listing.service,
            Management(host, lifecycle, routing),
            Sessions(lifecycle, Listing(store, registry), Uploads(store, nursery, ImportedHistory)),
            ToolFinder(registry.wanted),
            Receipts(host),
            AccessControl(host.tokens, lifecycle, entrances.consoles()),
            Doctor(settings, assembly.sources, assembly.runtime, store, assembly.folder),
        ):
            host.provide(service)
        host.on_demand[ToolCalls.service_id] = ToolCalls
        host.on_demand[Console.service_id] = partial(Console, Formatters(nursery))
        pi.provide(host, assembly.models, entrances.urls)
        registry.sweep(await routing.abandoned())
        nursery.start_soon(sweeper.run)
        self.built = Built(store, host, registry, listing, routing)
        return self.built

    async def work_until_stopped(self) -> None:
        """Let clients in until the stop. Then let the work in hand pause, and cancel what was built."""
        host, settings = self.built.host, self.assembly.settings
        open_gates(host, self.built.routing, self.entrances)
        self.assembly.runtime.start_tools(host.nursery)
        if (retention := self.assembly.retention) is not None:
            host.nursery.start_soon(keep_pruning, self.built.store, self.built.registry, retention)
        if not self.is_ready:
            self.is_ready = True
            self._announce()
            self._on_ready()

        await self.stop.wait()
        log.info("stopping")
        host.draining = True
        with trio.move_on_after(settings.grace_period):
            await self.built.registry.drain()
            while host.changes_in_flight:
                await host.change_ended.wait()
        with trio.move_on_after(_LAST_WRITES):  # TLS and WebSocket cannot write once they are cancelled
            while host.backlog.unsent:
                await host.backlog.emptied.wait()
        host.nursery.cancel_scope.cancel()

    def _announce(self) -> None:
        runtime = self.assembly.runtime
        if urls := self.entrances.urls:
            log.info("server %s is listening on %s", self.built.store.server_id, ", ".join(urls))
        else:
            log.warning("no client can reach this server, because the setting listen has no address")
        if runtime.sandbox is not None:
            log.info("commands are confined by the sandbox")
            if runtime.sandbox.warning:
                log.warning("%s", runtime.sandbox.warning)
        if runtime.engine_name is not None:
            log.info("agent: %s", runtime.engine_name)
        elif (model := runtime.settings.model) is None:
            log.warning(NO_MODEL)
        else:
            log.info("model: %s%s", model, " (scripted: no real model answers)" * model.startswith("script:"))
