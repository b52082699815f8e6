import inspect
import re
from pathlib import Path

import pytest
import trio

from tests.support.servers import running_server

MANUAL = Path(__file__).parents[2] / "docs" / "client.md"
SCRIPT = [{"toolCalls": [{"name": "write", "arguments": {"path": "a", "content": "b"}}]}, {"text": "It is written."}]


@pytest.mark.parametrize("source", re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL), ids=len)
async def test_each_program_in_the_manual_runs(folder, source, capsys):
    program = {}
    exec(source, program)
    main = program["main"]
    async with running_server(folder, SCRIPT) as server:
        await (main(server.url) if inspect.iscoroutinefunction(main) else trio.to_thread.run_sync(main, server.url))
    assert "It is written." in capsys.readouterr().out and (folder / "work" / "a").read_text() == "b"
