"""A server that the kit starts, and may kill."""

import os
import signal
import ssl
import subprocess
import tempfile
from contextlib import suppress

import trio

from .._results import Unreachable
from .._transport import open_stream

_START_SECONDS = 30
_STOP_SECONDS = 3


class Process:
    def __init__(self, command: list[str], url: str, tls: ssl.SSLContext | None) -> None:
        self._command, self._url, self._tls = command, url, tls
        self._process: trio.Process | None = None

    async def _listens(self) -> bool:
        with trio.move_on_after(1), suppress(OSError):
            await trio.aclose_forcefully(await open_stream(self._url, self._tls))
            return True
        return False

    async def start(self) -> None:
        if await self._listens():
            raise Unreachable("a server listens at that address already: stop it, or leave out --spawn")
        with tempfile.TemporaryFile() as log:
            try:
                # In a group of its own, so that a wrapper such as `npx` dies together with the server.
                process = self._process = await trio.lowlevel.open_process(
                    self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                raise Unreachable(f"cannot run {self._command[0]}: {error.strerror}") from None
            with trio.move_on_after(_START_SECONDS):
                while process.poll() is None:
                    if await self._listens():
                        return
                    await trio.sleep(0.02)
            status = process.poll()
            what = (
                f"did not listen within {_START_SECONDS} seconds" if status is None else f"ended with status {status}"
            )
            said = os.pread(log.fileno(), 1000, max(0, os.fstat(log.fileno()).st_size - 1000))
            raise Unreachable(f"the server {what}. {said.decode(errors='replace')}".strip())

    async def stop(self, *, gently: bool = False) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        for how in (signal.SIGTERM, signal.SIGKILL) if gently else (signal.SIGKILL,):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, how)
            with trio.CancelScope(deadline=trio.current_time() + _STOP_SECONDS, shield=True):
                await process.wait()

    async def restart(self) -> None:
        await self.stop()
        with trio.move_on_after(_STOP_SECONDS):
            while await self._listens():  # a wrapper's child may outlive it by a moment
                await trio.sleep(0.02)
        await self.start()


class SharedRestart:
    """Restarts the server once every case that still runs has asked, since starting can take seconds."""

    def __init__(self, process: Process, cases: int) -> None:
        self._process, self._running = process, cases
        self._waiting = 0
        self._changed, self._restarted = trio.Event(), trio.Event()
        self.failure = ""

    async def wait(self) -> None:
        self._waiting += 1
        self._changed.set()
        await self._restarted.wait()

    def leave(self) -> None:
        self._running -= 1
        self._changed.set()

    async def serve(self) -> None:
        while self._running:
            await self._changed.wait()
            self._changed = trio.Event()
            if self._running and self._waiting >= self._running:
                try:
                    await self._process.restart()
                except Unreachable as error:
                    self.failure = f"after a kill, {error}"
                self._restarted.set()
                self._waiting, self._restarted = 0, trio.Event()
