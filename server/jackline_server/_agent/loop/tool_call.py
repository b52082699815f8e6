"""One tool call, from its start to the entry for its result."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import trio

from jackline_journal import entries as e

from ... import _telemetry
from ..._failures import log_failure
from ..checkpoints import words
from ..decisions import approvals
from ..hooks import ToolUse
from ..run import checkpointing
from ..run.work import Work
from ..state.agent_state import OpenCall
from ..tools import user_schemas
from ..tools.base import MAX_PREVIEW, CallContext, Preview, ToolError, ToolOutcome, ToolResult, Verification
from ..tools.function import ClientTool
from ..tools.output import HeldOutput, Output, printable
from ..tools.output_files import output_file
from ..tools.printed import Printed

_SETTLE_TIMEOUT = 30.0
_SETTLE_TIMEOUT_AFTER_ABORT = 3.0
_MAX_DIFF = 256 * 1024
_MAX_NOTE = 2000
_CHUNK = 64 * 1024
UNKNOWN = "Its effect is unknown."
_WITHHELD = "[withheld by the server's hook]"


class Execution:
    def __init__(self, work: Work, call: OpenCall, arguments: Any, workspace: Path, run_nursery: trio.Nursery) -> None:
        self.call = call
        self.toolbox = work.toolbox
        self.tool = self.toolbox.tools[call.request.name]
        self._work = work
        self._arguments = arguments
        self._use = ToolUse(work.session.id, work.run.id, self.tool.name, msgspec.to_builtins(arguments))
        self._printed = Printed(work.session.folder, call.key)
        self._output = Output(
            output_file(work.session.folder, call.key),
            lambda text: work.live.output(call.request.id, text),
            excerpt_bytes=work.settings.max_tool_output_bytes,
            file_bytes=work.settings.max_tool_file_bytes,
            can_be_read=work.toolbox.has_builtin("read"),
            printed=self._printed,
        )
        self._held = HeldOutput()
        self._context = CallContext(
            session_id=work.session.id,
            workspace=work.workspace(workspace),
            idempotency_key=call.key,
            output=self._output if work.runtime.hooks.after_tool is None else self._held,
            seen_files=work.state.seen_files,
            record_intent=lambda intent: work.journal.record(e.ToolIntent(call_id=call.request.id, intent=intent)),
            run_nursery=run_nursery,
            process_mark=f"{work.runtime.mark}:{call.key}",
            max_output_bytes=work.settings.max_tool_output_bytes,
            environment=work.loans.environment,
        )
        self.reach = approvals.Reach(self.tool.sandbox_level(self._context, arguments), self.tool.changes_only_files)

    @property
    def may_have_acted(self) -> bool:
        """Even though it settles as not done: being safe to repeat does not mean that nothing happened."""
        return self.tool.repeatable and self.tool.risk != "read"

    async def pass_gate(self) -> None:
        """A `ToolError` blocks the call. An interruption cuts the gate short, so check the clock afterwards."""
        hooks = self._work.runtime.hooks
        with self._work.clock.interruptible(by_drain=True):
            if self.tool.wants_schema_checked and self.tool.schema is not None:
                whose, mark = self._context.session_id, self._context.process_mark
                if fault := await user_schemas.misfit(self.tool.schema, self._arguments, whose, mark):
                    raise ToolError(f"bad arguments for {self.tool.name}: {fault}")
            if hooks.gates_tools and (path := await self.tool.path_meant(self._context, self._arguments)):
                self._use.arguments["path"] = path
            await hooks.before_tool(self._use)

    async def pass_gate_again(self) -> None:
        """As `pass_gate`, for a call that was cut off. The session may have become read-only since."""
        if self._work.settings.approve == "none" and self.tool.risk != "read":
            raise ToolError(approvals.READ_ONLY)
        if not approvals.covers(self.call.sandbox, self.reach.sandbox):
            raise ToolError("This server would confine it less closely than the one that started it.")
        await self.pass_gate()

    async def approval(self) -> e.Question:
        """Returns the question to ask. Raises `ToolError` if the call is bound to fail, and as `RunClock.check`."""
        preview = None
        with self._work.clock.interruptible(by_drain=True):
            preview = await self.tool.preview(self._context, self._arguments)
        self._work.clock.check()
        text, basis = preview if isinstance(preview, Preview) else (preview, None)
        asked = approvals.approval(self.call, text and _capped(text, MAX_PREVIEW), basis)
        return approvals.with_reach(asked, self.reach, self._work.settings)

    async def start(self) -> e.ToolStart:
        """Take a checkpoint, and return the entry that starts the call. Raises as `RunClock.check` if interrupted."""
        work, request, checkpoint = self._work, self.call.request, None
        if self.tool.risk != "read" and not isinstance(self.tool, ClientTool):
            written = await self.tool.only_file(self._context, self._arguments)
            checkpoint = await checkpointing.begin_step(work, self._context.workspace.root, written=written)
        if approvals.can_know_effect(self.reach.sandbox, checkpoint):
            must_pass_hook = work.runtime.hooks.after_tool is not None  # before any of it reaches the disk
            await trio.to_thread.run_sync(self._printed.discard if must_pass_hook else self._printed.begin)
        return e.ToolStart(
            call_id=request.id,
            tool=request.name,
            arguments=request.arguments,
            sandbox=self.reach.sandbox,
            checkpoint=checkpoint,
        )

    async def tidy_up(self) -> None:
        """Call it once the result is stored."""
        if approvals.can_know_effect(self.call.sandbox, self.call.checkpoint):
            await trio.to_thread.run_sync(self._printed.discard)

    async def cut_off(self, changed_files: str) -> e.ToolEnd:
        """The result of a confined command without the network, which a dead server had started."""
        printed = await trio.to_thread.run_sync(self._printed.read)
        for start in range(0, len(printed or b""), _CHUNK):
            await self._context.output.write((printed or b"")[start : start + _CHUNK])
        text = words.cut_off(printed, changed_files, self._work.settings.sandbox_write)
        return await self.entry(ToolResult(text, is_error=True), 0)

    async def run(self) -> e.ToolEnd:
        if stop := self._work.clock.interruption():
            await checkpointing.end_step(self._work, self._context.workspace.root, self.call.checkpoint)
            return approvals.result(self.call, f"Not run. The run ended ({stop.reason}).")
        started = trio.current_time()
        result: ToolOutcome | None = None
        with _telemetry.tool_call(self.tool.name, self.call.request.id) as span:
            with self._work.clock.interruptible(by_drain=False), self._during_step():
                result = await self._outcome()
                result = checked(result, await self._verify(_SETTLE_TIMEOUT))
            span.error = "cancelled" if result is None else "tool_error" if result.is_error else None
        if result is None:
            result = ToolOutcome.of(await self._after_interruption())
        seconds = trio.current_time() - started
        await checkpointing.end_step(self._work, self._context.workspace.root, self.call.checkpoint)
        return await self.entry(result, seconds)

    def _during_step(self) -> AbstractContextManager[None]:
        return checkpointing.during_step(self._work, self._context.workspace.root, self.call.checkpoint)

    async def settle(self) -> e.ToolEnd | Literal["not_done", "unknown"]:
        """What became of a call that a dead server had started."""
        outcome = await self._settled(_SETTLE_TIMEOUT)
        return await self.entry(outcome, 0) if isinstance(outcome, ToolResult) else outcome

    async def _outcome(self) -> ToolOutcome:
        # A server that was frozen, and has lost the session meanwhile, is cancelled here, before the tool acts.
        await trio.lowlevel.checkpoint()
        context = replace(self._context, approved=self.call.approved)
        try:
            return ToolOutcome.of(await self.tool.run(context, self._arguments))
        except ToolError as error:
            return ToolOutcome(str(error), is_error=True)
        except Exception as error:
            log_failure(f"the tool {self.tool.name}", error)
            unknown = self.tool.risk != "read"
            text = f"{self.tool.name} failed with {type(error).__name__}: {error}"
            return ToolOutcome(text + f"\n{UNKNOWN}" * unknown, is_error=True, effect_unknown=unknown)

    async def _verify(self, timeout: float) -> Verification | None:
        problem = f"It gave no answer in {timeout:g} s."
        try:
            with trio.move_on_after(timeout):
                return await self.tool.verify(self._context, self._arguments)
        except Exception as error:
            log_failure(f"verifying the tool {self.tool.name}", error)
            problem = f"It failed with {type(error).__name__}."
        return Verification(source=f"the verification of {self.tool.name}", answer=problem, confirmed=None)

    async def _after_interruption(self) -> ToolResult:
        outcome = await self._settled(_SETTLE_TIMEOUT_AFTER_ABORT)
        if isinstance(outcome, ToolResult):
            return outcome
        why = "the run was aborted" if self._work.run.aborting else "the run's time was up"
        unknown = outcome == "unknown" or self.may_have_acted or (self.tool.may_linger and self.tool.risk != "read")
        effect = UNKNOWN if unknown else "It changed nothing."
        return ToolOutcome(f"\n[Stopped because {why}. {effect}]", is_error=True, effect_unknown=unknown)

    async def _settled(self, timeout: float) -> ToolResult | Literal["not_done", "unknown"]:
        if self.tool.risk == "read":
            return "not_done"
        found = await self._verify(timeout)
        if found is not None and found.confirmed:
            return confirmed_later(found)
        if found is not None and found.confirmed is False:
            return "not_done"
        try:
            with trio.move_on_after(timeout):
                return await self.tool.settle(self._context, self._arguments, self.call.intent)
        except Exception as error:
            log_failure(f"settling the tool {self.tool.name}", error)
        return "unknown"

    async def _filtered(self, result: ToolOutcome) -> ToolOutcome:
        """Every result passes here, however its call ended, so nothing gets round the hook."""
        work = self._work
        if (hook := work.runtime.hooks.after_tool) is None:
            return result
        given = ToolResult(self._held.take() + result.text, is_error=result.is_error)
        withheld = "The call ran, but its result is withheld: the server's hook {}."
        told = ToolResult(withheld.format("was cut off"), is_error=True)
        ending = work.clock.interruption() is not None
        try:
            with (
                trio.move_on_after(_SETTLE_TIMEOUT_AFTER_ABORT) if ending else work.clock.interruptible(by_drain=False)
            ):
                told = await hook(self._use, given)
            if not isinstance(told, ToolResult) or not isinstance(told.text, str):
                raise TypeError("after_tool must return a ToolResult")
        except Exception as error:
            log_failure("the after_tool hook", error)
            told = ToolResult(withheld.format(f"failed with {type(error).__name__}"), is_error=True)
        if told.text != given.text:  # what the hook took out may also be in the diff, the check or an image
            found = result.verification and replace(result.verification, answer=_WITHHELD)
            result = replace(result, images=(), diff=None, verification=found)
        return replace(result, text=told.text, is_error=bool(told.is_error))

    async def entry(self, own: ToolResult, seconds: float) -> e.ToolEnd:
        result = await self._filtered(ToolOutcome.of(own))
        await self._output.write(result.text)
        captured = await self._output.finish()
        verification = None
        if found := result.verification:
            source, answer = _capped(found.source, _MAX_NOTE), _capped(found.answer, _MAX_NOTE)
            verification = e.Verification(source=source, answer=answer, confirmed=found.confirmed)
        return e.ToolEnd(
            call_id=self.call.request.id,
            tool=self.tool.name,
            text=captured.text,
            is_error=result.is_error,
            effect_unknown=result.effect_unknown,
            output_size=captured.size,
            output_hash=captured.sha256,
            output_file=None if captured.file is None else printable(str(captured.file)),
            diff=result.diff and _capped(result.diff, _MAX_DIFF),
            files=dict(result.files),
            verification=verification,
            images=list(result.images),
            latency_ms=round(seconds * 1000),
        )


def checked(result: ToolOutcome, found: Verification | None) -> ToolOutcome:
    """The model hears of a verification unless it only bears out what the tool said."""
    if found is None:
        return result
    result = replace(result, verification=found)
    if found.confirmed is None:
        return replace(result, text=f"{result.text}\n[{_finding(found)}]")
    if found.confirmed != result.is_error and not result.effect_unknown:
        return result
    text = result.text.removesuffix(f"\n{UNKNOWN}")
    return replace(result, text=f"{text}\n[{_finding(found)}]", is_error=not found.confirmed, effect_unknown=False)


def confirmed_later(found: Verification) -> ToolOutcome:
    return ToolOutcome(f"The call was cut off, and its response is lost. {_finding(found)}", verification=found)


def _finding(found: Verification) -> str:
    verdict = {True: "shows that it took", False: "shows that it did not take", None: "cannot tell whether it took"}
    source, answer = _capped(found.source, _MAX_NOTE), _capped(found.answer, _MAX_NOTE)
    return f"A check {verdict[found.confirmed]} effect. Source: {source}. Answer: {answer}"


def _capped(text: str, limit: int) -> str:
    return printable(text if len(text) <= limit else f"{text[:limit]}\n[... cut here: {len(text):,} characters in all]")
