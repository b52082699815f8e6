"""Which checkpoints a session's journal names."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from jackline_journal import entries as e

from ..._store.journal import Page

History = Callable[..., Awaitable[Page]]  # as `Session.history`

NONE_TAKEN = ""  # in place of a step's id
_CHANGED_FILES_IN_VERSION_1 = ("write", "edit", "bash")


async def entries(history: History, *, newest_first: bool = False, **query: Any) -> AsyncIterator[e.AgentEntry]:
    more = True
    while more:
        page, more = await history(newest_first=newest_first, **query)
        for entry in e.typed(page):
            yield entry
        if page:
            query["before" if newest_first else "after"] = page[-1]["id"]


def step_of(entry: e.AgentEntry) -> str | None:
    """Returns the id of the step that begins with this entry, or `NONE_TAKEN`. None if no file can change in it."""
    if isinstance(entry, e.RunStart) and entry.undoes is not None:
        return entry.run_id
    if not isinstance(entry, e.ToolStart):
        return None
    return NONE_TAKEN if entry.checkpoint is None and entry.tool in _CHANGED_FILES_IN_VERSION_1 else entry.checkpoint


async def steps_of_run(history: History, run_id: str) -> list[str]:
    """Returns the ids of the steps that must have checkpoints for the run's changes to be known."""
    steps: list[str | None] = []
    async for entry in entries(history, run_id=run_id, types=["run_start", "tool_start", "run_end"]):
        steps.append(step_of(entry))
        if isinstance(entry, e.RunEnd) and entry.stop_reason != "complete":
            steps = [step for step in steps if step != run_id]  # an undo that was refused took no checkpoint
    return [step for step in dict.fromkeys(steps) if step is not None]
