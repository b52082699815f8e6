"""A session's folder, through which the built-in tools reach files and processes.

A tool turns a name from the model into a path only with `resolve`, which keeps it inside the workspace. It opens and
replaces files only here, inside `on_thread`, and gets its programs from `program`. So a rule for all tools, such as
confining commands or sharing threads among sessions, has one place. The scanner behind `list` and `search` walks
folders itself, in a process that starts here.
"""

import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar

from jackline_protocol._functions import ToolError as ToolError

from .output import printable
from .paths import as_a_shell_reads, lookalikes, looks_new, nearest_files, path_readings, real
from .pools import FILE_THREADS, Pool, Share
from .processes import Program, command_environment

T = TypeVar("T")

_KINDS = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a FIFO (named pipe)", stat.S_IFSOCK: "a socket"}


@dataclass(frozen=True, slots=True)
class Workspace:
    """The methods that touch files block. Their `name` is the path as the model wrote it, which errors quote."""

    root: Path  # absolute, with symlinks resolved
    output_folder: Path  # where the session's long outputs are kept; tools may read it, but not change it

    def program(self, command: Sequence[str], mark: str, environment: dict[str, str] | None = None) -> Program:
        """Returns how to run `command` here. Its environment is the server's, less the secrets, unless one is given."""
        return Program.marked(command, self.root, command_environment() if environment is None else environment, mark)

    def share_of(self, pool: Pool) -> Share:
        return Share(pool, self.output_folder)  # which, unlike the root, is one session's alone

    async def on_thread(self, name: str, work: Callable[[], T], *, changes: bool = False) -> T:
        """Do file work off the event loop. Once begun, work that `changes` files is waited for, cancelled or not.

        Other work is left behind when cancelled, so it must soon end by itself: see `cancelling`.
        """
        try:
            return await self.share_of(FILE_THREADS).on_thread(work, abandon_on_cancel=not changes)
        except OSError as error:
            raise ToolError(f"{name}: {error.strerror or type(error).__name__}") from error

    def resolve(self, name: str, *, or_output: bool = False, may_create: bool = False) -> Path:
        """Returns the real path of `name`. Raises `ToolError` unless it is under the root, or an allowed output.

        When nothing has that name, and exactly one other reading of it exists in those folders, that one is returned:
        tell the model with `reading_note`. With `may_create`, a name that looks meant for a new file is left as it is.
        """
        if printable(name) != name:
            raise ToolError("the path holds a NUL or an invalid character")
        self._check_root()
        roots = [real(self.root), real(self.output_folder)] if or_output else [real(self.root)]
        meant = name
        if not os.path.lexists(self.root / name) and (expanded := as_a_shell_reads(name)) is not None:
            if not os.path.isabs(expanded) or not any(map(real(Path(expanded)).is_relative_to, roots)):
                raise ToolError(f"{name} is outside the workspace, {self.root}; give a path relative to the workspace")
            meant = expanded
        path = real(self.root / meant)
        if or_output and (inherited := self._inherited(path)):
            return inherited
        if not os.path.lexists(self.root / meant) and not os.path.lexists(path):
            readings = (each for each in path_readings(meant, self.root) if printable(each) == each)
            found = {match for each in readings for match in lookalikes(real(self.root / each), roots)}
            if len(found) == 1 and not (may_create and looks_new(path, min(found), self.root)):
                return found.pop()
        if not any(map(path.is_relative_to, roots)):
            raise ToolError(f"{name} is outside the workspace, {self.root} (symlinks are followed)")
        return path

    def _check_root(self) -> None:
        if not self.root.is_dir():
            raise ToolError(printable(f"the workspace, {self.root}, no longer exists: it was deleted or moved"))

    def _inherited(self, path: Path) -> Path | None:
        """A fork's history names long outputs by their paths in its source. Returns the fork's own copy of one."""
        if path.parent.name != self.output_folder.name or (path.is_relative_to(self.root) and os.path.lexists(path)):
            return None
        own = real(self.output_folder) / path.name
        return own if os.path.isfile(own) and not own.is_symlink() else None

    def reading_note(self, name: str, path: Path) -> str:
        """Returns a line to end a result with if `resolve` gave `path` for another reading of `name`, or else ""."""
        shown = printable(str(path.relative_to(self.root) if path.is_relative_to(self.root) else path))
        written = real(self.root / name)
        if path in (written, self._inherited(written)):
            return ""
        return f"\n[The path as written names nothing, so {shown} was used.]"

    async def other_reading(self, name: str, *, may_create: bool = False) -> str | None:
        """Returns the path, from the root, that `resolve` takes `name` for. None if it takes `name` as written."""

        def find() -> str | None:
            with suppress(ToolError):
                if (path := self.resolve(name, may_create=may_create)) != real(self.root / name):
                    return printable(str(path.relative_to(self.root)))
            return None

        return await self.on_thread(name, find)

    def no_such_file(self, name: str, path: Path) -> ToolError:
        """Returns the error for a missing file, which suggests files with similar names."""
        near = nearest_files(path, self.root) if path.is_relative_to(self.root) else []
        return ToolError(printable(f"no such file: {name}" + (f"; nearest: {', '.join(near)}" if near else "")))

    def open(self, name: str, path: Path) -> BinaryIO | None:
        """Open a regular file to read; None if it is missing. Others are refused unopened: opening can block or act."""
        try:
            mode = path.stat().st_mode
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(mode):
            raise ToolError(f"{name} is {_KINDS.get(stat.S_IFMT(mode), 'a device')}, not a regular file")
        return path.open("rb")

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def replace(self, path: Path, data: bytes, draft: Path) -> None:
        """Write `data` to `draft`, which is beside `path`, and move it there. An error means `path` is as it was.

        A reader, or a crash, meets all of the old file or all of the new.
        """
        old = path.stat() if path.exists() else None
        self._check_root()
        new_folders = [each for each in path.parents if self.root in each.parents and not each.exists()]
        try:
            for folder in reversed(new_folders):
                folder.mkdir(exist_ok=True)
            draft.unlink(missing_ok=True)
            # The draft of a private file must never be open to others.
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
                file.write(data)
                file.flush()
                if old:
                    for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                        with suppress(OSError):  # only root may give a file away
                            os.fchown(file.fileno(), *owner)
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                os.fsync(file.fileno())
            os.replace(draft, path)
        except OSError:
            with suppress(OSError):
                draft.unlink()
            for folder in new_folders:
                with suppress(OSError):
                    folder.rmdir()
            raise
        for entry in (path, *new_folders):
            with suppress(OSError):  # the change is made, and not every file system can sync a folder
                descriptor = os.open(entry.parent, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
