"""Whether a run goes on, and the entries that end one. No I/O."""

from msgspec import Struct

from jackline_journal import entries as e
from jackline_journal._words import FINAL_ANSWER, NO_VALID_OUTPUT
from jackline_protocol._text import clean_text

from ..models.base import ModelError
from ..settings import AgentSettings
from ..state.agent_state import AgentState, RunState, WaitingInput
from ..state.cycles import is_looping

_MAX_RESUMES = 3
_OUTPUT_TRIES = 4
_NO_OUTPUT_WARNING = f"A program reads your answer, and takes it only through the tool {FINAL_ANSWER}. Call that now."
_REASONS: dict[str, e.StopReason] = {"timeout": "timeout", "blocked": "blocked"}
_LOOP_WARNING = (
    "You have made the same tool calls three times over and got the same results. Do something different, ask the "
    "user, or give your final answer. If you repeat them again, this run is stopped."
)
_EMPTY_WARNING = "Your last answer was empty. Call a tool, or say what you did and what is left."
_WRITTEN_CALL_WARNING = (
    "Your last answer holds a tool call as plain text, so nothing was run. Make the call through the tool interface. "
    "If you meant to show that text, put it in a code block."
)
_REFUSED = "The model or its provider refused to answer, so what it was last sent is left out of later requests."
_WRITTEN_CALLS = (
    "Twice in a row the model wrote a tool call as text, which is never run. Its server does not parse this model's "
    "tool calls: check the chat template and the tool-call parser, or use another model."
)


class Stop(Struct, frozen=True):
    reason: e.StopReason
    error: str | None = None
    raw_error: str | None = None


ABORTED = Stop("aborted")
UNEXPECTED = Stop("error", "The server met an unexpected error; its log says where.")


def interruption(run: RunState, settings: AgentSettings, *, out_of_time: bool) -> Stop | None:
    """Why the run must end at once, whatever it is doing."""
    if run.aborting:
        return ABORTED
    if out_of_time:
        return Stop("budget", f"The run used up its time: max_time is {settings.max_time or 0:g} seconds.")
    return None


def keeps_dying(run: RunState) -> Stop | None:
    """The run itself may be what kills the server."""
    if run.resumes > _MAX_RESUMES:
        return Stop("interrupted", f"The server died {_MAX_RESUMES + 1} times during this run, so it does not go on.")
    return None


def for_failure(failure: ModelError) -> Stop:
    wait = f" It asks for a wait of {failure.retry_after:g} seconds." if failure.retry_after else ""
    return Stop(_REASONS.get(failure.kind, "error"), failure.message + wait, failure.raw)


def out_of_calls(run: RunState, settings: AgentSettings) -> Stop | None:
    gives_output = run.output_schema is not None and run.calls[0].request.name == FINAL_ANSWER
    if settings.max_tool_calls is not None and run.calls_made >= settings.max_tool_calls and not gives_output:
        return Stop("budget", f"The run used up its tool calls: max_tool_calls is {settings.max_tool_calls}.")
    return None


def after_answer(run: RunState, steered: bool) -> Stop | e.Notice | None:
    """What the last answer means, once its tool calls have their results."""
    if run.finish == "length":
        return Stop("length", "The answer was cut off at the model's output limit.")
    if run.finish == "refused":
        why = f" It said: {run.refusal}" if run.refusal else f" Its stop reason was {run.raw_stop_reason}."
        return Stop("blocked", f"{_REFUSED}{why}")
    if run.finish == "aborted":  # without an abort, only the clock cuts an answer short
        return Stop("budget", "The run used up its time: see max_time.")
    if steered:
        return None
    if run.output_schema is not None and (verdict := _for_typed_result(run)):
        return verdict
    if run.finish is not None and run.empty_in_a_row > 1:
        return Stop("error", "The model gave two empty answers in a row.")
    if run.finish is not None and run.empty_in_a_row:
        return e.Notice(kind="empty", text=_EMPTY_WARNING, to_model=True)
    if run.finish is not None and run.written_calls_in_a_row > 1:
        return Stop("error", _WRITTEN_CALLS)
    if run.finish is not None and run.written_calls_in_a_row:
        return e.Notice(kind="written_call", text=_WRITTEN_CALL_WARNING, to_model=True)
    if run.finish is not None:
        return Stop("complete")
    if run.warned_at is None and is_looping(run.outcomes):
        return e.Notice(kind="loop", text=_LOOP_WARNING, to_model=True)
    if run.warned_at is not None and run.warned_at < run.turns:
        return Stop("loop", "The model kept making the same tool calls with the same results, after a warning.")
    return None


