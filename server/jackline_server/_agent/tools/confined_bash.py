"""The `bash` tool of a server whose sandbox is on. Each command has a sandbox of its own."""

from contextlib import closing
from typing import Annotated

import trio
from msgspec import Meta

from jackline_journal.entries import SandboxLevel

from . import blocked, meter
from .base import CallContext, ToolError, ToolResult
from .bash import Bash, BashArguments, checked
from .bubblewrap import Launch
from .confinement import Confinement
from .git_files import disarm
from .output import printable
from .pools import FILE_THREADS
from .shell import Shell

_NETWORK_HELP = "Whether the command needs the network. The user is asked first."


class ConfinedArguments(BashArguments):
    network: Annotated[bool, Meta(description=_NETWORK_HELP)] = False


class ConfinedBash(Bash):
    description = Bash.description + (
        " It runs in a sandbox, where it can write in the workspace and in /tmp, and read the system's programs. "
        "It cannot see or reach the processes of another call, so start a server and use it in one command."
    )
    arguments = ConfinedArguments

    def __init__(self) -> None:
        super().__init__()
        self._metered: dict[trio.Nursery, list[Shell]] = {}  # each run's sandboxes that still have processes

    def sandbox_level(self, context: CallContext, arguments: BashArguments) -> SandboxLevel:
        confinement, wanted = _confinement(context), isinstance(arguments, ConfinedArguments) and arguments.network
        if wanted and not (confinement.network or confinement.may_ask_for_network):
            raise ToolError("this session's commands cannot have the network; do without it, or tell the user")
        return confinement.level(wants_network=wanted)

    async def run(self, context: CallContext, arguments: BashArguments) -> ToolResult:
        command, confinement = checked(arguments.command), _confinement(context)
        network = self.sandbox_level(context, arguments) == "network"
        threads, variables = context.workspace.share_of(FILE_THREADS), (await context.environment()).variables
        try:
            launch = await threads.on_thread(lambda: Launch(confinement, network=network))
        except OSError as error:
            raise ToolError(printable(f"the sandbox could not be set up, so nothing was run: {error}")) from None
        with closing(launch):
            shell = await Shell.start_confined(command, context.workspace, context.process_mark, launch, variables)
        gauge = shell.meter
        self._meter(shell, context)
        try:
            result = await self._attend(shell, context, arguments)
            renamed = await threads.on_thread(lambda: disarm(launch.git_folders)) if launch.git_folders else []
        finally:
            context.run_nursery.start_soon(_disarm_after, shell, launch, context)
        printed = shell.tail.decode(errors="replace")
        notes = blocked.reasons(printed, confinement, launch.rules, had_network=network, failed=result.is_error)
        if gauge is not None and gauge.excess:
            notes = [f"The command was ended, because this run's commands together passed {gauge.excess}."]
        for file in renamed:
            notes.append(f"{file} would give git other hooks and settings, so it was renamed.")
        text = result.text + "".join(printable(f"\n[Sandbox: {note}]") for note in notes)
        return ToolResult(text, is_error=result.is_error)

    def _meter(self, shell: Shell, context: CallContext) -> None:
        if context.run_nursery not in self._metered:
            context.run_nursery.start_soon(self._keep_to_limits, context)
        self._metered.setdefault(context.run_nursery, []).append(shell)

    async def _keep_to_limits(self, context: CallContext) -> None:
        """Until the run has no sandbox left."""
        shells, limits = self._metered[context.run_nursery], _confinement(context)
        try:
            while shells:
                await trio.sleep(meter.PERIOD)
                if gauges := [shell.meter for shell in shells if shell.meter]:
                    await trio.to_thread.run_sync(meter.enforce, gauges, limits)
                shells[:] = [shell for shell in shells if shell.meter]
        finally:
            del self._metered[context.run_nursery]


async def _disarm_after(shell: Shell, launch: Launch, context: CallContext) -> None:
    """For what the command's background processes have done since its result."""
    with trio.CancelScope(shield=True):
        if launch.git_folders:
            await shell.gone.wait()
            await context.workspace.share_of(FILE_THREADS).on_thread(lambda: disarm(launch.git_folders))


def _confinement(context: CallContext) -> Confinement:
    if (confinement := context.workspace.confinement) is None:
        raise ToolError("this session has no sandbox, so nothing was run")
    return confinement
