import socket

import anyio

import jackline
from jackline._sockets import connect_unix
from jackline_protocol._services import PROBE
from tests.support.servers import running_server


async def test_a_read_that_the_socket_takes_only_part_of_is_finished_before_the_next(folder):
    async def narrow():
        stream = await connect_unix(str(server.path))
        stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        return stream

    async def echo(text):
        assert await session.call(PROBE, "echo", text, change=False) == text

    async with running_server(folder, probe=True) as server, jackline.connect(narrow) as client:
        session = await client.create_session()
        await echo("attached")
        await echo("a" * 60_000)
        async with anyio.create_task_group() as tasks:
            for letter in "bcd":
                tasks.start_soon(echo, letter * 60_000)
        assert "closed" not in [record.kind for record in client.evidence]
