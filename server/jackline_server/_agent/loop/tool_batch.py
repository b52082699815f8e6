"""Giving each tool call of an answer exactly one result, in order."""

from collections.abc import Sequence
from pathlib import Path

import trio

from jackline_journal import entries as e
from jackline_journal._words import ASK_HUMAN, NOBODY_TO_ASK

from ..decisions import approvals, stops
from ..run.clock import Ended
from ..run.work import Work
from ..state.agent_state import OpenCall
from ..tools.base import ToolError
from ..tools.reaper import any_marked
from .tool_call import Execution


class ToolBatches:
    def __init__(self, work: Work, workspace: Path, run_nursery: trio.Nursery) -> None:
        self._work = work
        self._toolbox = work.runtime.toolbox
        self._workspace = workspace
        self._run_nursery = run_nursery
        self._asked_about: Execution | None = None  # has passed the gate, and waits for its approval

    @property
    def awaits_approval(self) -> bool:
        return self._asked_about is not None

    async def left_processes(self) -> bool:
        """Whether a process that one of the run's calls started is still there."""
        prefix = f"{self._work.runtime.mark}:{self._work.run.id}-"
        return bool(self._run_nursery.child_tasks) and await any_marked(lambda mark: mark.startswith(prefix))

    async def run(self, calls: Sequence[OpenCall]) -> None:
        """Take the calls to their results, or store the question that a lone call must wait for."""
        batch = [await self._prepare(call) for call in calls]
        if questions := [each for each in batch if isinstance(each, e.Question)]:
            await self._work.journal.record(*(each for each in questions if not each.id))  # one with an id is stored
        else:
            await self._execute([each for each in batch if not isinstance(each, e.Question)])

    async def settle(self, call: OpenCall) -> None:
        """Store the call's result, or the question of its verdict, or run it again."""
        try:
            execution = self._execution(call)
        except ToolError:  # this server has other tools
            execution = None
        if call.answer is None:
            outcome = "unknown" if execution is None else await execution.settle()
            if isinstance(outcome, e.ToolEnd):
                return await self._work.journal.record(outcome)
            if outcome == "unknown":
                self._check()
                return await self._work.journal.record(approvals.verdict(call))
        await self._execute([await self._again(call, execution)])

    def _check(self) -> None:
        self._work.clock.check()
        if stop := stops.keeps_dying(self._work.run):
            raise Ended(stop)

    def _execution(self, call: OpenCall) -> Execution:
        return Execution(self._work, call, self._toolbox.check(call.request), self._workspace, self._run_nursery)

    async def _prepare(self, call: OpenCall) -> Execution | e.ToolEnd | e.Question:
        work, (execution, self._asked_about) = self._work, (self._asked_about, None)
        try:
            if call.request.name == ASK_HUMAN:
                return self._ask_human(call)
            if execution is None or execution.call is not call:
                execution = self._execution(call)
                await execution.pass_gate()
                work.clock.check()
            leave = execution.tool.risk == "read" or approvals.may_run(call, work.state, work.settings)
            if isinstance(leave, approvals.Denied):
                return approvals.result(call, leave.reason)
            if not leave:
                self._asked_about = execution
                return work.run.question or await execution.approval()
        except ToolError as error:
            return approvals.result(call, str(error))
        return execution

    def _ask_human(self, call: OpenCall) -> e.ToolEnd | e.Question:
        if call.answer is not None:
            return approvals.result(call, call.answer.text, is_error=False)
        if not self._work.settings.ask_human:
            return approvals.result(call, NOBODY_TO_ASK)
        return approvals.question(call, "question", self._toolbox.check(call.request).question)

    async def _execute(self, batch: list[Execution | e.ToolEnd]) -> None:
        journal, starting = self._work.journal, [each.call.request for each in batch if isinstance(each, Execution)]
        await journal.record(*(e.ToolStart(call_id=r.id, tool=r.name, arguments=r.arguments) for r in starting))
        recorded = [trio.Event() for _ in batch]

        async def finish(index: int, each: Execution | e.ToolEnd) -> None:
            result = await each.run() if isinstance(each, Execution) else each
            if index:
                await recorded[index - 1].wait()
            await journal.record(result)
            recorded[index].set()

        async with trio.open_nursery() as nursery:
            for index, each in enumerate(batch):
                nursery.start_soon(finish, index, each)

    async def _again(self, call: OpenCall, execution: Execution | None) -> Execution | e.ToolEnd:
        work = self._work
        unknown = execution is not None and execution.may_have_acted and call.answer is None
        text = "The server stopped during this call, and it was not run again." + " Its effect is unknown." * unknown
        if execution is None or work.clock.interruption() or stops.keeps_dying(work.run):
            return approvals.result(call, text, effect_unknown=unknown)
        self._check()
        try:
            if work.settings.approve == "none" and execution.tool.risk != "read":
                raise ToolError(approvals.READ_ONLY)
            await execution.pass_gate()
        except ToolError as error:
            return approvals.result(call, f"{text} {error}", effect_unknown=unknown)
        self._check()
        return execution
