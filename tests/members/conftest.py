from contextlib import AsyncExitStack, asynccontextmanager

import pytest

import jackline
from tests.cli.user import user  # noqa: F401
from tests.support.network import make_token
from tests.support.servers import running_server


@pytest.fixture
def club(folder):
    """Starts a server with the clients `operator`, `ann` and `bob`. Leaving the block is a crash."""

    @asynccontextmanager
    async def start(script=({"text": "Hello", "repeat": True},), place=".", **settings):
        (folder / place).mkdir(0o700, exist_ok=True)
        async with running_server(folder / place, script, **settings) as server, AsyncExitStack() as held:

            async def join(**token):
                made = await make_token(server.url, **{"role": "member"} | token)
                return await held.enter_async_context(jackline.connect(server.url, token=made))

            server.operator = await held.enter_async_context(jackline.connect(server.url))
            server.join, server.ann, server.bob = join, await join(principal="ann"), await join(principal="bob")
            yield server

    return start


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return {} if request.param == "sqlite" else {"database": request.getfixturevalue("postgres").new_database()}
