"""Asking a model until it answers, or until it is clear that it will not."""

from collections.abc import Callable

import msgspec
import trio

from jackline_journal import entries as e

from ..._failures import log_failure
from ..._world import jittered, now_ms
from ..decisions.stops import Stop, cannot_afford
from ..decisions.trimming import prompt_was_cut
from ..models.base import ModelError, ProviderRequest, opaque_text
from ..models.vendors import owner_of
from ..run.clock import Ended
from ..run.work import Work
from ..state.context import Context
from ..tools.base import ToolError
from ..tools.toolbox import Toolbox
from .allowance import within_allowance
from .model_call import ModelAttempt

_LONGEST_BACKOFF = 30.0
_LONGEST_RETRY_AFTER = 900.0
_STALL_RETRIES = 2  # each has cost a whole stall_timeout already
_MAX_ID = 64


def retry_delay(failure: ModelError, retries_made: int, max_retries: int) -> float | None:
    """Seconds to wait, or None where trying again cannot help."""
    limit = {"transient": max_retries, "timeout": min(max_retries, _STALL_RETRIES)}.get(failure.kind, 0)
    if retries_made >= limit or (failure.retry_after or 0) > _LONGEST_RETRY_AFTER:
        return None
    backoff = jittered(min(_LONGEST_BACKOFF, 2.0 ** min(retries_made, 10)))
    return backoff if failure.retry_after is None else failure.retry_after + backoff / 4


async def take_turn(work: Work) -> None:
    """Store the model's next answer. Raises `ModelError` once its failures are stored."""
    context = await work.journal.context()
    attempt = await ask(
        work, lambda: context.request(work.state.answers, work.run.failed_attempts), work.state.context_tokens
    )
    reply = attempt.reply
    # A cut-off or refused answer may hold half a call.
    calls = _with_distinct_ids(reply.tool_calls, context, work) if reply.finish in ("stop", "tool_calls") else []
    finish = "tool_calls" if calls else "stop" if reply.finish == "tool_calls" else reply.finish or "stop"
    answer = e.Assistant(**attempt.facts(), finish=finish, thinking=reply.thinking, tool_calls=calls)
    answer.blocks, answer.refusal = reply.blocks, reply.refusal
    warning = _warning_of_cut_prompt(answer, context) if "prompt_cut" not in work.run.noticed else None
    await _record(work, answer)
    if warning is not None:
        await work.journal.record(warning)


def _warning_of_cut_prompt(answer: e.Assistant, context: Context) -> e.Notice | None:
    """The large vendors refuse a prompt that is too long. A local server may silently drop a part instead."""
    route, usage = answer.route, answer.usage
    if route is None or usage is None or owner_of(route.host) or not prompt_was_cut(context, usage.input):
        return None
    text = (
        f"The model's server counted only {usage.input:,} tokens of a much longer prompt, so it has probably cut the "
        "prompt to fit its window. Give that server a larger window (for Ollama, write the model as ollama:NAME), or "
        "state the real one with --context-window."
    )
    return e.Notice(kind="prompt_cut", text=text)


async def ask(work: Work, make_request: Callable[[], ProviderRequest], request_tokens: int) -> ModelAttempt:
    retries = 0
    while True:
        work.clock.check()
        if stop := cannot_afford(work.run, work.settings, request_tokens):
            raise Ended(stop)
        request = make_request()
        await _pass_gate(work, request)
        attempt = ModelAttempt(work, work.runtime.provider(work.settings), request)
        async with within_allowance(work, attempt, request_tokens):
            await attempt.make()
        if attempt.interrupted:
            await _record_interrupted(work, attempt, request)
            continue  # the clock's check then raises, with the reason
        if (failure := attempt.failure) is None:
            return attempt
        await _record(work, attempt.as_failed(failure.kind, failure.message, failure.raw))
        if (delay := retry_delay(failure, retries, work.settings.max_retries)) is None:
            raise failure
        retries += 1
        work.live.retrying(retries, failure.kind, failure.message, now_ms() + round(delay * 1000))
        with work.clock.interruptible(by_drain=True):
            await trio.sleep(delay)


async def _pass_gate(work: Work, request: ProviderRequest) -> None:
    try:
        with work.clock.interruptible(by_drain=True) as scope:
            await work.runtime.hooks.before_model(work.session.id, request)
    except ToolError as error:
        raise Ended(Stop("blocked", f"The before_model hook blocked the request: {error}")) from None
    except Exception as error:
        log_failure("the before_model hook", error)
        raise Ended(Stop("blocked", f"The before_model hook failed with {type(error).__name__}.")) from None
    if scope.cancelled_caught:
        work.clock.check()


async def _record_interrupted(work: Work, attempt: ModelAttempt, request: ProviderRequest) -> None:
    """What a person stopped stays in the conversation. What a stopping server cut off is asked for again."""
    stop = work.clock.interruption()
    if stop is not None and request.purpose == "turn" and attempt.text:
        await _record(work, e.Assistant(**attempt.facts(), finish="aborted"))
    else:
        why = "the server stopped" if stop is None else "the run ended"
        await _record(work, attempt.as_failed("interrupted", f"The answer was cut off because {why}."))


async def _record(work: Work, entry: e.ModelCall) -> None:
    await work.journal.record(entry)
    try:
        with work.clock.interruptible(by_drain=False):
            await work.runtime.hooks.after_model(work.session.id, msgspec.to_builtins(entry) | {"runId": work.run.id})
    except Exception as error:
        log_failure("the after_model hook", error)


def _as_meant(call: e.ToolCall, toolbox: Toolbox) -> e.ToolCall:
    """Under the tool's own names, so that approvals, hooks and the trace all see what runs."""
    meant = msgspec.structs.replace(call, name=toolbox.meant(call.name))
    meant.arguments = toolbox.arguments_meant(meant)
    if meant != call:
        meant.written = opaque_text({"name": call.name, "arguments": call.arguments})
    return meant


def _with_distinct_ids(calls: list[e.ToolCall], context: Context, work: Work) -> list[e.ToolCall]:
    used = set(context.trim.cut_results)  # a cut outlives its call, and would fall on a new result with that id
    fixed = []
    for number, call in enumerate(calls):
        call_id = call.id
        while not 0 < len(call_id) <= _MAX_ID or call_id in used or call_id in context.call_ids:
            call_id = f"call_{work.state.answers}_{number}"
            number += len(calls)
        used.add(call_id)
        fixed.append(_as_meant(msgspec.structs.replace(call, id=call_id, name=call.name[:200]), work.toolbox))
    return fixed
