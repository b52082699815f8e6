"""The command in a process of its own, forked from one that has done its imports, which are most of a short life."""

import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import wait

from jackline_cli import main

_context = multiprocessing.get_context("forkserver")
_COMMANDS = [f"jackline_cli._commands.{name}" for name in ("abort", "answer", "ask", "serve", "sessions", "stop")]
_context.set_forkserver_preload([__name__, "pytest", "anyio._backends._trio", *_COMMANDS])
_reaping = threading.Lock()  # an exit status can be read only once, and starting a process reads those of the others


def _run(arguments, env, cwd, outputs):
    for descriptor, path in enumerate(outputs, start=1):
        with open(path, "ab") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["jackline", *arguments]
    main()


class Forked:
    """As much of `subprocess.Popen` as the tests use. It has no input, and `stdout` and `stderr` are paths."""

    def __init__(self, arguments, *, stdout, stderr, env=None, cwd="."):
        given = (list(map(str, arguments)), dict(env or os.environ), cwd, (stdout, stderr))
        self._process = _context.Process(target=_run, args=given, daemon=True)
        with _reaping:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _reaping:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if not wait([self._process.sentinel], timeout):
            raise TimeoutError(f"the process did not end in {timeout} s")
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
