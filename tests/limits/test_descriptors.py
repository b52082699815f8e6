import socket
from contextlib import AsyncExitStack, ExitStack

import trio

from jackline_protocol._services import PROBE
from tests.support.servers import ServerProcess
from tests.support.wire import HELLO


def limited(folder, soft, hard):
    server = ServerProcess(folder, "--probe", "--handshake-timeout", 600)
    server.command = ["sh", "-c", f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"', "sh", *server.command]
    return server


async def test_serve_raises_its_soft_limit_and_pauses_accepting_at_the_hard_one(folder, connect):
    with limited(folder, 32, 100) as server:
        assert "only 100 files may be open" in server.log
        async with AsyncExitStack() as links:
            first = await links.enter_async_context(connect(session="s"))
            with trio.fail_after(30):
                for _ in range(50):
                    await links.enter_async_context(connect())
            with ExitStack() as crowd:
                for _ in range(60):
                    crowd.enter_context(socket.socket(socket.AF_UNIX)).connect(str(server.path))
                waiting = await links.enter_async_context(connect(hello=False))
                await waiting.send(HELLO)
                with trio.fail_after(30):
                    while "accepting is paused" not in server.log:
                        await first.sync()
                assert await first.call(PROBE, "increment") == 1
            assert (await waiting.receive())["type"] == "hello"
        assert server.log.count("accepting is paused") == 1
