"""Sandboxed servers, run by the tests' own user or by an ordinary one. The model is scripted."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from jackline_server._agent.tools.confinement import SYSTEM_PATH
from tests.agent.helpers import agent, calling, entries, finish
from tests.support.servers import ServerProcess

HAS_BUBBLEWRAP = shutil.which("bwrap", path=SYSTEM_PATH) is not None
needs_bubblewrap = pytest.mark.skipif(not HAS_BUBBLEWRAP, reason="the sandbox's tests need bubblewrap")
USERS = ["root", "ordinary"] if os.getuid() == 0 else ["ordinary"]
DONE = {"text": "Done."}
_NOBODY = 65534


def bash(command, **more):
    return calling("bash", command=command, **more)


async def results(folder, *turns, **settings):
    """The results of these calls, made in one run under `auto`."""
    async with agent(folder, [*turns, DONE], **{"approve": "auto", "max_tool_errors": 100} | settings) as session:
        assert (await finish(session)).stop_reason == "complete"
        return await entries(session, "tool_result")


def git(folder, *arguments):
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.run(
        ["git", *identity, *map(str, arguments)], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def repository(folder):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q")
    git(folder, "commit", "-q", "--allow-empty", "-m", "First")
    return folder


def processes_with(word):
    found = psutil.process_iter(["cmdline", "status"])
    return [each for each in found if word in (each.info["cmdline"] or ()) and each.info["status"] != "zombie"]


class _Server(ServerProcess):
    def kill(self):
        """Only the server's own process, also where that is the child of the one that was started."""
        if self.command[0] == "bwrap" and self.process.poll() is None:
            for child in psutil.Process(self.process.pid).children():
                child.kill()
        super().kill()


def server_of(user, folder, *flags, script, env=None):
    """`jackline serve --approve auto`, not yet started, whose user owns all that is in `folder` now."""
    (folder / "home").mkdir(exist_ok=True)
    own = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "JACKLINE_"))}
    env = own | {"HOME": str(folder / "home")} | (env or {})
    server = _Server(folder, "--approve", "auto", *flags, script=script, env=env)
    if user == "ordinary" and os.getuid() == 0:
        subprocess.run(["chown", "-hR", f"{_NOBODY}:{_NOBODY}", folder], check=True)
        server.command = [*_as_nobody(), *server.command]
    return server


def _as_nobody():
    """Python and the source may be in root's home. This shows them to the server alone, in a mount namespace."""
    covers, binds = {}, []
    for path in sorted({Path(each).resolve() for each in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}):
        if closed := [each for each in (path, *path.parents) if not each.stat().st_mode & 0o001]:
            covers[closed[-1]] = ["--tmpfs", str(closed[-1])]
            binds += ["--dir", str(path), "--ro-bind", str(path), str(path)]
    view = ["--dev-bind", "/", "/", *(word for cover in covers.values() for word in cover), *binds, "--chdir", "/"]
    user = [f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
    return ["bwrap", *view, "setpriv", *user]
