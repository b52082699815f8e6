"""What the built-in agent does next: a pure function of its state.

The state is a fold of the journal, and every step ends in more entries. So a run that a new server takes up is given
the step that the old one would have taken, and recovery needs no path of its own.
"""

import itertools
from collections.abc import Container, Sequence

from msgspec import Struct

from jackline_journal import entries as e

from ..models.base import ModelError, UserMessage
from ..settings import AgentSettings
from ..state.agent_state import AgentState, OpenCall, RunState, WaitingInput
from ..state.context import Context, images_of
from . import approvals, stops, trimming
from .compacting import Compact, plan_compaction
from .stops import Stop

_READS_AT_ONCE = 8
_IMAGES_DROPPED = "The model refused an image, so those sent so far are left out of later requests."
_FIRST_TOO_LONG = "The first request is never shortened: start a new session, or use a model with a larger window."
_STILL_TOO_LONG = "Compaction cannot make it fit: send a shorter prompt, or use a model with a larger window."


class Circumstances(Struct, frozen=True, kw_only=True):
    """All that a decision depends on and the journal does not hold."""

    settings: AgentSettings
    window: int | None = None  # the model's, in tokens
    reading_tools: Container[str] = ()  # the names of the tools that change nothing
    client_tools: Container[str] = ()
    out_of_time: bool = False
    draining: bool = False  # the server is stopping
    approval_is_stale: bool = False  # an earlier server asked for it, and this one may refuse the call outright
    failure: ModelError | None = None  # of the model call that the last step gave up on


class Pause(Struct, frozen=True):
    """Leave the run for the next server."""


class WaitForAnswer(Struct, frozen=True):
    """A question is open, or no client has come for a call."""


class AddEntries(Struct, frozen=True):
    entries: Sequence[e.Entry]
    then: Stop | None = None


class Admit(Struct, frozen=True):
    """Let the model read a steering message."""

    steering: WaitingInput


class CallModel(Struct, frozen=True):
    pass


class RunTools(Struct, frozen=True):
    """One call, or several that only read."""

    calls: Sequence[OpenCall]


class SettleCall(Struct, frozen=True):
    """Find out what became of a call that an earlier server started, and run it again if it did nothing."""

    call: OpenCall


class AttendClient(Struct, frozen=True):
    """Follow a call that was offered to clients, until there is something to store."""

    call: OpenCall


_ForCalls = RunTools | SettleCall | AttendClient
NextStep = Stop | Pause | WaitForAnswer | AddEntries | Admit | Compact | CallModel | _ForCalls


def next_step(state: AgentState, context: Context, now: Circumstances) -> NextStep:
    """`state` must have a run under way."""
    run = state.run
    assert run is not None
    if now.failure is not None:
        return _after_failure(state, run, context, now.failure, now.window)
    if run.calls:
        return _for_open_calls(run, now)
    steering = state.steering(run.id)
    verdict = stops.after_answer(run, bool(steering))
    if isinstance(verdict, Stop) and not run.aborting:
        return verdict
    if interruption := _interruption(run, now):
        return interruption
    if refused := trimming.without_refused(context, state.context_tokens):
        return AddEntries(refused)
    if run.kind == "compact":
        return _for_compaction_by_hand(run, context, now.window)
    if stop := stops.out_of_turns(run, now.settings):
        return stop
    if isinstance(verdict, e.Notice):
        return AddEntries([verdict])
    if steering:
        return Admit(steering[0])
    return _making_room(state, run, context, now) or CallModel()


def _interruption(run: RunState, now: Circumstances) -> Stop | Pause | None:
    stop = stops.interruption(run, now.settings, out_of_time=now.out_of_time)
    return stop or (Pause() if now.draining else stops.keeps_dying(run))


