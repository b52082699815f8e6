"""One seed, from an empty store to the verdict."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import trio
import trio.testing

from jackline_protocol._services import TRANSCRIPT
from jackline_server._store import database

from .checks import check
from .history import History, Operation, Violation
from .machine import Machine
from .patches import deterministic
from .peers import MISBEHAVIOURS
from .tool_hosts import DECLARATIONS, ToolHost
from .users import SESSION, User

_PATIENCE = 1500  # virtual seconds; all the faults of a seed together last far less
_MENUS = (
    ("increment", "increment", "again"),
    ("increment", "stream", "create"),
    ("act", "act", "again", "increment"),
    ("create", "again", "act"),
    ("increment", "act"),
    ("increment", "fork", "again"),
    ("prompt", "steer", "abort"),
    ("prompt", "steer", "abort", "again", "increment", "act"),
)
_MENUS_WITH_CLIENT_TOOLS = (("prompt",), ("prompt",), ("prompt", "abort"), ("prompt", "steer", "abort", "fork"))


@contextmanager
def simulator():
    """Gives a function from a seed to its `History`. A `menu` names the only kinds of call that users make.

    Every tenth seed has client tools, unless it is given a menu. `client_tools` gives them to any seed.
    """
    with tempfile.TemporaryDirectory(prefix="jl-sim-", dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as name:
        template, folder = Path(name, "template.db"), Path(name, "data")
        database._create(template)

        def simulate(seed, echo=None, menu=None, client_tools=False):
            client_tools = client_tools or (menu is None and seed % 10 == 1)
            folder.mkdir()
            try:
                shutil.copyfile(template, folder / database.FILE_NAME)
                return _simulate(seed, folder, History(seed, echo, client_tools=client_tools), menu)
            finally:
                shutil.rmtree(folder)

        yield simulate


def _simulate(seed, folder, history, menu):
    machine = Machine(seed, history, folder)
    with deterministic(seed, history, machine):
        try:
            trio.run(_main, history, machine, folder, menu, clock=trio.testing.MockClock(autojump_threshold=0))
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if history.violation is None:
                history.violation = Violation(7, f"a program died of {error!r}")
                history.violation.__cause__ = error
    return history


async def _main(history, machine, folder, menu):
    random = history.random
    first, hosts = {"id": SESSION, "name": "first"}, []
    if history.client_tools:
        first["settings"] = {"tools": ["count", *DECLARATIONS]}
        hosts = [ToolHost(history, machine) for _ in range(random.choice([1, 2, 2]))]
    history.operations.append(Operation("create", "first", [first]))
    menu = menu or random.choice(_MENUS_WITH_CLIENT_TOOLS if hosts else _MENUS)
    users = [User(history, machine, menu) for _ in range(random.choice([*[1] * 7, 2, 2, 3]))]
    with history.scope:
        async with trio.open_nursery() as background:
            background.start_soon(machine.run)
            await trio.testing.wait_all_tasks_blocked()
            for host in hosts:
                background.start_soon(host.run)
            with trio.move_on_after(_PATIENCE) as patience:
                async with trio.open_nursery() as work:
                    for user in users:
                        work.start_soon(background.start, user.run)
                    if random.random() < 0.2:
                        work.start_soon(_misbehave, history, machine)
            history.require(not patience.cancelled_caught, 6, "a call or a run never ended")
            history.faults_left = 0
            await _come_to_rest(history, machine, users, hosts)
            machine.crash()  # only what is stored counts
            background.cancel_scope.cancel()
    if history.violation is None:
        check(history, machine.deaths, folder / database.FILE_NAME)


async def _misbehave(history, machine):
    while not history.operations[0].results:
        await trio.sleep(0.5)
    await history.random.choice(MISBEHAVIOURS)(history, machine)


async def _come_to_rest(history, machine, users, hosts):
    pause = 0.25
    while (unrest := _unrest(machine, users, hosts)) and pause < _PATIENCE / 4:
        await trio.sleep(pause := pause * 2)
    if unrest:
        history.require(False, *unrest)


def _unrest(machine, users, hosts):
    if machine.server is None or machine.host.draining or machine.session is None:
        return 7, "the server or its session did not come back"
    if machine.host.changes_in_flight or any(link.holds_late_bytes for link in machine.links):
        return 7, "a change never ended"
    if (machine.state_of(TRANSCRIPT) or {}).get("status") != "idle":
        return 6, "the session is stuck busy"
    if not all(host.is_at_rest for host in hosts):
        return 6, "a client's function or its report never ended"
    for user in users:
        for service, _, replica in user.replicas:
            if replica.stale or replica.value != machine.state_of(service):
                return 4, f"a replica of {service} did not converge"
    return None
