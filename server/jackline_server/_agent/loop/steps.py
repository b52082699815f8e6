"""The built-in agent's loop: ask for the next step, and carry it out."""

from pathlib import Path
from typing import NoReturn, assert_never

import msgspec
import trio

from jackline_journal import entries as e

from ..._hosting import HostedSession
from ..decisions import next_step as step
from ..decisions.compacting import Compact
from ..decisions.stops import Stop
from ..models.base import ModelError
from ..run.clock import Ended, Paused
from ..run.work import Work
from . import preamble
from .compaction import compact
from .model_retries import take_turn
from .tool_batch import ToolBatches


async def loop(work: Work, workspace: Path, run_nursery: trio.Nursery) -> NoReturn:
    """Until a step raises `Ended`, `Paused` or `ModelError`."""
    # Leaving memory must not change what the model is told: a vendor may refuse new settings in the middle of a turn.
    keeps_preamble = work.run.waits and HostedSession.of(work.session).was_unloaded
    with work.clock.interruptible(by_drain=True):
        await work.runtime.tools_known()
    fresh = await trio.to_thread.run_sync(preamble.build, work.settings, work.workspace(workspace), work.toolbox)
    context = await work.journal.context()
    if not keeps_preamble and msgspec.structs.replace(context.preamble, id=0, time=0, run_id=None) != fresh:
        await work.journal.record(fresh)
    tools, failure = ToolBatches(work, workspace, run_nursery), None
    while True:
        window = await work.runtime.window(work.settings)
        now = step.Circumstances(
            settings=work.settings,
            window=window,
            reading_tools=work.toolbox.reading,
            client_tools=work.toolbox.of_clients,
            out_of_time=work.clock.out_of_time,
            draining=work.clock.draining,
            approval_is_stale=not tools.awaits_approval,
            failure=failure,
        )
        failure = await _carry_out(step.next_step(work.state, context, now), work, tools)


async def _carry_out(decided: step.NextStep, work: Work, tools: ToolBatches) -> ModelError | None:
    """Returns the failure of a model call that was given up on."""
    match decided:
        case Stop():
            raise Ended(decided)
        case step.Pause():
            raise Paused
        case step.WaitForAnswer():
            # Leaving memory would end what the run's commands have left running.
            may_doze = not await tools.left_processes()
            if work.run.waits:
                await work.wait_for_change(may_doze=may_doze)
        case step.AddEntries(entries, then):
            await work.journal.record(*entries)
            if then is not None:
                raise Ended(then)
        case step.Admit(steering):
            await work.journal.admit(steering)
        case step.RunTools(calls):
            await tools.run(calls)
        case step.SettleCall(call):
            await tools.settle(call)
        case step.AttendClient(call):
            await tools.attend(call)
        case step.CallModel():
            try:
                await take_turn(work)
            except ModelError as failure:
                return failure
        case Compact():
            try:
                await compact(work, decided)
            except ModelError as failure:
                if decided.trigger != "threshold":  # then the run cannot go on without it
                    raise
                text = f"Compaction failed, and the context is unchanged. {failure.message}"
                await work.journal.record(e.Notice(kind="compaction_failed", text=text))
        case _:
            assert_never(decided)
    return None
