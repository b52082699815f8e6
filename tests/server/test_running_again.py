import pytest
import trio

import jackline
from jackline_testing._servers import running, server_in


@pytest.mark.parametrize("stopped", [True, False], ids=["after a stop", "after a cancellation"])
async def test_a_server_can_be_run_again(folder, stopped):
    server = server_in(folder, [{"text": "Scripted"}])
    async with running(server) as ended:
        async with jackline.connect(server.urls[0]) as client:
            await client.create_session("kept")
        if stopped:
            server.stop()
            await ended.wait()
    async with running(server):
        assert server.urls == [f"unix://{folder / 's.sock'}"]
        with trio.fail_after(30):
            async with jackline.connect(server.urls[0]) as client:
                run = await (await client.session("kept")).prompt("Go")
                assert (await run.wait()).stop_reason == "complete"
