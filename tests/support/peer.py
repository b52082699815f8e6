"""Pi's published client and server, as an independent peer."""

import os
import shutil
from pathlib import Path

import pytest

_SOURCE = Path(__file__).parents[1] / "peer"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jackline-ci" / "peer"


def installed_peer():
    """The folder where the peer's packages should be installed."""
    return Path(os.environ.get("JACKLINE_TEST_PEER") or _CACHE).absolute()


@pytest.fixture(scope="session")
def peer(tmp_path_factory):
    """A folder with the files of tests/peer as they are now, and their packages."""
    modules = installed_peer() / "node_modules"
    if shutil.which("node") is None:
        pytest.skip("needs Node")
    if not modules.is_dir():
        pytest.skip("needs the Pi peer: run `npm i --ignore-scripts` in a copy of tests/peer; set JACKLINE_TEST_PEER")
    folder = tmp_path_factory.mktemp("peer")
    shutil.copytree(_SOURCE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    (folder / "node_modules").symlink_to(modules)
    return folder
