"""The server's machine: it runs the real server on a real store, and crashes, restarts and runs out of disk."""

import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random
from unittest import mock

import trio
from msgspec import Struct

from jackline_server import Server, Service, Settings, ToolResult
from jackline_server._agent.models.script import ScriptProvider
from jackline_server._agent.tools.base import Tool
from jackline_server._hosting import HostedSession
from jackline_server._network import serve_local
from jackline_server._server import Surroundings
from jackline_server._store import Store
from jackline_server._world import World, current

from .network import ClientEnd, Link, ServerEnd
from .tool_hosts import LEASE, TIMEOUT, scripted_calls

OUTSIDE = "simulation.outside"
MAX_UNSENT = 2048
BEFORE, AFTER, FULL = "crash before a commit", "crash after a commit", "disk full"
LOCKED = "another process holds the write lock"
STOP = "graceful stop"


class Outside(Service):
    """A user's service, whose one method is external."""

    service_id = OUTSIDE

    def __init__(self, machine, session):
        self._machine = machine
        machine.session = session

    async def act(self, key: str) -> str:
        await self._machine.affect(key)
        return key


class Count(Tool):
    name = "count"
    description = "Has an effect that must not be repeated."

    class arguments(Struct):
        turn: int

    def __init__(self, machine):
        self._machine = machine

    async def run(self, context, arguments):
        await self._machine.affect(f"tool {arguments.turn}")
        return ToolResult(f"counted {arguments.turn}")


def _script(random, client_tools):
    turns = []
    for turn in range(2 if client_tools else 5):
        turns.append({"text": f"Turn {turn} speaks.", "delay": random.choice([0, 0.01, 0.7])})
        if client_tools and random.random() < (0.6 if turn else 1):
            turns[-1]["toolCalls"] = scripted_calls(random, turn)
        elif random.random() < 0.45:
            turns[-1]["toolCalls"] = [{"name": "count", "arguments": {"turn": turn}}]
        if random.random() < 0.08:
            turns[-1]["failures"] = [{"kind": "stall", "text": "Half an"}]
    return ScriptProvider([*turns, {"text": "Done.", "repeat": True}])


def _disk_full():
    error = sqlite3.OperationalError("database or disk is full")
    error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_FULL, "SQLITE_FULL"
    raise error


async def _no_processes(_):
    return 0


class _SimulatedStore(Store):
    def __init__(self, machine, database):
        super().__init__(database)
        self._run = partial(machine.use_disk, database)


class _SimulatedServer(Server):
    def __init__(self, surroundings, *arguments, **parts):
        self._surroundings = surroundings
        super().__init__(*arguments, **parts)


class Machine:
    def __init__(self, seed, history, folder):
        world = World(lambda: 1.7e9 + trio.current_time(), Random(f"ids {seed}"))
        script = _script(history.random, history.client_tools)
        self._surroundings = Surroundings(world, partial(_SimulatedStore, self), script, _no_processes)
        self.server = None  # while it accepts links
        self.session = None  # the server's object for the shared session
        self.dead = False  # from a crash until the next start, nothing that the old tasks do gets out
        self.deaths = 0
        self._history = history
        self.links = []
        self._dialled = 0
        self._locked_until = -1
        self._scope = trio.CancelScope()
        self._disk_time = history.random.choice([0, 0, 0.002, 0.1])
        self._settings = Settings(
            data=str(folder),
            workspace="/",  # the same bytes on every machine; no tool uses it
            model="script:simulation",  # only a name: the surroundings give the provider
            probe=True,
            checkpoints="off",  # no seed can reach a file
            approve=history.random.choice(["all", "all", "ask"]),
            stall_timeout=3,
            client_tool_lease=LEASE,
            client_tool_timeout=TIMEOUT,
            idle_timeout=history.random.choice([3, 60, 60]),
            grace_period=history.random.choice([0.1, 10]),
            max_unsent_bytes=MAX_UNSENT,
        )

    async def run(self):
        while True:
            self.dead, self.session = False, None
            server = _SimulatedServer(
                self._surroundings, self._settings, tools=[Count(self)], services=[partial(Outside, self)]
            )
            with trio.CancelScope() as self._scope:
                async with trio.open_nursery() as nursery:
                    await nursery.start(server.run)
                    self.server = None if self.dead else server
            self.crash()
            self.deaths += 1
            await trio.sleep(self._history.random.choice([0, 0.1, 0.1, 2, 45]))

    def crash(self):
        self.dead, self.server = True, None
        self._scope.cancel()
        power_cut = self._history.random.random() < 0.2  # then no peer is told
        while self.links:
            link = self.links.pop()
            link.go_silent() if power_cut else link.close()

    @property
    def host(self):
        return self.server._serving.built.host

    def open_link(self, **options):
        if self.server is None or self.host.nursery.cancel_scope.cancel_called:
            raise ConnectionRefusedError("the server is down")
        self._dialled += 1
        link = Link(self._history, self._dialled, **options)
        self.links.append(link)
        self.host.nursery.start_soon(self._serve, self.server._serving.built, link)
        return link

    async def _serve(self, built, link):
        current.set(self._surroundings.world)  # this task was started by a client's, not by one of the server's
        await serve_local(built.host, built.routing, ServerEnd(link))

    async def dial(self):
        await trio.lowlevel.checkpoint()
        return ClientEnd(self.open_link())

    def state_of(self, service):
        services = self.host.services if service.startswith("pi.") else HostedSession.of(self.session).services
        return services[service].service.state.value

    async def affect(self, name):
        """Change the outside world, which no crash undoes."""
        for moment in ("before", "after"):
            await trio.sleep(self._history.random.choice([0, 0.05, 1.5]))
            if not self.dead and self._history.fault(0.12, f"crash {moment} an outside effect"):
                self.crash()
            await self._halt_if_dead()
            if moment == "before":
                self._history.effects[name] += 1
                self._history.count("outside effects", name)
                self._history.require(self._history.effects[name] == 1, 2, f"{name} took effect twice")

    async def use_disk(self, database, reads, writes):
        """Stands in for the store's thread, which also cannot be cancelled half-way."""
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._wait_for_disk(writes)
        await self._halt_if_dead()
        fault = (
            writes
            and trio.current_time() >= self._locked_until
            and self._history.fault(0.09, BEFORE, BEFORE, AFTER, AFTER, FULL, STOP, LOCKED)
        )
        if fault == LOCKED:
            self._locked_until = trio.current_time() + self._history.random.choice([0.05, 0.05, 6])
        if writes and trio.current_time() < self._locked_until:
            with closing(sqlite3.connect(database.path)) as other:
                other.execute("BEGIN IMMEDIATE")
                with mock.patch.object(database, "path", Path("jackline.db")):
                    return database.run(reads, writes)
        if fault == FULL:
            with mock.patch.multiple(database, _commit=_disk_full, path=Path("jackline.db")):
                return database.run(reads, writes)
        if fault == STOP and self.server is not None:
            self.server.stop()
        if fault != BEFORE:
            outcomes = database.run(reads, writes)
            self._history.counts["commits"] += bool(writes)
        if fault in (BEFORE, AFTER):
            self.crash()
        await self._wait_for_disk(writes)
        await self._halt_if_dead()
        return outcomes

    async def _wait_for_disk(self, writes):
        if writes and self._disk_time and not self.dead:
            with trio.CancelScope(shield=True):
                await trio.sleep(self._disk_time * self._history.random.random())
        elif writes or self._history.random.random() < 0.5:
            await trio.lowlevel.cancel_shielded_checkpoint()

    async def _halt_if_dead(self):
        if self.dead:
            await trio.sleep_forever()
