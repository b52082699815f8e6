"""Running a program's own tools for sessions on the server.

The invariant: a function starts once for each claim that the server grants, and nothing but the server's word or the
client's end stops it. Claiming, renewing and reporting are all safe to repeat, so each is asked again until it is
answered, through any outage. This client takes no new claim on a call for which it still owes a report.
"""

import logging
import traceback
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread
import msgspec

from jackline_protocol._functions import FunctionTool, ToolContext, ToolError, UnsendableResult, Verification
from jackline_protocol._services import TOOL_CALLS, TOOLS
from jackline_protocol._text import clean_text

from ._arguments import given
from ._attached import Attached
from ._channel import Channel
from ._context import Backoff
from ._errors import JacklineError, ServerError, SessionRemoved, parse_result
from ._handles import Handles
from ._records import _Value

log = logging.getLogger("jackline")
T = TypeVar("T")

MAX_RESULT_BYTES = 8 * 1024 * 1024
_MAX_NOTE = 2000  # characters of an error, or of a verification's source or answer
_VERIFY_TIMEOUT = 30.0
_LINGER = 2.0  # seconds for which a session's link is kept for its next call
_RENEW_AFTER = 0.02  # seconds; most calls are over by then
_PASSING = frozenset({"server_draining", "store_unavailable", "outcome_unknown", "limit_exceeded", "cancelled"})


class _Job(_Value, frozen=True):
    task: Literal["run", "verify"]
    tool: str
    key: str
    arguments: dict[str, Any]


class _Found(_Value, frozen=True):
    session_id: str


def by_name(tools: Sequence[FunctionTool]) -> dict[str, FunctionTool]:
    if isinstance(tools, FunctionTool):
        raise TypeError("tools is a list: put the one tool in brackets")
    named: dict[str, FunctionTool] = {}
    for each in tools:
        if not isinstance(each, FunctionTool):
            raise TypeError(f"{getattr(each, '__name__', each)!r} is not a tool; put @jackline.tool on the function")
        if named.setdefault(each.name, each) is not each:
            raise ValueError(f"two tools have the name {each.name}")
    return named


