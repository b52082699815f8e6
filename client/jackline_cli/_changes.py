"""A run's changes to files, for the commands `diff` and `undo` and for chat."""

from collections.abc import Iterator, Sequence

import jackline
from jackline_protocol._services import AGENT

NO_CHANGES = "No run of this session has changed a file."


async def chosen_run(session: jackline.Session, run_id: str | None) -> jackline.Run | None:
    """Returns the run with that id, or else the latest that changed a file."""
    if run_id is None:
        session._handles.calls.context.require_tool_service("changes and undo")
        run_id = (await session.call(AGENT, "changes", {"diffs": False}, change=False))["runId"]
    return None if run_id is None else session.run(run_id)


def not_in_patch(changes: Sequence[jackline.FileChange]) -> Iterator[str]:
    """Yields a line for each change that a patch cannot show."""
    for change in changes:
        if not change.diff:
            why = "too large or unreadable" if change.diff is None else "git has no patch for this"
            yield f"Not in the patch ({why}): {change.kind} {change.path}"
