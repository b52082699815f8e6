import asyncio
import socket

import pytest

from jackline._sockets import connect_unix


async def _cancel_as_data_arrives(connect, path):
    complaints = []
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, context: complaints.append(context["message"]))
    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind(path)
        listening.listen()
        async with await connect(path) as stream:
            with listening.accept()[0] as peer:
                reading = asyncio.ensure_future(stream.receive())
                for _ in range(5):
                    await asyncio.sleep(0)
                peer.send(b"x")
                loop.call_soon(reading.cancel)
                with pytest.raises(asyncio.CancelledError):
                    await reading
                assert await stream.receive() == b"x"
    return complaints


def test_a_read_cancelled_as_data_arrives_logs_nothing_and_loses_nothing(folder):
    assert asyncio.run(_cancel_as_data_arrives(connect_unix, str(folder / "s"))) == []
