"""A session's checkpoints around the steps that may change its workspace.

The first one is stored before the entry that starts the step and names it, and the second before the step's result.
A checkpoint that fails never fails its step: the journal says that none was taken, and a notice says why.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import trio

from jackline_journal import entries as e

from ..._hosting import HostedSession
from ..checkpoints import words
from ..checkpoints.named import NONE_TAKEN
from ..checkpoints.stores import note_of, note_workspace
from ..checkpoints.workers import CheckpointError
from .work import Work

log = logging.getLogger("jackline")

_AFTER_AN_ABORT = 0.5  # seconds for which an ending run waits for its last checkpoint, which then goes on alone


async def ask(work: Work, job: str, root: Path, **arguments: Any) -> Any:
    """Raises `CheckpointError`."""
    return await work.runtime.checkpoints.do(job, root, work.session.folder, **arguments)


def next_entry(work: Work) -> int:
    return HostedSession.of(work.session).last_entry + 1


async def begin_step(work: Work, root: Path, written: str | None = None) -> str:
    """Returns what the step's `ToolStart` is to name. Raises as `RunClock.check` does if it is interrupted.

    A file tool gives the path that it will have `written`, from the root.
    """
    if work.settings.checkpoints == "off":
        return NONE_TAKEN
    step = f"{work.run.id}-{next_entry(work)}"
    try:
        with work.clock.interruptible(by_drain=True):
            await _note_workspace(work, root)
            await ask(work, "begin", root, step=step, run=work.run.id, entry=next_entry(work), written=written)
            work.checkpoint_problem = None
            return step
    except CheckpointError as error:
        await _tell(work, error)
    work.clock.check()
    return NONE_TAKEN


async def _note_workspace(work: Work, root: Path) -> None:
    if work.checkpointed_workspace != root:
        try:
            await trio.to_thread.run_sync(note_workspace, work.session.folder, root)
        except OSError as error:
            raise CheckpointError("failed", error.strerror or type(error).__name__) from None
        work.checkpointed_workspace = root


async def end_step(work: Work, root: Path, step: str | None) -> None:
    if step:
        await _finish(work, partial(work.runtime.checkpoints.end, root, work.session.folder, step))


async def _finish(work: Work, job: Callable[[], Awaitable[object]]) -> None:
    """The job is done even after an abort, since an aborted run is the one that people most want to undo."""
    ended, failures = trio.Event(), list[CheckpointError]()

    async def end() -> None:
        try:
            await job()
        except CheckpointError as error:
            failures.append(error)
        finally:
            ended.set()

    work.session.spawn(end)
    with work.clock.interruptible(by_drain=False):
        await ended.wait()
    with trio.move_on_after(_AFTER_AN_ABORT):
        await ended.wait()
    if failures:
        await _tell(work, failures[0])


def during_step(work: Work, root: Path, step: str | None) -> AbstractContextManager[None]:
    if not step:
        return nullcontext()
    return work.runtime.checkpoints.pulse.on(note_of(work.session.folder, root))


async def end_cut_off_step(work: Work, root: Path) -> None:
    """End the run's step that a crash cut off, if it has one."""
    if await trio.Path(pulse := note_of(work.session.folder, root)).exists():
        await _finish(work, partial(ask, work, "end_cut_off", root, run=work.run.id, pulse=str(pulse)))


async def effect_of(work: Work, root: Path, step: str | None) -> str | None:
    """Says what changed during a step that a crash cut off, if that is known."""
    try:
        with work.clock.interruptible(by_drain=False):
            return words.effect(await ask(work, "effect", root, step=step)) if step else None
    except CheckpointError as error:
        await _tell(work, error)
    return None


async def _tell(work: Work, error: CheckpointError) -> None:
    """Once, until checkpoints work again or fail in another way."""
    if work.checkpoint_problem != error.code:
        work.checkpoint_problem = error.code
        log.warning("session %r has no checkpoint of its workspace (%s)", work.session.id, error.code)
        text = f"The workspace gets no checkpoints, so changes to it cannot be shown or undone: {error}."
        await work.journal.record(e.Notice(kind="no_checkpoint", text=text))
