"""One running command: its processes, its output and its exit status.

Whatever a command starts can be found and ended until its run is over, because the keeper shell (below) outlives it.
Nothing that it leaves running can hold up the call, because the exit status comes on a pipe of its own: the call ends
when the command does, even if a background process keeps the output open.
"""

import errno
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import Any, cast

import trio

from jackline_protocol._text import clean_text

from .bubblewrap import Launch
from .meter import Meter
from .output import Output
from .processes import Program, command_environment
from .reaper import end_marked
from .workspace import ToolError, Workspace

# A keeper shell leads the command's session and carries the mark for as long as the command's process group
# has members, so that even those that dropped their environment can be found. It reports the exit status on
# its stdout; its stderr is the command's output. Neither script is in its arguments, where a command's own
# search for processes by name would match it.
_KEEPER = """
set -m -- "$JACKLINE_COMMAND"
unset JACKLINE_COMMAND JACKLINE_KEEPER
exec 3>&2 2>/dev/null
bash -c -- "$1" >&3 2>&3 3>&- &
exec 3>&-
wait $!
echo $?
"""
_UNCONFINED_KEEPER = _KEEPER + "while kill -0 -- -$!; do command -p sleep 1; done"
# In a sandbox the keeper is process 1, whose end kills all the others. So it waits for them all, even after SIGTERM.
_CONFINED_KEEPER = "pause=1; trap pause=0.02 TERM" + _KEEPER + "while kill -0 -1; do command -p sleep $pause; done"
_RUN_KEEPER = ["bash", "-pc", 'eval "$JACKLINE_KEEPER"']  # -p: it reads no start-up file
_TAIL_BYTES = 8192
_LINGER = 0.1  # for the last words of a child such as `tee`, once the command has exited
_COSTLY = 0.002  # seconds for one chunk of output
_PIPE_BYTES = 1024 * 1024


class Shell:
    def __init__(self, keeper: trio.Process, mark: str) -> None:
        self.mark = mark
        self.mid_line = False  # whether the output so far lacks a final line end
        self.is_ended = False  # whether all that it started has been ended
        self.tail = b""  # the end of the output
        self.meter = Meter(keeper.pid) if keeper.stdin else None  # only a sandbox has an input, as its lifeline
        self.gone = trio.Event()  # set once its last process has ended, or is being killed
        self._keeper = keeper
        self._status = cast(trio.lowlevel.FdStream, keeper.stdout)
        self._pipe = cast(trio.lowlevel.FdStream, keeper.stderr)
        self._draining = trio.CancelScope(shield=True)

    @classmethod
    async def start(cls, command: str, workspace: Workspace, mark: str, variables: Mapping[str, str]) -> "Shell":
        environment = command_environment(variables) | _scripts(_UNCONFINED_KEEPER, command)
        program = workspace.program(_RUN_KEEPER, mark, environment)
        return await cls._start(program, workspace, mark, stdin=DEVNULL)

    @classmethod
    async def start_confined(
        cls, command: str, workspace: Workspace, mark: str, launch: Launch, variables: Mapping[str, str]
    ) -> "Shell":
        keeper = f"{launch.ulimit()} || exit; {_CONFINED_KEEPER}"
        environment = launch.environment(variables) | _scripts(keeper, command)
        program = Program.marked(launch.command(_RUN_KEEPER), "/", environment, mark)
        return await cls._start(program, workspace, mark, stdin=PIPE, pass_fds=launch.descriptors)

    @classmethod
    async def _start(cls, program: Program, workspace: Workspace, mark: str, **options: Any) -> "Shell":
        try:
            keeper = await program.start(**options, stdout=PIPE, stderr=PIPE)
        except OSError as error:
            if error.errno == errno.E2BIG:
                raise ToolError("the command is too long; put it in a file with write, and run that") from error
            raise ToolError(f"could not start bash in {workspace.root}: {error}") from error
        return cls(keeper, mark)

    async def wait(self, output: Output, timeout: float, earlier: "Sequence[Shell]") -> int | None:
        """Copy the output until the command exits. On timeout (None) or cancellation, end all that it started.

        Cancellation means that the run is ending, so it ends the run's `earlier` commands too, within the same grace.
        """
        status, timing = None, trio.move_on_after(timeout)
        copying = trio.CancelScope(shield=True)  # what processes say as they are ended is kept too
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._copy, output, copying)
            try:
                with timing:
                    report = await self._status.receive_some()
                    # A command can write to the keeper's pipe too, so the report may be anything.
                    status = int(report) if re.fullmatch(rb"\d{1,3}\n", report) else await self._keeper.wait()
            finally:
                if status is None:
                    await end_shells([self] if timing.cancelled_caught else [self, *earlier])
                copying.relative_deadline = _LINGER
        return status

    async def drain(self) -> None:
        """Discard what background processes print, so that they neither block nor break, until `close`."""
        try:
            with self._draining:
                while await self._pipe.receive_some(_PIPE_BYTES):
                    await trio.sleep(0.005)  # a chatty one must not take over the event loop
                await self._keeper.wait()
        finally:
            self.meter = None
            self.gone.set()
            if self._keeper.stdin is not None:
                cast(trio.lowlevel.FdStream, self._keeper.stdin).close()
            self._status.close()
            self._pipe.close()
            self._keeper.poll()  # reaps it

    def close(self) -> None:
        self._keeper.kill()
        self._draining.cancel()

    async def _copy(self, output: Output, copying: trio.CancelScope) -> None:
        with copying:
            async for chunk in self._pipe:
                began = trio.current_time()
                await self._write(output, chunk)
                if (took := trio.current_time() - began) > _COSTLY:  # a flood leaves the event loop half free
                    await trio.sleep(min(took, _LINGER / 2))
        # On a busy machine the time can run out with the command's own output still in the pipe.
        with trio.CancelScope(shield=True), suppress(BlockingIOError):
            if chunk := os.read(self._pipe.fileno(), _PIPE_BYTES):
                await self._write(output, chunk)

    async def _write(self, output: Output, chunk: bytes | bytearray) -> None:
        self.tail = (self.tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self.mid_line = not chunk.endswith(b"\n")
        await output.write(bytes(chunk))


def _scripts(keeper: str, command: str) -> dict[str, str]:
    return {"JACKLINE_KEEPER": keeper, "JACKLINE_COMMAND": clean_text(command)}


async def end_shells(shells: Sequence[Shell]) -> None:
    """End all that these commands started. This cannot be cancelled."""
    if running := [shell for shell in shells if not shell.is_ended]:
        await end_marked({shell.mark for shell in running})
        for shell in running:
            shell.is_ended = True
