"""Putting a server together, running it, and stopping it."""

import logging
import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import platformdirs
import trio

from ._agent.hooks import Hooks
from ._agent.runtime import NO_MODEL, Runtime
from ._agent.service import Agent
from ._agent.tools.base import Tool
from ._agent.tools.processes import end_marked
from ._agent.transcript import Transcript
from ._hosting.host import Host
from ._hosting.session import ServiceFactory
from ._network.connection import Connection
from ._network.listener import ListenError, accept_forever
from ._network.unix import unix_socket
from ._sessions import directory
from ._sessions.lifecycle import Lifecycle
from ._sessions.probe import Probe
from ._sessions.registry import Registry
from ._sessions.services import Management, Receipts, Sessions
from ._settings import Settings
from ._store import journal
from ._store.database import Database
from ._store.errors import StoreError
from ._store.store import Store

log = logging.getLogger("jackline")


class StartError(Exception):
    """The server cannot start. The message says what to change."""


def data_folder(settings: Settings) -> Path:
    return Path(settings.data or platformdirs.user_data_dir("jackline")).expanduser().absolute()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Server:
    """Start it with `await nursery.start(server.run)`. Then `server_id` and `urls` are set.

    `services` are called with each session that opens, and return that session's instance.
    """

    server_id: str

    def __init__(
        self,
        settings: Settings,
        *,
        tools: Sequence[Tool[Any]] = (),
        services: Sequence[ServiceFactory] = (),
        hooks: Hooks | None = None,
    ) -> None:
        try:
            self._settings = msgspec.convert(msgspec.to_builtins(settings, enc_hook=os.fspath), Settings)
            self._runtime = Runtime(self._settings, tools, hooks or Hooks())
        except ValueError as error:
            raise StartError(str(error)) from None
        self.urls: list[str] = []
        agent: list[ServiceFactory] = [partial(Transcript, self._runtime), partial(Agent, self._runtime)]
        self._services = [*agent, *([Probe] if settings.probe else []), *services]
        self._folder = data_folder(self._settings)
        self._stop = trio.Event()

    def stop(self) -> None:
        """Refuse new work, give running tools the grace period, and let `run` return. Runs go on at the next start."""
        self._stop.set()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Serve until `stop`. Cancelling this is as safe as a crash: nothing acknowledged is lost."""
        with ExitStack() as resources:
            try:
                listeners = [self._listen(url, resources) for url in self._settings.listen]
                store = Store(resources.enter_context(closing(Database(self._folder))))
            except (ListenError, StoreError) as error:
                raise StartError(str(error)) from None
            self.server_id = store.server_id
            # With the folder's inode, so that a copy of a live store does not end the original's processes.
            self._runtime.mark = f"{store.server_id}.{self._folder.stat().st_ino}"
            try:
                async with trio.open_nursery() as storage:
                    storage.start_soon(store.serve)
                    await self._serve(store, listeners, task_status)
                    storage.cancel_scope.cancel()
            except* StoreError as group:  # from the first reads: later failures go to their callers
                raise StartError(str(_first(group))) from None
            finally:
                with trio.move_on_after(1, shield=True):
                    await self._runtime.aclose()

    def _listen(self, url: str, resources: ExitStack) -> socket.socket:
        if "://" in (name := url.removeprefix("unix://")):
            raise ListenError(f"cannot listen on {url}: write unix://PATH")
        path = Path(name).expanduser().absolute()
        listening = resources.enter_context(unix_socket(path))
        self.urls.append(f"unix://{path}")
        return listening

    async def _serve(self, store: Store, listeners: list[socket.socket], task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as nursery:
            host = self._host = Host(store, self._settings, nursery)
            registry = Registry(store, nursery, self._services, self._folder / "sessions", self._settings.idle_timeout)
            latest = await store.read(lambda db: journal.latest_sessions(db, directory.SIZE))
            listing = directory.Directory(store.server_id, latest)
            lifecycle = Lifecycle(store, registry, listing, self._runtime.check_new)
            for service in (listing, Management(host, lifecycle), Sessions(lifecycle), Receipts(host)):
                host.provide(service)
            nursery.start_soon(registry.sweep, await store.read(journal.removed_sessions))
            if await store.read(journal.active_sessions):
                await self._end_leftover_processes()
                nursery.start_soon(registry.recover)
            for listening in listeners:
                nursery.start_soon(accept_forever, listening, self._accept)
            self._announce()
            task_status.started()

            await self._stop.wait()
            log.info("stopping")
            host.draining = True
            with trio.move_on_after(self._settings.grace_period):
                await registry.drain()
                while host.changes_in_flight:
                    await trio.sleep(0.01)
            nursery.cancel_scope.cancel()

    def _accept(self, stream: trio.abc.Stream) -> None:
        self._host.nursery.start_soon(Connection(self._host, stream).serve)

    async def _end_leftover_processes(self) -> None:
        """Before any run resumes, so that a tool's old processes cannot work beside its new ones."""
        if count := await end_marked(lambda mark: mark.startswith(f"{self._runtime.mark}:")):
            log.warning("ended %d processes that tools of the previous server had left", count)

    def _announce(self) -> None:
        model = self._runtime.settings.model
        log.info("server %s is listening on %s", self.server_id, ", ".join(self.urls))
        if model is None:
            log.warning(NO_MODEL)
        else:
            log.info("model: %s%s", model, " (scripted: no real model answers)" * model.startswith("script:"))
