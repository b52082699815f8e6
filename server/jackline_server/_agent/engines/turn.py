"""The seam for an agent other than ours. An engine does the work, and reports it as the built-in loop would."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec
import trio

from jackline_journal import entries as e
from jackline_protocol._text import clean_text

from ..._world import new_id
from ..decisions import approvals
from ..decisions.stops import Stop, out_of_calls
from ..hooks import ToolUse
from ..run.answer_stream import AnswerStream
from ..run.clock import Ended, Paused
from ..run.work import Work
from ..state.agent_state import OpenCall
from ..tools.base import ToolError
from ..tools.output import printable

_MAX_TEXT = 1_000_000  # characters in one field; an entry must fit a frame
_MAX_DIFF = 256 * 1024
_MAX_INTEGER = 2**53 - 1  # the largest that the wire takes


class EngineError(Exception):
    """Ends the run with the stop reason `error`. Clients see the message."""


class Turn:
    """One message for an engine to answer. An abort, `max_time` or a stopping server cancels the engine.

    `text` and `images` are the message. `folder` is the session's own, for what the engine must keep. `interrupted`
    is None, unless a server stopped during this turn: then it says, in words for a model, what became of its calls.
    """

    def __init__(self, work: Work, message: e.User, workspace: Path) -> None:
        self.session_id = work.session.id
        self.workspace = workspace
        self.folder = work.session.folder / "engine"
        self.text = message.text
        self.images = message.images
        self.interrupted: str | None = None
        self._work = work
        self._message = message
        self._checkpoint: str | None = None
        self._granted: list[e.ToolCall] = []  # approved for an engine that was gone by then
        self._ids: dict[str, str] = {}  # the journal's id of each open call: engines reuse theirs
        self._started: dict[str, float] = {}
        self._lock = trio.Lock()  # a run has one question at a time, and any result would close it
        self._scope = trio.CancelScope()
        self._stop: Stop | None = None
        self._since = trio.current_time()  # when the engine began the message under way
        self._answer = AnswerStream(work, _MAX_TEXT, lambda why: self._cancel(Stop("error", why)))

    def say(self, text: str) -> None:
        """Stream more of the answer."""
        self._answer.say(clean_text(text))

    def think(self, text: str) -> None:
        self._answer.think(clean_text(text))

    async def note(self, text: str) -> None:
        """Put a notice in the transcript."""
        await self._work.journal.record(e.Notice(kind="engine", text=printable(text[:10_000])))

    async def history(self) -> list[dict[str, str]]:
        """What was said before this message, oldest first, as `role` and `content`."""
        said: list[dict[str, str]] = []
        after, more = 0, True
        while more:
            page, more = await self._work.journal.page(
                after=after, before=self._message.id, types=["user", "assistant"]
            )
            for entry in page:
                after = entry.id
                if isinstance(entry, e.User | e.Assistant) and entry.text:
                    said.append({"role": "user" if isinstance(entry, e.User) else "assistant", "content": entry.text})
        return said

    async def approve(self, call_id: str, tool: str, arguments: dict[str, Any], preview: str | None = None) -> bool:
        """Ask the server's hook, the session's policy and, if need be, a person. If True, the call has started
        and wants `end_call`. If False, its result is already stored."""
        async with self._lock:
            call = await self._call(call_id, tool, arguments)
            refusal = await self._refusal(call, preview and printable(preview[:_MAX_DIFF]))
        if refusal is None:
            await self.start_call(call_id, tool, arguments)
        else:
            await self.end_call(call_id, refusal, is_error=True)
        return refusal is None

    async def start_call(self, call_id: str, tool: str, arguments: dict[str, Any]) -> None:
        """Store that a call which needs no approval starts. Await this before the call acts."""
        async with self._lock:
            call = await self._call(call_id, tool, arguments)
            if not call.started:
                request, self._started[call_id] = call.request, trio.current_time()
                await self._work.journal.record(
                    e.ToolStart(
                        call_id=request.id, tool=request.name, arguments=request.arguments, checkpoint=self._checkpoint
                    )
                )

    async def end_call(self, call_id: str, text: str, *, is_error: bool = False, diff: str | None = None) -> None:
        """Store a call's result. A call that is left without one is stored as having an unknown effect."""
        async with self._lock:
            if (call := self._open(call_id)) is None:
                raise ValueError("no call with that id is open: use approve or start_call first")
            now, half = trio.current_time(), self._work.settings.max_tool_output_bytes // 2
            result = e.ToolEnd(
                call_id=self._ids.pop(call_id),
                tool=call.request.name,
                text=printable(text if len(text) <= 2 * half else f"{text[:half]}\n[…]\n{text[-half:]}"),
                is_error=is_error,
                output_size=len(clean_text(text).encode()),
                diff=diff and printable(diff[:_MAX_DIFF]),
                latency_ms=round((now - self._started.pop(call_id, now)) * 1000),
            )
            await self._work.journal.record(result)
            self._since = trio.current_time()

    def _open(self, call_id: str) -> OpenCall | None:
        return next((call for call in self._work.run.calls if call.request.id == self._ids.get(call_id)), None)

    async def _call(self, call_id: str, tool: str, arguments: dict[str, Any]) -> OpenCall:
        if (call := self._open(call_id)) is not None:
            return call
        if stop := out_of_calls(self._work.run, self._work.settings):
            await self._leave(stop)
        if len(encoded := msgspec.json.encode(_storable(arguments))) > _MAX_TEXT:
            await self._leave(Stop("error", f"A tool call's arguments passed {_MAX_TEXT:,} bytes."))
        self._ids[call_id] = f"call_{new_id(6)}"
        request = e.ToolCall(id=self._ids[call_id], name=printable(tool[:100]), arguments=msgspec.json.decode(encoded))
        await self._end_message(e.Assistant(finish="tool_calls", tool_calls=[request]))
        return self._work.run.calls[-1]

    async def _refusal(self, call: OpenCall, preview: str | None) -> str | None:
        work, request = self._work, call.request
        try:
            await work.runtime.hooks.before_tool(ToolUse(self.session_id, work.run.id, request.name, request.arguments))
        except ToolError as error:
            return str(error)
        if same := [each for each in self._granted if (each.name, each.arguments) == (request.name, request.arguments)]:
            self._granted.remove(same[0])
        while not (leave := approvals.may_run(call, work.state, work.settings) or bool(same)):
            await work.journal.record(approvals.approval(call, preview))
            try:
                await work.wait_for_answer()
            except (Ended, Paused):  # the engine is being cancelled for the same reason
                await trio.sleep_forever()
        return leave.reason if isinstance(leave, approvals.Denied) else None

    async def _leave(self, stop: Stop) -> None:
        """End the turn by cancelling the engine, since its framework may catch an exception."""
        self._cancel(stop)
        await trio.sleep_forever()

    def _cancel(self, stop: Stop) -> None:
        self._stop = stop
        self._scope.cancel()

    async def _end_message(self, entry: e.Assistant | e.FailedAttempt) -> None:
        answer, now = self._answer, trio.current_time()
        entry.draft_id, entry.provider, entry.text = answer.draft_id, "engine", answer.text
        entry.model = self._work.runtime.engine_name or ""
        entry.latency_ms, self._since = round((now - self._since) * 1000), now
        if isinstance(entry, e.Assistant) and (thinking := answer.thinking):
            entry.thinking = [e.Thinking(text=thinking)]
        answer.begin()
        await self._work.journal.record(entry)


def _storable(value: Any) -> Any:
    """A number that the journal cannot hold is kept as text, so that a person still sees it exactly."""
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if isinstance(value, int | float) and abs(value) > _MAX_INTEGER:
        return str(value)
    return clean_text(value) if isinstance(value, str) else value


Engine = Callable[[Turn], Awaitable[e.StopReason | None]]
