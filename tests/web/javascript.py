"""Running the JavaScript client in Node."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CLIENT = ROOT / "client/jackline_web/client"


def _has_node():
    version = shutil.which("node") and subprocess.check_output(["node", "--version"], text=True)
    return bool(version) and int(version[1:].partition(".")[0]) >= 20


needs_node = pytest.mark.skipif(not _has_node(), reason="needs Node 20 or later")


def passed_in_node(script, *arguments, **env):
    """Runs a file of Node's tests, and returns how many passed."""
    command = ["node", "--experimental-websocket", "--expose-gc", "--test-reporter=tap", HERE / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90, env=os.environ | env)
    assert done.returncode == 0, done.stdout + done.stderr
    return int(re.search(r"^# pass (\d+)", done.stdout, re.MULTILINE)[1])


def write_examples(folder):
    """Writes each example of the manual to a file named for its export, with a copy of the client if there is none."""
    if not (package := folder / "node_modules/jackline").exists():
        shutil.copytree(CLIENT, package)
    for example in re.findall(r"```js\n(.*?)```", (ROOT / "docs/javascript.md").read_text(), re.S):
        name = re.search(r"^export (?:async )?\w+ (\w+)", example, re.M)[1]
        (folder / f"{name}.mjs").write_text(example)
