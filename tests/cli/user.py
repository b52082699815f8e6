"""A person with a home folder of their own, who runs the real command."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.forked import Forked
from tests.support.scratch import scratch_folder

COMMAND = [sys.executable, "-P", "-m", "jackline_cli"]


class User:
    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "project"
        self.config = self.home / "config/jackline/config.toml"
        self.config.parent.mkdir(parents=True)
        self.project.mkdir()
        self.env = os.environ | {"HOME": str(self.home)}
        self.env |= {f"XDG_{kind}_HOME": str(self.home / kind.lower()) for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
        self.env["XDG_RUNTIME_DIR"] = str(self.home / "run")

    def plays(self, *turns):
        """Give this user's servers a scripted model."""
        (self.home / "script.json").write_text(json.dumps(turns))
        self.env["JACKLINE_MODEL"] = f"script:{self.home / 'script.json'}"

    def start(self, *args, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.project}
        return subprocess.Popen([*COMMAND, *map(str, args)], env=self.env | (env or {}), text=True, **pipes | options)

    def run(self, *args, status=0, input=None, **options):
        if input is None and not options:
            return self._run_forked(args, status)
        if input is not None:
            options["stdin"] = subprocess.PIPE
        return finish(self.start(*args, **options), status, input)

    def run_with(self, variables, *args, status=0):
        return self._run_forked(args, status, variables)

    def _run_forked(self, args, status, variables=()):
        """Any option, and `start`, give a fresh interpreter with pipes."""
        with scratch_folder() as folder:
            stdout, stderr = folder / "stdout", folder / "stderr"
            process = Forked(args, stdout=stdout, stderr=stderr, env=self.env | dict(variables), cwd=self.project)
            return _checked(args, process.wait(90), stdout.read_text(), stderr.read_text(), status)

    def processes(self):
        """Those that have this user's home."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if "jackline_cli" in process.cmdline() and process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return found


def finish(process, status=0, input=None):
    stdout, stderr = process.communicate(input, timeout=90)
    return _checked(process.args, process.returncode, stdout, stderr, status)


def _checked(args, returncode, stdout, stderr, status):
    assert "Traceback" not in (stderr or ""), stderr
    assert returncode == status, (stdout, stderr)
    return subprocess.CompletedProcess(args, status, stdout, stderr)


def read_until(stream, text):
    """Unbuffered, so that `finish` gets the rest."""
    seen = b""
    while text.encode() not in seen:
        byte = os.read(stream if isinstance(stream, int) else stream.fileno(), 1)
        assert byte, f"the output ended without {text!r}: {seen!r}"
        seen += byte
    return seen.decode()


@pytest.fixture
def user(folder):
    user = User(folder)
    yield user
    for process in user.processes():
        with suppress(psutil.Error):
            process.kill()


def call(name, **arguments):
    """A scripted turn that calls one tool."""
    return {"toolCalls": [{"name": name, "arguments": arguments}]}


STALLS = {"failures": [{"kind": "stall", "text": "Half an"}], "text": "A whole answer."}
