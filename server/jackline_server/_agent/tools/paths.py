"""Which paths the file tools may touch, and what to say when one is wrong."""

import difflib
import itertools
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import trio
from msgspec import Meta

from .base import ToolError
from .output import printable

T = TypeVar("T")

PathArgument = Annotated[
    str, Meta(min_length=1, max_length=4096, description="The file's path, relative to the workspace or absolute.")
]

_KINDS = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a FIFO (named pipe)", stat.S_IFSOCK: "a socket"}
_SEARCHED_FILES = 5000


async def on_thread(name: str, work: Callable[[], T]) -> T:
    """Do file work off the event loop. Once begun, it is waited for, cancelled or not."""
    try:
        return await trio.to_thread.run_sync(work)
    except OSError as error:
        raise ToolError(f"{name}: {error.strerror or type(error).__name__}") from error


def resolve(name: str, workspace: Path, *also: Path) -> Path:
    """The real path of `name`, which must lie in the workspace or in one of `also`."""
    if printable(name) != name:
        raise ToolError("the path holds a NUL or an invalid character")
    path = Path(os.path.realpath(workspace / name))
    if not any(path.is_relative_to(os.path.realpath(root)) for root in (workspace, *also)):
        raise ToolError(f"{name} is outside the workspace, {workspace} (symlinks are followed)")
    return path


def is_present(path: Path, name: str) -> bool:
    """Whether there is a regular file. Other things are refused unopened: opening one can block, or act."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    if not stat.S_ISREG(mode):
        raise ToolError(f"{name} is {_KINDS.get(stat.S_IFMT(mode), 'a device')}, not a regular file")
    return True


def no_such_file(path: Path, name: str, workspace: Path) -> ToolError:
    wanted = os.path.relpath(path, workspace)
    near = _nearest(path, wanted, workspace) if path.is_relative_to(workspace) else []
    return ToolError(printable(f"no such file: {name}" + (f"; nearest: {', '.join(near)}" if near else "")))


def _nearest(path: Path, wanted: str, workspace: Path) -> list[str]:
    # Start beside the missing file, so that a huge workspace cannot use up the search first.
    start = next((folder for folder in path.parents if folder.is_dir()), workspace)
    files: set[str] = set()
    for root in {start, workspace}:
        found: list[str] = []
        for folder, folders, names in itertools.islice(os.walk(root), _SEARCHED_FILES):
            folders[:] = [each for each in folders if each[0] != "." and each not in ("node_modules", "__pycache__")]
            found += (os.path.relpath(f"{folder}/{each}", workspace) for each in names[:_SEARCHED_FILES])
            if len(found) >= _SEARCHED_FILES:
                break
        files.update(found)
    namesakes = sorted(file for file in files if os.path.basename(file).lower() == path.name.lower())
    return list(dict.fromkeys(namesakes[:2] + difflib.get_close_matches(wanted, files)))[:3]
