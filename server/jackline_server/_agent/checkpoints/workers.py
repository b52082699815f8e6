"""The processes that do checkpoints' jobs. They start when needed, and end when they have been idle for a while."""

import json
import math
import operator
import sys
import time
from subprocess import DEVNULL, PIPE
from typing import Any, cast

import msgspec
import trio
from msgspec import Struct, field

from ..tools.pools import CHECKPOINTERS, Share
from ..tools.processes import Program, command_environment

# With -P, and away from the workspace, Python imports nothing from there. UTF-8 fixes how file names are read.
_COMMAND = [sys.executable, "-P", "-X", "utf8", "-m", "jackline_checkpoints"]
_IDLE_SECONDS = 60.0
_CHUNK = 2**20


class CheckpointError(Exception):
    """`code` is too_large, missing, conflict or failed. After died or too_slow, the job may be half done."""

    def __init__(self, code: str, reason: str, seconds: float = 0) -> None:
        super().__init__(reason)
        self.code = code
        self.seconds = seconds  # that the job spent before it was refused, or ran out of time


class _Worker(Struct, eq=False):
    process: trio.Process
    life: trio.CancelScope = field(default_factory=trio.CancelScope)
    store: str = ""  # the one that it has open

    async def ask(self, job: dict[str, Any]) -> dict[str, Any]:
        jobs, answers = cast(trio.lowlevel.FdStream, self.process.stdin), self.process.stdout
        assert answers is not None
        text = json.dumps(job, default=operator.call)  # not msgspec, which refuses file names that are not UTF-8
        line, deadline = bytearray(), time.monotonic() + job["seconds"]
        try:
            await jobs.send_all(text.encode() + b"\n")
            while not line.endswith(b"\n"):
                if not (chunk := await answers.receive_some(_CHUNK)):
                    raise trio.BrokenResourceError
                line += chunk
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            if time.monotonic() < deadline:
                raise CheckpointError("died", "its process failed") from None
            raise CheckpointError("too_slow", f"the work took over {job['seconds']} seconds", job["seconds"]) from None
        return msgspec.json.decode(line, type=dict[str, Any])


class Workers:
    """They live as long as `nursery`."""

    def __init__(self, nursery: trio.Nursery, mark: str) -> None:
        self._nursery = nursery
        self._mark = mark
        self._idle: list[_Worker] = []

    async def do(self, job: dict[str, Any]) -> Any:
        """A store's jobs are done in the order in which they came. Cancelling one kills its process.

        A function in `job` is called for its value when the job's turn has come.
        """
        async with Share(CHECKPOINTERS, job["store"]).place():
            worker = await self._worker_for(job["store"])
            try:
                answer = await worker.ask(job)
            except BaseException:
                worker.life.cancel()
                raise
            worker.store, worker.life.relative_deadline = job["store"], _IDLE_SECONDS
            self._idle.append(worker)
        if "code" in answer:
            raise CheckpointError(**answer)
        return answer["result"]

    async def _worker_for(self, store: str) -> _Worker:
        self._idle.sort(key=lambda worker: worker.store == store)
        while self._idle:
            worker = self._idle.pop()
            if not worker.life.cancel_called and worker.process.poll() is None:
                worker.life.deadline = math.inf
                return worker
        try:
            return cast(_Worker, await self._nursery.start(self._own))
        except OSError as error:
            raise CheckpointError("failed", f"its process could not be started: {error.strerror}") from None

    async def _own(self, task_status: trio.TaskStatus[_Worker]) -> None:
        program = Program.marked(_COMMAND, "/", command_environment(), self._mark)
        worker = _Worker(process := await program.start(stdin=PIPE, stdout=PIPE, stderr=DEVNULL))
        try:
            with worker.life:
                task_status.started(worker)
                await process.wait()
        finally:
            if worker in self._idle:
                self._idle.remove(worker)
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
                await cast(trio.StapledStream[Any, Any], process.stdio).aclose()