def _for_typed_result(run: RunState) -> Stop | e.Notice | None:
    if run.has_output:
        return Stop("complete")
    missed, fault = run.missed_outputs, run.output_fault
    if run.finish is not None:
        missed, fault = missed + 1, f"It did not call {FINAL_ANSWER}."
    if missed >= _OUTPUT_TRIES:
        return Stop("error", f"{NO_VALID_OUTPUT} in {_OUTPUT_TRIES} tries. {fault}")
    return None if run.finish is None else e.Notice(kind="no_output", text=_NO_OUTPUT_WARNING, to_model=True)


def out_of_turns(run: RunState, settings: AgentSettings) -> Stop | None:
    if run.turns >= settings.max_turns:
        return Stop("max_turns", f"The run used up its turns: max_turns is {settings.max_turns}.")
    if run.errors_in_a_row >= settings.max_tool_errors:
        return Stop("budget", f"Too many tool calls in a row failed: max_tool_errors is {settings.max_tool_errors}.")
    return None


def cannot_afford(run: RunState, settings: AgentSettings, request_tokens: int) -> Stop | None:
    """Asked before every model request, retries and summaries included."""
    if settings.max_total_tokens is not None and run.tokens + request_tokens > settings.max_total_tokens:
        return Stop(
            "budget",
            f"The run has used {run.tokens} tokens and its next request needs about {request_tokens}: "
            f"max_total_tokens is {settings.max_total_tokens}.",
        )
    if settings.max_cost is not None and run.usage.cost is None:
        return Stop("budget", "max_cost is set, but what this model costs is unknown. Use max_total_tokens with it.")
    if settings.max_cost is not None and (run.usage.cost or 0) >= settings.max_cost:
        return Stop("budget", f"The run has cost ${run.usage.cost:.4f}: max_cost is {settings.max_cost:g}.")
    return None


def cut_off_draft(run: RunState) -> list[e.Entry]:
    if run.draft_id is None:
        return []
    error, text = "The answer was cut off before its end.", "".join(run.draft)
    return [e.FailedAttempt(run_id=run.id, draft_id=run.draft_id, kind="interrupted", error=error, text=text)]


def ending(state: AgentState, run: RunState, stop: Stop, *, copied: bool = False) -> list[e.Entry]:
    """Leaves no call without a result, so that any provider accepts the history."""
    entries = cut_off_draft(run)
    for call in run.calls:
        text = "Cut off: whether it took effect is unknown" if call.started else "Not run"
        if copied:
            text = "This history is a copy, and the original may have run this call since: its effect is unknown"
        entries.append(
            e.ToolEnd(
                run_id=run.id,
                call_id=call.request.id,
                tool=call.request.name,
                text=f"{text}. The run ended ({stop.reason}).",
                is_error=True,
                effect_unknown=call.started or copied,
            )
        )
    end = e.RunEnd(
        run_id=run.id,
        stop_reason=stop.reason,
        error=stop.error and clean_text(stop.error),
        raw_error=stop.raw_error and clean_text(stop.raw_error),
        raw_stop_reason=run.raw_stop_reason,
        provider=run.provider,
        model=run.model,
        usage=run.usage,
        answer=run.answer,
        output=run.output if stop.reason == "complete" else None,
    )
    return [*entries, *_unheard(state, run.id), end]


def giving_up(state: AgentState) -> list[e.Entry]:
    """Ends the run under way, or else the next one, with an entry so plain that storing it cannot fail."""
    run_id = state.queue[0].run_id if state.run is None else state.run.id
    return [e.RunEnd(run_id=run_id, stop_reason=UNEXPECTED.reason, error=UNEXPECTED.error)]


def dropping(state: AgentState, queued: WaitingInput, stop: Stop) -> list[e.Entry]:
    """Ends a run that never started."""
    end = e.RunEnd(run_id=queued.run_id, stop_reason=stop.reason, error=stop.error, usage=e.Usage(cost=0.0))
    return [*_unheard(state, queued.run_id), end]


def _unheard(state: AgentState, run_id: str) -> list[e.Entry]:
    return [e.Dropped(run_id=run_id, input_id=each.input_id, reason="run_ended") for each in state.steering(run_id)]
