"""Finding the store of a workspace's checkpoints, and the stores in which a session has some."""

import hashlib
import itertools
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import trio

from jackline_disk import publish

from ..settings import AgentSettings, private_paths
from ..tools.paths import real
from .pulse import Pulse
from .workers import CheckpointError, Workers

_SECONDS = {"undo": 3600, "copy_out": 600}  # that a job may take
_SECONDS_FOR_OTHERS = 120
_ENDED_TOGETHER = 64  # the most waiting steps that one job is asked to end
_PAUSE = 50  # a workspace that was too large or slow is left alone for so many times as long as the attempt took
_WORKSPACES_IN_BOUND = 8  # a workspace's share of the bound must hold it twice: before and after a step


class _EndedStep(NamedTuple):
    session: str
    id: str
    since: float  # by the monotonic clock


class Checkpoints:
    """One for a server. `private` names its own files, and `over_network` says that other machines share `folder`."""

    def __init__(
        self, settings: AgentSettings, folder: Path, private: Sequence[str | Path], *, over_network: bool
    ) -> None:
        self._settings = settings
        self._folder = real(folder)
        self._private = private_paths(settings, private)
        self._over_network = over_network
        self._paused: dict[Path, tuple[float, str, str]] = {}  # until when, with the error's code and reason
        self._ending: dict[Path, dict[trio.CancelScope, _EndedStep]] = {}  # who waits for a step's last checkpoint

    def start(self, nursery: trio.Nursery, mark: str) -> None:
        """Call it before any job. What it starts lives as long as `nursery`."""
        self._workers = Workers(nursery, f"{mark}:checkpoints")
        self.pulse = Pulse(nursery)

    async def do(self, name: str, root: Path, session_folder: Path, **arguments: Any) -> Any:
        """Have a method of the program's `Jobs` called. Raises `CheckpointError`."""
        settings, began = self._settings, trio.current_time()
        if root in self._private and name != "release":  # which reads nothing there, and a removal waits for it
            raise CheckpointError("failed", "it is the folder of the server's own files")
        if name == "begin" and (known := self._paused.get(root)) is not None and began < known[0]:
            raise CheckpointError(*known[1:])
        private = {*self._private, *map(real, self._private)}  # a renewal may have pointed a key's symlink elsewhere
        limits = {
            "files": settings.checkpoint_max_files,
            "bytes": min(settings.checkpoint_max_bytes, settings.checkpoint_max_stored_bytes // _WORKSPACES_IN_BOUND),
            "stored_bytes": settings.checkpoint_max_stored_bytes,
            "hidden": sorted(str(path.relative_to(root)) for path in private if root in path.parents),
            "lists_ignored": settings.sandbox == "on",
        }
        job = {
            "name": name,
            "arguments": arguments,
            "root": str(root),
            "session": session_folder.name,
            "store": str(self._folder / f"{_name_of(root)}.db"),
            "overNetwork": self._over_network,
            "limits": limits,
            "seconds": _SECONDS.get(name, _SECONDS_FOR_OTHERS),
        }
        try:
            return await self._workers.do(job)
        except CheckpointError as error:
            if error.code == "too_large" or (error.code == "too_slow" and name in ("begin", "end_together")):
                now = trio.current_time()
                self._paused = {path: known for path, known in self._paused.items() if known[0] > now}
                self._paused[root] = now + _PAUSE * error.seconds, error.code, str(error)
            raise

    async def end(self, root: Path, session_folder: Path, step: str) -> None:
        """Take the checkpoint after a step. Raises `CheckpointError`.

        The job also ends waiting steps that can share it, so that a crowd of them does not hold up the next step.
        """
        waiting, wait, since = self._ending.setdefault(root, {}), trio.CancelScope(), time.monotonic()
        waiting[wait] = _EndedStep(session_folder.name, step, since)
        others: list[trio.CancelScope] = []

        def take_others() -> list[_EndedStep]:
            others.extend(each for each in itertools.islice(waiting, _ENDED_TOGETHER) if each is not wait)
            return [waiting[each] for each in others]

        try:
            with wait:
                done = await self.do("end_together", root, session_folder, step=step, since=since, others=take_others)
                for other in itertools.compress(others, done):
                    other.cancel()
        finally:
            del waiting[wait]
            if not waiting:
                del self._ending[root]


def _name_of(root: Path) -> str:
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:24]


def note_of(session_folder: Path, root: Path) -> Path:
    """Returns the file in which a session's folder names a workspace."""
    return session_folder / "checkpoints" / _name_of(root)


def note_workspace(session_folder: Path, root: Path) -> None:
    """Do this before the session has a checkpoint of the workspace, so that its removal finds them all. Blocks."""
    if not (note := note_of(session_folder, root)).exists():
        session_folder.mkdir(0o700, parents=True, exist_ok=True)
        note.parent.mkdir(0o700, exist_ok=True)
        (draft := note.parent.with_suffix(".new")).write_bytes(os.fsencode(root))
        publish(draft, note)


def workspaces_of(session_folder: Path) -> list[Path]:
    """Returns those of which the session may have checkpoints. Blocks."""
    with suppress(FileNotFoundError):
        return [Path(os.fsdecode(note.read_bytes())) for note in (session_folder / "checkpoints").iterdir()]
    return []
