"""A run's changes to files, for the commands `diff` and `undo` and for chat."""

from collections.abc import Iterator, Sequence

import jackline
from jackline_journal._transcript import TranscriptState
from jackline_protocol._services import AGENT

_NO_CHANGES = "No run of this session has changed a file."
_UNFINISHED = "A run is under way. What its current step changes can be shown or undone only after that step has ended."


async def state_of(session: jackline.Session) -> TranscriptState:
    async with await session.transcript() as transcript:
        state: TranscriptState = transcript.value
    return state


async def chosen_run(session: jackline.Session, run_id: str | None) -> jackline.Run | None:
    """Returns the run with that id, or else the latest that changed a file."""
    if run_id is None:
        session._handles.calls.context.require_tool_service("changes and undo")
        run_id = (await session.call(AGENT, "changes", {"diffs": False}, change=False))["runId"]
    return None if run_id is None else session.run(run_id)


def why_no_run(state: TranscriptState) -> str:
    """What to say when `chosen_run` finds none."""
    return _NO_CHANGES if state["run"] is None else _UNFINISHED


def unfinished_step(state: TranscriptState, run_id: str | None) -> Iterator[str]:
    """Yields a warning if the changes that were asked for may lack those of a step under way."""
    if state["run"] is not None and run_id in (None, state["run"]["runId"]):
        yield _UNFINISHED


def not_in_patch(changes: Sequence[jackline.FileChange]) -> Iterator[str]:
    """Yields a line for each change that a patch cannot show."""
    for change in changes:
        if not change.diff:
            why = "too large or unreadable" if change.diff is None else "git has no patch for this"
            yield f"Not in the patch ({why}): {change.kind} {change.path}"
