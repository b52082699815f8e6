"""What to record when a session opens with work in hand. No I/O."""

from collections.abc import Container

from jackline_journal import entries as e

from ..state.agent_state import AgentState, RunState
from .stops import Stop, cut_off_draft, dropping, ending

_NOT_OURS = Stop("interrupted", "This run was under way when its history was copied, and does not go on in the copy.")


def close_inherited(state: AgentState) -> list[e.Entry]:
    """Ends the runs of a fork or a restored backup, since the original may have done their work by now."""
    entries = [] if state.run is None else ending(state, state.run, _NOT_OURS, copied=True)
    for queued in state.queue:
        if queued.kind != "steer":
            entries += dropping(state, queued, _NOT_OURS)
    return entries


def pausing(run: RunState | None) -> list[e.Entry]:
    if run is None or run.paused or run.waits:
        return []
    return [
        e.Notice(run_id=run.id, kind="paused", text="The server is stopping. This run goes on when it starts again.")
    ]


def inventory(run: RunState, known_tools: Container[str]) -> tuple[str, list[e.Entry]]:
    """Says where the run was cut off, in words that hold no payload."""
    started = [call.request.name for call in run.calls if call.started]
    if started_tools := [name if name in known_tools else "a tool" for name in started]:
        place = f"it was cut off in a call of {', '.join(started_tools)}, whose effect must be settled first"
    elif run.kind == "undo":
        place = "it was cut off in an undo, which goes on"
    else:
        place = "it was cut off in a model call or between steps, with no effect left hanging"
    kind, how = ("resumed", "stopped") if run.paused else ("recovered", "died")
    notice = e.Notice(run_id=run.id, kind=kind, text=f"The server {how} during this run: {place}.")
    return place, [*cut_off_draft(run), notice]