def _for_open_calls(run: RunState, now: Circumstances) -> NextStep:
    call, question = run.calls[0], run.question
    if call.started and call.answer is not None and (result := approvals.result_of_verdict(call, call.answer)):
        return AddEntries([result])
    if call.offer is not None and call.answer is None and question is None:
        is_stuck = run.awaits_client and call.request.name in now.client_tools and not _interruption(run, now)
        return WaitForAnswer() if is_stuck else AttendClient(call)
    if call.started and call.answer is None and question is None:
        return SettleCall(call)  # ahead of an abort, which would report its effect as unknown without looking
    if interruption := _interruption(run, now):
        return interruption
    if call.started:
        return SettleCall(call) if question is None else WaitForAnswer()
    if stop := stops.out_of_calls(run, now.settings):
        return stop
    may_be_moot = now.approval_is_stale or now.settings.approve == "none"
    if question is not None and not (question.kind == "approval" and may_be_moot):
        return WaitForAnswer()
    room = min(_READS_AT_ONCE, (now.settings.max_tool_calls or 2**31) - run.calls_made)

    def goes_along(other: OpenCall) -> bool:
        runs_there_too = (other.request.name in now.client_tools) == (call.request.name in now.client_tools)
        return other.request.name in now.reading_tools and runs_there_too and not other.started

    return RunTools(list(itertools.takewhile(goes_along, run.calls[:room])) or [call])


def _for_compaction_by_hand(run: RunState, context: Context, window: int | None) -> NextStep:
    if run.compacted_at is not None:
        return Stop("complete")
    nothing = e.Notice(kind="nothing_to_compact", text="The context has nothing to compact yet.")
    return plan_compaction(context, window, "manual", spare_unseen=False) or AddEntries([nothing], Stop("complete"))


def _making_room(state: AgentState, run: RunState, context: Context, now: Circumstances) -> AddEntries | Compact | None:
    held, window = state.context_tokens, now.window
    if entries := trimming.without_old_images(context, held):
        return AddEntries(entries)
    if window is None:
        return None
    threshold = now.settings.compact_at * window
    if held >= threshold and "compaction_failed" not in run.noticed and run.compacted_at != run.turns:
        would_be_due_again = context.estimate(context.summary or "", []) >= threshold
        if would_be_due_again and "context_full" not in run.noticed:
            text = f"Compaction cannot free enough of the window of {window:,} tokens. {trimming.what_fills(context)}"
            return AddEntries([e.Notice(kind="context_full", text=text)])
        can_wait = would_be_due_again and held < trimming.FULL * window
        if not can_wait and (compaction := plan_compaction(context, window, "threshold")):
            return compaction
    return AddEntries(entries) if (entries := trimming.results_cut_to_fit(context, held, window)) else None


def _after_failure(
    state: AgentState, run: RunState, context: Context, failure: ModelError, window: int | None
) -> NextStep:
    """Leave out what the model's server refused, so that the turn can be tried again. Or else end the run."""
    held = state.context_tokens
    if failure.culprit == "image" and any(map(images_of, context.everything)):
        # An answer about an image that the model never saw would mislead the person who sent it.
        asked = any(isinstance(item.message, UserMessage) and item.message.images for item in context.unseen)
        notice = e.Notice(kind="images_dropped", text=_IMAGES_DROPPED)
        return AddEntries([notice], stops.for_failure(failure) if asked else None)
    if failure.culprit == "reasoning" and (entries := trimming.without_reasoning(context, held)):
        return AddEntries(entries)
    if failure.culprit == "size" and (entries := trimming.with_fewer_images(context, held)):
        return AddEntries(entries)
    if failure.kind != "overflow":
        return stops.for_failure(failure)
    if not run.overflowed and (compaction := plan_compaction(context, window, "overflow")):
        return compaction
    if entries := trimming.results_halved(context, held):
        return AddEntries(entries)
    # Once in a run, a summary of unseen results is better than no answer. More would go round in circles.
    if run.compacted_at is None and (compaction := plan_compaction(context, window, "overflow", spare_unseen=False)):
        return compaction
    first = context.first_request.tokens if context.first_request else 0
    advice = _FIRST_TOO_LONG if 2 * first > context.estimate("", context.items) else _STILL_TOO_LONG
    error = f"The conversation is too long for the model. {advice} {trimming.what_fills(context)}"
    return Stop("error", error, failure.raw)
