"""Giving each tool call of an answer exactly one result, in order."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import trio

from jackline_journal import entries as e
from jackline_journal._words import ASK_HUMAN, FINAL_ANSWER, NOBODY_TO_ASK

from ..decisions import approvals, stops
from ..decisions.client_calls import offer
from ..run import checkpointing
from ..run.clock import Ended
from ..run.work import Work
from ..state.agent_state import OpenCall
from ..tools import final_answer, user_schemas
from ..tools.base import ToolError
from ..tools.function import ClientTool
from ..tools.reaper import any_marked
from .client_call import ClientCall
from .tool_call import Execution


class ToolBatches:
    def __init__(self, work: Work, workspace: Path, run_nursery: trio.Nursery) -> None:
        self._work = work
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
        batch = []
        for call in calls:
            batch.append(await self._prepare(call))
            if call.request.name in self._work.toolbox.of_clients and not isinstance(batch[-1], Execution):
                batch = batch[:-1] or batch  # results are stored in order, and those ahead of this one come later
                break
        if questions := [each for each in batch if isinstance(each, e.Question)]:
            await self._work.journal.record(*(each for each in questions if not each.id))  # one with an id is stored
        else:
            await self._execute([each for each in batch if not isinstance(each, e.Question)])

    async def settle(self, call: OpenCall) -> None:
        """Store the call's result, or the question of its verdict, or run it again."""
        execution = self._execution_if_any(call)
        if call.answer is None:
            if call.checkpoint:
                await checkpointing.end_cut_off_step(self._work, self._workspace)
            is_the_same = execution is not None and not isinstance(execution.tool, ClientTool)
            outcome = await execution.settle() if execution is not None and is_the_same else "unknown"
            if isinstance(outcome, e.ToolEnd):
                return await self._work.journal.record(outcome)
            if outcome == "unknown":
                effect = await checkpointing.effect_of(self._work, self._workspace, call.checkpoint)
                if effect and execution is not None and approvals.can_know_effect(call.sandbox, call.checkpoint):
                    await self._work.journal.record(await execution.cut_off(effect))
                    return await execution.tidy_up()
                self._check()
                return await self._work.journal.record(approvals.verdict(call, effect))
        await self._execute([await self._again(call, execution)])

    async def attend(self, call: OpenCall) -> None:
        await ClientCall(self._work, call, self._execution_if_any(call)).attend()

    def _execution_if_any(self, call: OpenCall) -> Execution | None:
        """None if the session or this server has other tools than when the call began."""
        try:
            return self._execution(call) if call.request.name in self._work.toolbox.tools else None
        except ToolError:
            return None

    def _check(self) -> None:
        self._work.clock.check()
        if stop := stops.keeps_dying(self._work.run):
            raise Ended(stop)

    def _execution(self, call: OpenCall) -> Execution:
        arguments = self._work.toolbox.check(call.request)
        return Execution(self._work, call, arguments, self._workspace, self._run_nursery)

    async def _prepare(self, call: OpenCall) -> Execution | e.ToolEnd | e.Question:
        work, (execution, self._asked_about) = self._work, (self._asked_about, None)
        try:
            if call.request.name == ASK_HUMAN and (work.toolbox.has(ASK_HUMAN) or call.answer is not None):
                return self._ask_human(call)
            if call.request.name == FINAL_ANSWER and work.run.output_schema is not None:
                return await self._take_output(call, work.run.output_schema)
            if execution is None or execution.call is not call or execution.toolbox is not work.toolbox:
                execution = self._execution(call)
                await execution.pass_gate()
                work.clock.check()
            leave = execution.tool.risk == "read" or approvals.may_run(call, work.state, work.settings, execution.reach)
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
        return approvals.question(call, "question", self._work.toolbox.check(call.request).question)

    async def _take_output(self, call: OpenCall, schema: dict[str, Any]) -> e.ToolEnd:
        work, arguments = self._work, call.request.arguments
        fault = "it is not one JSON object" if call.request.malformed is not None else None
        with work.clock.interruptible(by_drain=True):
            wanted, mark = final_answer.spec(schema).parameters, f"{work.runtime.mark}:{call.key}"
            fault = fault or await user_schemas.misfit(wanted, arguments, work.session.id, mark)
        work.clock.check()
        if fault:
            return approvals.result(call, f"The output is not valid: {fault}. Call {FINAL_ANSWER} again.")
        return approvals.result(call, "Accepted.", is_error=False)

    async def _execute(self, batch: list[Execution | e.ToolEnd]) -> None:
        journal, starting = self._work.journal, [each for each in batch if isinstance(each, Execution)]
        starts = [await each.start() for each in starting]
        offers = [offer(each.call, each.tool, "run") for each in starting if isinstance(each.tool, ClientTool)]
        await journal.record(*starts, *offers)
        if offers:
            return
        recorded = [trio.Event() for _ in batch]

        async def finish(index: int, each: Execution | e.ToolEnd) -> None:
            result = await each.run() if isinstance(each, Execution) else each
            if index:
                await recorded[index - 1].wait()
            await journal.record(result)
            recorded[index].set()
            if isinstance(each, Execution):
                await each.tidy_up()

        async with trio.open_nursery() as nursery:
            for index, each in enumerate(batch):
                nursery.start_soon(finish, index, each)

    async def _again(self, call: OpenCall, execution: Execution | None) -> Execution | e.ToolEnd:
        work = self._work
        unknown = execution is not None and execution.may_have_acted and call.answer is None
        text = f"{approvals.what_happened(call)} during this call, and it was not run again."
        text += " Its effect is unknown." * unknown
        if execution is None or work.clock.interruption() or stops.keeps_dying(work.run):
            return approvals.result(call, text, effect_unknown=unknown)
        self._check()
        try:
            await execution.pass_gate_again()
        except ToolError as error:
            return approvals.result(call, f"{text} {error}", effect_unknown=unknown)
        self._check()
        return execution
