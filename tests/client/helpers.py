from contextlib import asynccontextmanager

import anyio

import jackline
from jackline import events
from jackline_testing import Relay
from tests.support.servers import running_server

PROBE = "conformance.probe"


@asynccontextmanager
async def relayed(folder, script=None, *, settings=None, idle_timeout=None, **options):
    """A client that reaches a real server through a relay. The server is `relay.server`."""
    async with (
        running_server(folder, script, probe=True, **settings or {}) as server,
        Relay(server.url, idle_timeout=idle_timeout) as relay,
        jackline.connect(relay.url, **options) as client,
    ):
        relay.server = server
        yield client, relay


async def until(watch, condition):
    with anyio.fail_after(60):
        async for value in watch:
            if condition(value):
                return value
    raise AssertionError("the watch ended")


async def status(owner, wanted):
    return await until(owner.connection, lambda state: state.status == wanted)


async def eventually(condition):
    """For what has nothing to watch."""
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.005)


async def counter(session):
    async with await session.subscribe(PROBE) as probe:
        return probe.value["counter"]


def shown_text(seen):
    """What a screen holds after these events."""
    text = ""
    for event in seen:
        if isinstance(event, events.Text):
            text += event.text
        elif isinstance(event, events.TextWithdrawn):
            assert text.endswith(event.text)
            text = text.removesuffix(event.text)
    return text
