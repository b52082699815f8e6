"""The JavaScript client, run by Node."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from jackline_conformance import _client
from tests.support.network import free_port, token_for
from tests.support.servers import ServerProcess

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


@pytest.fixture(scope="module", autouse=True)
def _node():
    if shutil.which("node") is None:
        pytest.skip("needs Node")
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) < 20:
        pytest.skip("needs Node 20 or later")


def passed_in_node(script, *arguments, **env):
    command = ["node", "--experimental-websocket", "--test-reporter=tap", HERE / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90, env=os.environ | env)
    assert done.returncode == 0, done.stdout + done.stderr
    return int(re.search(r"^# pass (\d+)", done.stdout, re.MULTILINE)[1])


def test_the_vectors():
    files = [ROOT / f"protocol/jackline_conformance/vectors/{name}.jsonl" for name in ("frames", "deltas")]
    assert passed_in_node("js_vectors.mjs") >= sum(len(file.read_bytes().splitlines()) for file in files) > 0


async def test_every_case_of_the_conformance_kit():
    results = []
    await _client.run(["node", str(HERE / "js_adapter.mjs")], wanted=lambda case: True, report=results.append)
    assert {result.case.id: result.message for result in results if result.status != "passed"} == {}
    assert len(results) == len(_client.CASES)


def test_the_manual_reloads_and_broken_links_on_a_real_server(folder):
    shutil.copytree(ROOT / "client/jackline_web/client", folder / "jackline")
    for number, example in enumerate(re.findall(r"```js\n(.*?)```", (ROOT / "docs/javascript.md").read_text(), re.S)):
        (folder / f"{number}.mjs").write_text(example)
    url = f"ws://127.0.0.1:{free_port()}"
    with ServerProcess(folder, "--probe", "--listen", url, script=[{"text": "Hello"}]) as server:
        assert passed_in_node("js_live.mjs", server.path, folder, url, JACKLINE_TOKEN=token_for(server.url)) > 0
