"""Showing what a run changed, and taking it back.

An undo is a run of its own. So it is started by one keyed commit, is taken up again after a crash, has checkpoints
around it, and can be undone in turn.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import trio

from jackline_journal import entries as e

from .._hosting import ServiceError
from .checkpoints import named, words
from .checkpoints.stores import workspaces_of
from .checkpoints.workers import CheckpointError
from .decisions.stops import Stop
from .run.checkpointing import ask, next_entry
from .run.work import Work

_TRIES = 3
_NOTHING: dict[str, Any] = {"changes": [], "more": False}


class Changes:
    """What clients may ask. The methods raise `ServiceError`."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._turn = trio.Lock()  # one query at a time, so that a client cannot queue many ahead of checkpoints

    async def page(self, run_id: str, start: int, *, diffs: bool) -> dict[str, Any]:
        return (await self._find(run_id, start, diffs=diffs))[1]

    async def last_run(self) -> str | None:
        """Returns the id of the latest run that changed a file."""
        async for entry in named.entries(self._work.session.history, types=["run_start"], newest_first=True):
            if entry.run_id and (await self.page(entry.run_id, 0, diffs=False))["changes"]:
                return entry.run_id
        return None

    async def check_undo(self, run_id: str, root: Path) -> None:
        ran_in, page = await self._find(run_id, 0, diffs=False)
        if not page["changes"]:
            raise ServiceError("nothing_to_undo", "that run changed no file")
        if ran_in != root:
            raise ServiceError("no_checkpoint", "that run changed another workspace than the one this session has now")
        with _as_service_error():
            if not await ask(self._work, "check_undo", root, run=run_id, steps=await _steps(self._work, run_id)):
                raise ServiceError("nothing_to_undo", "the files that the run changed are as they were before it")

    async def _find(self, run_id: str, start: int, *, diffs: bool) -> tuple[Path | None, dict[str, Any]]:
        """Returns a page of the run's changes, with the workspace in which it made them."""
        work = self._work
        async with self._turn:
            steps = await _steps(work, run_id)
            if not steps and work.runtime.engine_name is None:  # another agent need not report its calls
                return None, _NOTHING
            missing = CheckpointError("missing", "its checkpoints are not stored here")
            with _as_service_error():
                for root in await trio.to_thread.run_sync(workspaces_of, work.session.folder):
                    try:
                        page = await ask(work, "changes", root, run=run_id, steps=steps, start=start, diffs=diffs)
                    except CheckpointError as error:
                        missing = error
                    else:
                        if steps or page["changes"]:
                            return root, page
                if steps:
                    raise missing
            return None, _NOTHING


async def _steps(work: Work, run_id: str) -> list[str]:
    """Returns the ids of the run's steps, without one that is under way."""
    steps = await named.steps_of_run(work.session.history, run_id)
    if named.NONE_TAKEN in steps:
        why = "Checkpoints were off, or a notice in the session says what went wrong"
        raise ServiceError("no_checkpoint", f"what run {run_id} changed is not known. {why}.")
    if (run := work.state.run) is not None and run.id == run_id:
        under_way = {run_id, *(call.checkpoint for call in run.calls)}
        return [] if work.runtime.engine_name else [step for step in steps if step not in under_way]
    return steps


@contextmanager
def _as_service_error() -> Iterator[None]:
    try:
        yield
    except CheckpointError as error:
        if error.code == "conflict":
            raise ServiceError("undo_conflict", f"nothing was undone, because of these files. {error}") from None
        raise ServiceError("no_checkpoint", f"what that run changed is not known: {error}") from None


async def carry_out(work: Work, root: Path) -> Stop:
    """Do the work of an undo's run. An abort does not stop it, since half an undo is worse than either state."""
    run = work.run
    assert run.undoes is not None
    steps = await _steps(work, run.undoes)
    for tries in range(1, _TRIES + 1):
        await trio.lowlevel.checkpoint()
        try:
            with trio.CancelScope(shield=True):  # a removal must wait, but a server that stops ends the process
                done = await ask(work, "undo", root, run=run.undoes, steps=steps, step=run.id, entry=next_entry(work))
            break
        except CheckpointError as error:
            if error.code == "conflict":
                return Stop("error", f"Nothing was undone, because of these files. {error}")
            if tries == _TRIES:
                return Stop("error", f"The undo failed, and may have restored only some of the files: {error}.")
    if done["count"] and "undone" not in run.noticed:
        await work.journal.record(e.Notice(kind="undone", text=words.undone(run.undoes, done), to_model=True))
    if done["failure"]:
        outcome = "some files could not be put back" if done["count"] else "the files were put back as it found them"
        return Stop("error", f"The undo was given up, and {outcome}. {done['failure']}")
    return Stop("complete")
