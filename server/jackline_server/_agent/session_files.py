"""What becomes of a session's outputs and checkpoints when it is forked or removed."""

from contextlib import suppress
from pathlib import Path

import trio

from jackline_disk import publish
from jackline_journal import entries as e

from .._hosting import ServiceError
from .checkpoints import named
from .checkpoints.stores import note_workspace, workspaces_of
from .checkpoints.workers import CheckpointError
from .runtime import Runtime
from .settings import in_force, usable_overrides
from .tools.output_files import copy_outputs

_NAMED = 10


class SessionFiles:
    """The arguments `source`, `fork` and `folder` are sessions' folders."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def copy(self, source: Path, fork: Path, at: int) -> None:
        """Give a fork what the entries up to `at` refer to. What cannot be copied does not stop the fork."""
        await trio.to_thread.run_sync(copy_outputs, source, fork, at)
        with suppress(OSError, CheckpointError):
            for root in await trio.to_thread.run_sync(workspaces_of, source):
                await trio.to_thread.run_sync(note_workspace, fork, root)
                await self._runtime.checkpoints.do("share", root, source, fork=fork.name, at=at)

    async def release(self, folder: Path) -> bool:
        """Delete a removed session's checkpoints. Returns whether they are gone."""
        try:
            for root in await trio.to_thread.run_sync(workspaces_of, folder):
                await self._runtime.checkpoints.do("release", root, folder)
        except (OSError, CheckpointError):
            return False
        return True

    async def own_workspace(self, history: named.History, source: Path, fork: Path, at: int | None) -> tuple[Path, str]:
        """Make a workspace for a fork. Returns it, with words on what it holds. Raises `ServiceError`."""
        step, after = (None, False) if at is None else await _nearest_step(history, at)
        if step == named.NONE_TAKEN:
            raise ServiceError("no_checkpoint", f"the workspace has no checkpoint at entry {at}")
        root = await self._workspace_at(history, at)
        draft, own = fork / "workspace", self._runtime.forks_folder / fork.name
        try:
            lacking = await self._runtime.checkpoints.do(
                "copy_out", root, source, folder=str(draft), step=step, after=after
            )
            await trio.Path(own.parent).mkdir(0o700, exist_ok=True)
            await trio.to_thread.run_sync(publish, draft, own)  # until now, it would go with a fork that failed
        except (CheckpointError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise ServiceError("no_checkpoint", f"the workspace's files cannot be copied: {reason}") from None
        when = "when the fork was made" if step is None else f"at entry {at}"
        text = f"It works in {own}, which has the files of {root} as they were {when}, without .git and ignored files."
        return own, text + f" Too large or unreadable, and left out too: {', '.join(lacking[:_NAMED])}." * bool(lacking)

    async def _workspace_at(self, history: named.History, at: int | None) -> Path:
        chosen: dict[str, object] = {}
        async for entry in named.entries(history, types=["config"], before=at and at + 1):
            if isinstance(entry, e.Config):
                chosen |= usable_overrides(entry.settings)
        return self._runtime.workspace(in_force(self._runtime.settings, chosen))


async def _nearest_step(history: named.History, at: int) -> tuple[str | None, bool]:
    """Returns the step whose checkpoint shows the workspace at an entry, and whether it is the one after the step.

    Between two steps, that is the one before the later step if it is of the entry's own run and the earlier is not,
    since the user may have edited files between the runs.
    """
    ended: set[str | None] = set()  # the calls and runs that have their results by then
    earlier = later = own_run = None
    types = ["run_start", "tool_start", "tool_result", "run_end"]
    async for entry in named.entries(history, types=types, before=at + 1, newest_first=True):
        own_run = own_run or entry.run_id
        if named.step_of(entry) is not None:
            earlier = entry
            break
        if isinstance(entry, e.ToolEnd | e.RunEnd):
            ended.add(getattr(entry, "call_id", entry.run_id))
    if earlier is not None and getattr(earlier, "call_id", earlier.run_id) not in ended:
        return named.step_of(earlier), False
    if earlier is None or earlier.run_id != own_run:
        async for entry in named.entries(history, types=["run_start", "tool_start"], after=at):
            if named.step_of(entry) is not None:
                later = entry
                break
    if later is not None and (earlier is None or later.run_id == own_run):
        return named.step_of(later), False
    return None if earlier is None else named.step_of(earlier), True