class ToolServer:
    def __init__(self, handles: Handles, tools: dict[str, FunctionTool], only: str | None = None) -> None:
        """With `only`, it serves that one session."""
        self._handles = handles
        self._calls = handles.calls
        self._context = handles.calls.context
        self._tools = tools
        self._only = only
        self._folder = Path.cwd()  # asked once, because a deployment may remove it while the program runs
        self._on_thread = partial(anyio.to_thread.run_sync, abandon_on_cancel=True, limiter=self._context.tool_threads)

    def check_server(self) -> None:
        self._context.require_tool_service("a client's tools")
        if (access := self._context.access) is not None and (access.role == "viewer" or access.is_guest):
            raise JacklineError("a viewer's or a guest's token cannot serve tools")

    async def serve_in_background(self) -> None:
        log.error("this client no longer serves tools: %s", await self.serve())

    async def serve(self) -> JacklineError:
        """Serves until it is cancelled. If it cannot go on, it lets the calls under way finish, and returns why."""
        wanted = given(tools=list(self._tools), sessionId=self._only)
        async with anyio.create_task_group() as tasks:
            while True:
                async with self._context.tool_places:  # a full client does not ask, so a free one is told of the call
                    pass
                try:
                    found = parse_result(await self._ask(self._calls.control, "next", wanted), _Found)
                except JacklineError as error:
                    failure = error
                    break
                await tasks.start(self._serve_one, found.session_id)
        return failure

    async def _serve_one(self, session_id: str, *, task_status: Any = anyio.TASK_STATUS_IGNORED) -> None:
        attached = self._handles.hold(session_id)
        try:
            await self._claim_and_report(attached, session_id, task_status.started)
            await anyio.sleep(_LINGER)
        except JacklineError as error:  # the session is gone, or no longer this client's to use
            self._context.note(session_id, "tool_abandoned", reason=str(error))
        finally:
            attached.close()

    async def _claim_and_report(self, attached: Attached, session_id: str, on_place: Callable[[], None]) -> None:
        claim_id, owed = self._context.token(64), self._context.owed_reports
        try:
            async with self._context.tool_places:
                on_place()
                busy = [key for session, key in owed.values() if session == session_id]
                claim = {"claimId": claim_id, "tools": list(self._tools), "busy": busy}
                if (granted := await self._ask(attached.channel, "claim", claim)) is None:
                    return
                job = parse_result(granted, _Job)
                if (session_id, job.key) in owed.values():
                    return  # another task here took this call after `busy` was made, so let this claim lapse
                owed[claim_id] = session_id, job.key
                self._context.note(session_id, "tool_call", tool=job.tool, task=job.task, key=job.key)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._keep_claim, attached, claim_id, stop := anyio.CancelScope())
                    report = await self._do(job, session_id, stop)
                    tasks.cancel_scope.cancel()
            while await self._ask(attached.channel, "finish", {"claimId": claim_id, **report}) == "pending":
                await anyio.sleep(_RENEW_AFTER)
        finally:
            owed.pop(claim_id, None)

    async def _keep_claim(self, attached: Attached, claim_id: str, stop: anyio.CancelScope) -> None:
        try:
            while True:
                await anyio.sleep(_RENEW_AFTER)
                if await self._ask(attached.channel, "renew", claim_id) == "stop":
                    return stop.cancel()
        except SessionRemoved:
            stop.cancel()
        except JacklineError:  # such as a token that has ended. Cutting the function short would help nobody.
            return

    async def _ask(self, channel: Channel, member: str, argument: Any) -> Any:
        backoff, service = Backoff(self._context.random), TOOLS if channel.session_id is None else TOOL_CALLS
        while True:
            try:
                return await self._calls.read(channel, service, member, argument, patient=True)
            except ServerError as error:
                if error.code not in _PASSING or channel.has_ended:
                    raise
            await backoff.sleep()

    async def _do(self, job: _Job, session_id: str, stop: anyio.CancelScope) -> dict[str, Any]:
        """Returns the report, whatever the function does."""
        tool = self._tools[job.tool]
        context = ToolContext(session_id=session_id, workspace=self._folder, idempotency_key=job.key)
        try:
            arguments: Any = msgspec.convert(job.arguments, tool.arguments, strict=False)
        except Exception as error:  # the session has another version of the tool, or a `__post_init__` failed
            return {"text": _note(f"bad arguments for {tool.name}: {error}"), "isError": True}
        report: dict[str, Any] = {"stopped": job.task == "run"}
        if job.task == "run":
            with stop:
                report = await self._run(tool, arguments, context)
        if (found := await self._verify(tool, arguments, context)) is not None:
            finding = {"source": _note(found.source), "answer": _note(found.answer), "confirmed": found.confirmed}
            report["verification"] = finding
        return report

    async def _run(self, tool: FunctionTool, arguments: Any, context: ToolContext) -> dict[str, Any]:
        try:
            result = await _in_own_task(partial(tool.run, arguments, context, self._on_thread))
        except ToolError as error:
            if isinstance(error, UnsendableResult):
                log.error("%s", error)
            return {"text": _note(str(error)), "isError": True}
        except Exception as error:
            _log_failure(f"the tool {tool.name}", error)
            text = _note(f"{tool.name} failed with {type(error).__name__}: {error}")
            return {"text": text, "isError": True, "effectUnknown": True}
        text = clean_text(result.text)
        if (size := len(text.encode())) > MAX_RESULT_BYTES:
            problem = (
                f"{tool.name} ran, but its result has {size:,} bytes, and at most {MAX_RESULT_BYTES:,} can be sent"
            )
            log.error("%s", problem)
            return {"text": f"{problem}.", "isError": True}
        return {"text": text, "isError": result.is_error}

    async def _verify(self, tool: FunctionTool, arguments: Any, context: ToolContext) -> Verification | None:
        if not tool.verifies:
            return None
        problem = f"It gave no answer in {_VERIFY_TIMEOUT:g} s."
        try:
            with anyio.move_on_after(_VERIFY_TIMEOUT):
                return await _in_own_task(partial(tool.verify, arguments, context, self._on_thread))
        except Exception as error:
            _log_failure(f"verifying the tool {tool.name}", error)
            problem = f"It failed with {type(error).__name__}."
        return Verification(source=f"the verification of {tool.name}", answer=problem, confirmed=None)


async def _in_own_task(function: Callable[[], Awaitable[T]]) -> T:
    """Keeps asyncio's own cancellations inside the user's function, since anyio would end all serving for one.

    They come from awaiting a cancelled task, or from a failure in an `asyncio.TaskGroup`.
    """
    values: list[T] = []
    errors: list[Exception] = []

    async def call() -> None:
        try:
            values.append(await function())
        except Exception as error:
            errors.append(error)

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call)
        await anyio.lowlevel.checkpoint_if_cancelled()
    except anyio.get_cancelled_exc_class():
        if not (values or errors):  # a function that ended in spite of an abort is still reported
            raise
    if values:
        return values[0]
    raise errors[0] if errors else RuntimeError("something that it awaited was cancelled")


def _note(text: str) -> str:
    return clean_text(text[:_MAX_NOTE])


def _log_failure(what: str, error: Exception) -> None:
    """Without the error's text, which may quote the call's arguments."""
    log.error("%s failed with %s\n%s", what, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
