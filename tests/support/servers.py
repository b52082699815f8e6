"""Real servers for tests: in this process, or as the command. Both use FOLDER/{s.sock,data,work}."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager

from jackline_protocol import encode_cbor
from jackline_testing._servers import prepare, running, server_in
from tests.support.forked import Forked

_PROGRAM = [sys.executable, "-m", "jackline_cli"]


@asynccontextmanager
async def running_server(folder, script=None, **options):
    """Leaving the block cancels the server, which to the store is a crash. `await server.drain()` stops it gently."""
    listen = options.get("listen", [])
    if listen and all("://" in url and not url.startswith("unix://") for url in listen):
        options["listen"] = [str(folder / "s.sock"), *listen]
    server = server_in(folder, script, **options)
    async with running(server) as ended:

        async def drain():
            server.stop()
            await ended.wait()

        server.url, server.path, server.work, server.drain = server.urls[0], folder / "s.sock", folder / "work", drain
        yield server


class ServerProcess:
    """`jackline serve`. As a context manager, it is started and then killed. Its methods block."""

    may_fork = False  # the tests turn it on, and the benchmarks and long runs do not

    def __init__(self, folder, *flags, script=None, env=None):
        self.path, self.work, self.data = folder / "s.sock", folder / "work", folder / "data"
        self.url = f"unix://{self.path}"
        self.process = None
        self._log = folder / "server.log"
        self._env = env
        model = prepare(folder, script)
        self.command = [*_PROGRAM, "serve", "--listen", self.url, "--data", str(self.data)]
        self.command += ["--workspace", str(self.work), *(["--model", model] if model else []), *map(str, flags)]

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        with self._log.open("a") as log:
            if self.may_fork and self.command[:3] == _PROGRAM:
                self.process = Forked(self.command[3:], stdout=self._log, stderr=self._log, env=self._env)
            else:
                self.process = subprocess.Popen(
                    self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
                )
        while not self._says_hello():
            assert self.process.poll() is None, self.log
            time.sleep(0.01)
        return self

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def _says_hello(self):
        hello = encode_cbor({"type": "hello", "version": 8})
        with socket.socket(socket.AF_UNIX) as link:
            try:
                link.connect(str(self.path))
                link.sendall(len(hello).to_bytes(4) + hello)
                return bool(link.recv(4096))
            except OSError:
                return False
