"""Pi's packages, installed on first use, beside the probe server and client of tests/peer."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.peer import installed_peer

_SOURCE = Path(__file__).parent.parent / "tests" / "peer"


def install() -> Path:
    cache = installed_peer()
    if not (shutil.which("node") and shutil.which("npm")):
        sys.exit("The benchmarks run Pi beside Jackline: install Node 20 or later, with npm.")
    if not (cache / "node_modules" / "@earendil-works").is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        shutil.copy(_SOURCE / "package.json", cache)
        command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(command, cwd=cache, stdout=sys.stderr, check=True)
    return cache / "node_modules"


def peer_in(folder: Path) -> Path:
    """Make `folder` a place from which the peer's scripts run."""
    shutil.copytree(_SOURCE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    (folder / "node_modules").symlink_to(install())
    return folder
