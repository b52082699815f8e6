"""The processes that format Markdown. Each starts when it is first needed, and ends with the server."""

import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import msgspec
import trio

from .._agent import Pool, Share, command_environment
from .._hosting import Caller, ServiceError

_FORMATTERS = Pool("formatters", places=2, extra=0)
_PROGRAM = [sys.executable, "-P", str(Path(__file__).with_name("markup.py"))]
_SECONDS = 30  # for a whole call; the program itself gives up much sooner on each text


class Formatters:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._idle: list[trio.Process] = []

    async def format(self, texts: list[str], caller: Caller) -> str:
        """Returns the results as JSON, which the event loop need not parse."""
        async with Share(_FORMATTERS, caller.identity).place():
            # Waiting for the peer here would keep the place from others, and going on would pile up results.
            if caller.outbox.full:
                raise ServiceError("limit_exceeded", "read the earlier responses first")
            self._idle = [process for process in self._idle if process.poll() is None]
            with trio.move_on_after(_SECONDS), suppress(OSError, trio.BrokenResourceError, trio.ClosedResourceError):
                process = self._idle.pop() if self._idle else await self._nursery.start(_run)
                try:
                    reply = await _ask(process, msgspec.json.encode(texts))
                except BaseException:
                    process.kill()
                    raise
                self._idle.append(process)
                return reply.decode()
        raise ServiceError("internal_error", "the text could not be formatted")


async def _run(task_status: trio.TaskStatus[trio.Process]) -> None:
    process = await trio.lowlevel.open_process(
        _PROGRAM, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, cwd="/", env=command_environment(), start_new_session=True
    )
    assert process.stdin is not None and process.stdout is not None
    async with process.stdin, process.stdout:
        try:
            task_status.started(process)
            await process.wait()
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()


async def _ask(process: trio.Process, request: bytes) -> bytearray:
    assert process.stdin is not None and process.stdout is not None
    await process.stdin.send_all(request + b"\n")
    reply = bytearray()
    while not reply.endswith(b"\n"):
        if not (more := await process.stdout.receive_some()):
            raise trio.BrokenResourceError
        reply += more
    return reply
