"""All that the simulation patches: trio's scheduling and threads, the agent's reach into files, a bound, and taps.

The server's clock, chance, store and model are passed in, as `Surroundings`, by machine.py.
"""

import functools
import logging
import random
from contextlib import contextmanager

import pytest
import trio
from trio._core import _run as scheduler

from jackline_server._agent.loop import preamble
from jackline_server._agent.tools import toolbox, user_schemas
from jackline_server._hosting.state import State
from jackline_server._network.connection import ClientConnection
from jackline_server._store import staging

from .history import canonical
from .tool_hosts import TRAITS

_cached_schema = functools.cache(toolbox.schema_of)


async def _inline(function, *args, **_):
    await trio.lowlevel.checkpoint()
    return function(*args)


def _after(original, tap):
    def tapped(self, *args):
        original(self, *args)
        tap(self, *args)

    return tapped


@contextmanager
def deterministic(seed, history, machine):
    log = logging.getLogger("jackline")
    with pytest.MonkeyPatch.context() as patches:
        patch = patches.setattr
        # Tasks that are ready together run in an order that the seed shuffles.
        patch(scheduler, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        patch(scheduler, "_r", random.Random(f"schedule {seed}"))
        patch(trio.to_thread, "run_sync", _inline)

        patch(staging, "SLICE_ROWS", 1)  # so that a short journal is forked in several commits
        patch(preamble, "project_notes", lambda workspace: [])
        patch(user_schemas, "check_cancelled", lambda: None)  # it rests by the real clock
        patch(toolbox, "builtin_tools", lambda confined: [])  # no seed can reach a file or a shell
        patch(toolbox, "schema_of", _cached_schema)  # only for speed

        def note_state(state, _):
            history.states.add(canonical(state.value))

        def note_outbox(connection, host, stream, *_):
            stream.link.outbox = connection.outbox

        def note_error(message, *args):
            expected = "StoreError" in args or "changes are refused" in message
            expected |= "RuntimeError" in args and args[0].removeprefix("the tool ") in TRAITS  # as its script says
            history.require(expected or machine.dead, 7, f"the server logged: {message % args}")

        patch(State, "__init__", _after(State.__init__, note_state))
        patch(State, "apply", _after(State.apply, note_state))
        patch(ClientConnection, "__init__", _after(ClientConnection.__init__, note_outbox))
        patch(log, "error", note_error)
        patch(log, "disabled", True)
        yield
