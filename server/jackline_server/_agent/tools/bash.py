"""The `bash` tool."""

from typing import Annotated

import trio
from msgspec import Meta, Struct

from .base import CallContext, Tool, ToolError, ToolResult
from .shell import Shell, end_shells

_DEFAULT_TIMEOUT = 120
_MAX_TIMEOUT = 3600
_WITHOUT_LOAN = "\n[It ran without the variables of the user's shell, which the server no longer has.]"
_TIMEOUT_HELP = f"Seconds to allow: {_DEFAULT_TIMEOUT} unless given, {_MAX_TIMEOUT} at most."


class BashArguments(Struct, rename="camel", forbid_unknown_fields=True):
    command: Annotated[str, Meta(min_length=1, description="The command line, or a script of several lines.")]
    timeout: Annotated[float, Meta(gt=0, le=_MAX_TIMEOUT, description=_TIMEOUT_HELP)] = _DEFAULT_TIMEOUT


class Bash(Tool[BashArguments]):
    name = "bash"
    description = (
        "Run a command with bash, and get its stdout and stderr together. Each call starts afresh in the workspace. "
        "A process put in the background lives until you give your final answer; what it prints after the call is "
        "lost, so redirect that to a file. Do not use it for programs that need a terminal or typed input, "
        "nor for what read, list, search, edit or write can do."
    )
    arguments = BashArguments

    def __init__(self) -> None:
        self._runs: dict[trio.Nursery, list[Shell]] = {}

    async def preview(self, context: CallContext, arguments: BashArguments) -> str:
        return checked(arguments.command)

    async def run(self, context: CallContext, arguments: BashArguments) -> ToolResult:
        command, environment = checked(arguments.command), await context.environment()
        shell = await Shell.start(command, context.workspace, context.process_mark, environment.variables)
        result = await self._attend(shell, context, arguments)
        return ToolResult(result.text + _WITHOUT_LOAN * environment.is_lost, is_error=result.is_error)

    async def _attend(self, shell: Shell, context: CallContext, arguments: BashArguments) -> ToolResult:
        try:
            status = await shell.wait(context.output, arguments.timeout, self._runs.get(context.run_nursery, ()))
        finally:
            self._hand_over(shell, context.run_nursery)
        if status is None:
            note = f"Timed out after {arguments.timeout:g} s; the command and its processes were ended."
        else:
            note = f"Exit status {status}" if status >= 0 else f"Ended by signal {-status}"
        return ToolResult("\n" * shell.mid_line + f"[{note}]", is_error=status != 0)

    def _hand_over(self, shell: Shell, run: trio.Nursery) -> None:
        if run not in self._runs:
            run.start_soon(self._end_with, run)
        self._runs.setdefault(run, []).append(shell)
        run.start_soon(shell.drain)

    async def _end_with(self, run: trio.Nursery) -> None:
        """When the run ends, end what its commands left running."""
        try:
            await trio.sleep_forever()
        finally:
            shells = self._runs.pop(run)
            try:
                await end_shells(shells)
            finally:
                for shell in shells:
                    shell.close()


def checked(command: str) -> str:
    if "\0" in command:
        raise ToolError(r"a command cannot hold a NUL character; produce one with printf '\0'")
    return command
