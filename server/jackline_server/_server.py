"""The server as its user sees it, and how it starts: alone on SQLite, or as a node among several."""

import logging
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple, Protocol

import trio

from jackline_protocol._extras import explain_import
from jackline_protocol._functions import FunctionTool

from . import _telemetry, _world
from ._agent import Engine, Hooks, Provider, end_marked
from ._assembly import Assembly, Serving
from ._exporters import ExportError, Exporters
from ._hosting import ServiceFactory
from ._network import ListenError
from ._pi import named_for_pi
from ._sessions import Routing
from ._settings import Settings
from ._store import Database, Store, StoreError, journal

log = logging.getLogger("jackline")

# After each of its system calls, the event loop waits for a busy thread's turn to end. Python's default is 5 ms.
_THREADS_TURN = 0.0002  # seconds


class Surroundings(NamedTuple):
    """What a server takes from outside. The simulation and tests give their own, as `Server._surroundings`."""

    world: _world.World = _world.World()
    store: Callable[[Database], Store] = Store
    model: Provider | None = None  # in place of the one that the settings name
    end_processes: Callable[[Callable[[str], bool]], Awaitable[int]] = end_marked


class StartError(Exception):
    """The server cannot start. The message says what to change."""


class Server:
    """Start it with `await nursery.start(server.run)`. Then `server_id` and `urls` are set.

    `services` are called with each session that opens, and return that session's instance.
    An `engine` answers each `Turn` in place of the built-in model and tools.
    """

    server_id: str
    _surroundings = Surroundings()

    def __init__(
        self,
        settings: Settings,
        *,
        tools: Sequence[FunctionTool] = (),
        services: Sequence[ServiceFactory] = (),
        hooks: Hooks | None = None,
        engine: Engine | None = None,
    ) -> None:
        _check_parts(settings, tools, services, engine)
        try:
            self._assembly = Assembly(settings, tools, services, hooks or Hooks(), engine, self._surroundings.model)
        except ValueError as error:
            raise StartError(str(error)) from None
        self.urls: list[str] = []
        self._stop = trio.Event()

    def stop(self) -> None:
        """Refuse new work, give running tools the grace period, and let `run` return. Runs go on at the next start."""
        self._stop.set()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Serve until `stop`. Cancelling this is as safe as a crash: nothing acknowledged is lost."""
        if not trio.lowlevel.in_trio_task():
            raise StartError("a server runs on trio. Call trio.run(server.run), on a thread of its own beside asyncio.")
        sys.setswitchinterval(min(sys.getswitchinterval(), _THREADS_TURN))
        with ExitStack() as resources:
            resources.callback(_world.current.reset, _world.current.set(self._surroundings.world))
            names = ExitStack()

            def take_id(server_id: str) -> None:
                self.server_id = server_id
                names.close()
                for path in serving.entrances.unix_paths():
                    names.enter_context(named_for_pi(path, server_id))

            try:
                serving = self._serving = Serving(self._assembly, resources, self._stop, task_status.started)
                self.urls = list(serving.entrances.urls)
                mode = await _open_store(serving, resources, self._surroundings, take_id)
                exporters = Exporters(self._assembly.settings, serving.count_connections, serving.store_levels)
            except (ListenError, StoreError, ExportError) as error:
                raise StartError(str(error)) from None
            resources.callback(_telemetry.sinks.reset, _telemetry.sinks.set(exporters.sinks))
            resources.callback(names.close)  # before the sockets and the store go, when another server may start
            take_id(mode.server_id)
            failure = None
            try:
                await mode.serve()
            except* StoreError as group:  # from the first reads: later failures go to their callers
                failure = _first(group)
            finally:
                self._stop = trio.Event()  # a stop ends one run, not the next as well
                await self._assembly.aclose()
                await exporters.aclose()
            if failure is not None:  # raised in `except*`, Python before 3.11.4 would wrap it in a group
                raise StartError(str(failure))


def _check_parts(settings: object, tools: object, services: object, engine: object) -> None:
    """Most of these would otherwise fail only when a client comes."""
    if not isinstance(settings, Settings):
        raise StartError("the first argument must be a Settings, as in Server(Settings(model=...))")
    if not isinstance(tools, Iterable):
        raise StartError("tools is a list: put the one tool in brackets")
    if not isinstance(services, Sequence) or not all(map(callable, services)):
        raise StartError("services is a list of classes, not of instances: each session makes its own")
    if engine is not None and not callable(engine):
        raise StartError("engine must be an async function that takes a Turn. For a command, use Settings(agent=...)")


class _Mode(Protocol):
    """Alone on a store, or as one node among several."""

    server_id: str

    async def serve(self) -> None: ...


class _Alone:
    """A server that has its store to itself, in SQLite. `_cluster.node` is its counterpart among several."""

    def __init__(self, serving: Serving, resources: ExitStack, surroundings: Surroundings) -> None:
        self._serving = serving
        self._store = surroundings.store(resources.enter_context(closing(Database(serving.assembly.folder))))
        self._end_processes = surroundings.end_processes
        self.server_id = self._store.server_id

    async def serve(self) -> None:
        serving, store = self._serving, self._store
        # With the folder's inode, so that a copy of a live store does not end the original's processes.
        mark = serving.assembly.runtime.mark = f"{store.server_id}.{serving.assembly.folder.stat().st_ino}"
        async with trio.open_nursery() as storage:
            storage.start_soon(store.serve)
            async with trio.open_nursery() as nursery:
                built = await serving.build(store, Routing(store), nursery)
                if await store.read(journal.active_sessions):
                    # Before any run resumes, so that a tool's old processes cannot work beside its new ones.
                    if count := await self._end_processes(lambda found: found.startswith(f"{mark}:")):
                        log.warning("ended %d processes that tools of the previous server had left", count)
                    nursery.start_soon(built.registry.recover)
                await serving.work_until_stopped()
            storage.cancel_scope.cancel()


async def _open_store(
    serving: Serving, resources: ExitStack, surroundings: Surroundings, on_new_id: Callable[[str], None]
) -> _Mode:
    if (url := serving.assembly.settings.database) is None:
        return _Alone(serving, resources, surroundings)
    try:
        from ._cluster.node import Node
    except ImportError as error:
        raise StartError(explain_import(error, "--database", "postgres")) from None
    node = Node(url, serving, resources, on_new_id)
    await node.join()
    return node


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
