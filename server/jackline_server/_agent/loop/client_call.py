"""Following a tool call that a client runs, one step at a time. Each step starts from the journal, so it can be cut."""

from collections.abc import Callable

import msgspec
import trio

from jackline_journal import entries as e

from ... import _telemetry
from ..._world import now_ms
from ..decisions import client_calls, stops
from ..run.desk import Report
from ..run.work import Work
from ..state.agent_state import OpenCall
from ..tools.base import ToolError, ToolOutcome, Verification
from ..tools.function import ClientTool
from .tool_call import UNKNOWN, Execution, checked, confirmed_later

_QUIET_WAIT = 1.5  # seconds for which a call is on offer before the run shows as waiting
_LAST_WORD = 3.0  # seconds for a client to report a call that it was told to stop


class ClientCall:
    def __init__(self, work: Work, call: OpenCall, execution: Execution | None) -> None:
        """`execution` is None if the session no longer has a client's tool of this name."""
        self._work = work
        self._desk = work.desk
        self._call = call
        self._execution = execution

    async def attend(self) -> None:
        if self._execution is None or not isinstance(tool := self._execution.tool, ClientTool):
            why = "The session no longer has this tool."
            return await self._work.journal.record(client_calls.given_up(self._call, why, only_reads=False))
        if self._call.claim is None and self._desk.report_on(self._call) is None:
            await self._await_claim(tool)
            if self._call.claim is None:
                return None
        with _telemetry.tool_call(tool.name, self._call.request.id) as span:
            result = await self._await_report(self._execution, tool)
            span.error = "cancelled" if result is None else "tool_error" if result.is_error else None
        if result is not None:
            await self._work.journal.record(result)

    async def _await_claim(self, tool: ClientTool) -> None:
        work, call = self._work, self._call
        with work.clock.interruptible(by_drain=True), trio.move_on_after(_QUIET_WAIT):
            while call.claim is None:
                await self._desk.changed.wait()
        entry: e.Entry
        if stop := work.clock.interruption() or stops.keeps_dying(work.run):
            entry = client_calls.given_up(call, f"The run ended ({stop.reason}).", only_reads=tool.risk == "read")
        else:
            work.clock.check()
            assert call.offer is not None
            entry = client_calls.waiting_notice(call, call.offer)
        if call.claim is None:
            await self._record_if(lambda: call.claim is None, entry)

    async def _await_report(self, execution: Execution, tool: ClientTool) -> e.ToolEnd | None:
        """Returns the call's result, or None if the call is still open."""
        work, call = self._work, self._call
        with work.clock.interruptible(by_drain=True), trio.move_on_after(work.settings.client_tool_timeout) as timing:
            await self._until_reported_or_silent()
        if self._desk.report_on(call) is None and (timing.cancelled_caught or work.clock.interruption()):
            self._desk.stopping.add(call.key)
            self._desk.changed.notify()
            with trio.move_on_after(_LAST_WORD):
                await self._until_reported_or_silent()
        report, is_stopping = self._desk.report_on(call), call.key in self._desk.stopping
        found = None if report is None or report.verification is None else _verification(report)
        seconds = max(now_ms() - call.claimed_at, 0) / 1000
        if report is not None and call.claims[report.claim_id] == "run" and not report.stopped:
            return await execution.entry(checked(_outcome(report, tool), found), seconds)
        if found is not None and found.confirmed:
            return await execution.entry(confirmed_later(found), seconds)
        if is_stopping or (report is not None and report.stopped):
            return await execution.entry(self._stopped(tool), seconds)
        work.clock.check()
        await self._go_on_after_loss(execution, tool, report, found)
        return None

    async def _until_reported_or_silent(self) -> None:
        while self._desk.report_on(self._call) is None and trio.current_time() < (deadline := self._silent_at()):
            with trio.move_on_at(deadline):
                await self._desk.changed.wait()

    def _silent_at(self) -> float:
        return self._desk.last_heard(self._call.claim or "") + self._work.settings.client_tool_lease

    def _stopped(self, tool: ClientTool) -> ToolOutcome:
        why = f"the call took over {self._work.settings.client_tool_timeout:g} s (client_tool_timeout)"
        if self._work.clock.interruption():
            why = "the run was aborted" if self._work.run.aborting else "the run's time was up"
        unknown = tool.risk != "read" or tool.claims_late
        effect = UNKNOWN if unknown else "It changed nothing."
        return ToolOutcome(f"[Stopped because {why}. {effect}]", is_error=True, effect_unknown=unknown)

    async def _go_on_after_loss(
        self, execution: Execution, tool: ClientTool, report: Report | None, found: Verification | None
    ) -> None:
        """The client went silent, or `report` is of a verification that did not confirm the call."""
        call, claim = self._call, self._call.claim
        if report is None:
            notices, step = [client_calls.silence_notice(call)], client_calls.after_silence(call, tool)
        else:
            did_nothing = found is not None and found.confirmed is False
            notices, step = [], client_calls.after_check(call, tool, did_nothing=did_nothing)
        if isinstance(step, e.ToolOffer) and step.task == "run":
            try:
                await execution.pass_gate_again()
            except ToolError as error:
                step = client_calls.given_up(call, str(error), only_reads=tool.risk == "read")
            if self._work.clock.interruption() or self._work.clock.draining:  # which may have cut the gate short
                return

        def nothing_came() -> bool:
            is_silent = report is not None or trio.current_time() >= self._silent_at()
            return call.claim == claim and self._desk.report_on(call) is report and is_silent

        await self._record_if(nothing_came, *notices, step)

    async def _record_if(self, still_holds: Callable[[], bool], *entries: e.Entry) -> None:
        """A client's claim or report may be stored at any moment until the journal holds still."""
        own = [msgspec.structs.replace(entry, run_id=self._work.run.id) for entry in entries]
        await self._work.journal.commit(lambda: own if still_holds() else [])


def _verification(report: Report) -> Verification:
    assert report.verification is not None
    return Verification(**msgspec.structs.asdict(report.verification))


def _outcome(report: Report, tool: ClientTool) -> ToolOutcome:
    unknown = report.effect_unknown and tool.risk != "read"
    return ToolOutcome(report.text + f"\n{UNKNOWN}" * unknown, is_error=report.is_error, effect_unknown=unknown)
