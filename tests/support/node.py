"""Real programs from npm, which .ci/run installs from each tests/FOLDER/package.json."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jackline-ci"


class Programs(NamedTuple):
    folder: Path  # holds node_modules
    env: dict[str, str]  # complete: Node 22 and the programs on PATH, a scratch HOME, and nothing of the user's


@pytest.fixture(scope="session")
def node_programs(tmp_path_factory):
    """Call it with the name of a folder of tests."""

    def find(name):
        folder = CACHE / "npm" / name
        path = os.pathsep.join([str(CACHE / "node22/bin"), str(folder / "node_modules/.bin"), os.environ["PATH"]])
        if not (folder / "node_modules").is_dir() or not shutil.which("node", path=path):
            pytest.skip(f"needs Node 22 and the programs of tests/{name}/package.json in {folder}: see .ci/run")
        home = str(tmp_path_factory.mktemp("home"))
        quiet = {"DO_NOT_TRACK": "1", "NO_UPDATE_NOTIFIER": "1"}
        return Programs(folder, {"PATH": path, "HOME": home, "NODE_COMPILE_CACHE": str(CACHE / "compiled"), **quiet})

    return find
