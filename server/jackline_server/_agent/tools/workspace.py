"""A session's folder, through which the built-in tools reach files and processes.

A tool turns a name from the model into a path only with `resolve`, which keeps it inside the workspace. It opens and
replaces files only here, inside `on_thread`, by descriptors that follow no symlink. So a path that was checked cannot
be made to lead elsewhere. The scanner behind `list` and `search` walks folders likewise, in a process of its own.
"""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from msgspec import Struct

from jackline_disk import sync, sync_folder
from jackline_protocol._functions import ToolError as ToolError

from .confinement import Confinement, Reach
from .descriptors import NotRegular, open_regular, opened_folder
from .output import printable
from .paths import as_a_shell_reads, lookalikes, looks_new, nearest_files, path_readings, real
from .pools import FILE_THREADS, Pool, Share
from .processes import Program, command_environment

T = TypeVar("T")


class Workspace(Struct, frozen=True):
    """The methods that touch files block. Their `name` is the path as the model wrote it, which errors quote."""

    root: Path  # absolute, with symlinks resolved
    output_folder: Path  # where the session's long outputs are kept; tools may read it, but not change it
    confinement: Confinement | None = None  # None while the sandbox is off
    stands_alone: bool = False  # it is a member's, so what lies around it is another's

    def program(self, command: Sequence[str], mark: str, environment: dict[str, str] | None = None) -> Program:
        """Returns how to run `command` here, unconfined. The default environment is the server's, less secrets."""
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
        path = self._find(name, or_output, may_create)
        if not (or_output and path.is_relative_to(real(self.output_folder))) and not self.can_see(path):
            raise ToolError(f"{name} is hidden by the sandbox")
        return path

    def can_see(self, path: Path) -> bool:
        """Whether the sandbox, if it is on, shows this real path among the session's folders."""
        if self.stands_alone and not path.is_relative_to(self.root):
            return False
        return self.confinement is None or self.confinement.reading_rules().access(path) is not Reach.NONE

    def hidden(self) -> list[str]:
        """Returns the paths inside the workspace that the sandbox hides."""
        rules = self.confinement.reading_rules() if self.confinement else {}
        return [str(path) for path, access in rules.items() if access is Reach.NONE and self.root in path.parents]

    def check_changeable(self, name: str, path: Path) -> None:
        """Git runs its hooks and what its settings name, so permission to write there would be permission to run."""
        stores, rules = {real(self.root / ".git")}, None
        if self.confinement is not None:
            rules, git = self.confinement.writing_rules()
            stores |= git.stores
        named = ".git" in (part.lower() for part in path.relative_to(self.root).parts)
        if named or any(map(path.is_relative_to, stores)):
            raise ToolError(f"{name} is git's own, and this tool does not change it; run git through bash")
        if rules is not None and not rules.is_writable(path):
            raise ToolError(f"{name} is read-only in the sandbox, because git or the server obeys it outside")

    def _find(self, name: str, or_output: bool, may_create: bool) -> Path:
        if printable(name) != name:
            raise ToolError("the path holds a NUL or an invalid character")
        self._check_root()
        roots = [self.root, real(self.output_folder)] if or_output else [self.root]
        meant = name
        if not self._exists(self.root / name, roots) and (expanded := as_a_shell_reads(name)) is not None:
            if not os.path.isabs(expanded) or not any(map(real(Path(expanded)).is_relative_to, roots)):
                raise ToolError(f"{name} is outside the workspace, {self.root}; give a path relative to the workspace")
            meant = expanded
        path = real(self.root / meant)
        if or_output and (inherited := self._inherited(path)):
            return inherited
        if not self._exists(self.root / meant, roots) and not self._exists(path, roots):
            readings = (each for each in path_readings(meant, self.root) if printable(each) == each)
            found = {match for each in readings for match in lookalikes(real(self.root / each), roots)}
            if len(found) == 1 and not (may_create and looks_new(path, min(found), self.root)):
                return found.pop()
        if not any(map(path.is_relative_to, roots)):
            raise ToolError(f"{name} is outside the workspace, {self.root} (symlinks are followed)")
        return path

    def _exists(self, path: Path, roots: list[Path]) -> bool:
        """For a member nothing exists outside `roots`, or the way a name is read would tell what others have."""
        if not self.stands_alone:
            return os.path.lexists(path)
        entry = Path(os.path.normpath(real(path.parent) / path.name))
        return any(map(entry.is_relative_to, roots)) and os.path.lexists(entry)

    def _check_root(self) -> None:
        if not self.root.is_dir() or real(self.root) != self.root:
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
        near = nearest_files(path, self.root, self.hidden()) if path.is_relative_to(self.root) else []
        return ToolError(printable(f"no such file: {name}" + (f"; nearest: {', '.join(near)}" if near else "")))

    def open(self, name: str, path: Path) -> BinaryIO | None:
        """Open a regular file to read. Returns None if it is missing."""
        try:
            return open_regular(path)
        except FileNotFoundError:
            return None
        except NotRegular as error:
            raise ToolError(f"{name} is {error.strerror}, not a regular file") from None

    def remove(self, path: Path) -> None:
        with suppress(FileNotFoundError), opened_folder(path.parent) as folder:
            os.unlink(path.name, dir_fd=folder)

    def replace(self, path: Path, data: bytes, draft: Path) -> None:
        """Write `data` to `draft`, which is beside `path`, and move it there. An error means `path` is as it was.

        A reader, or a crash, meets all of the old file or all of the new.
        """
        self._check_root()
        new_folders: list[Path] = []
        try:
            with opened_folder(path.parent, make_below=self.root, made=new_folders) as folder:
                _replace_in(folder, path.name, data, draft.name)
        except OSError:
            for made in reversed(new_folders):
                with suppress(OSError), opened_folder(made.parent) as folder:
                    os.rmdir(made.name, dir_fd=folder)
            raise
        self.sync_name(path)

    def sync_name(self, path: Path) -> None:
        """Sync the folders between the root and `path`. A command or a dead server may have left them unsynced."""
        for each in path.parents:
            if each.is_relative_to(self.root):
                with suppress(OSError), opened_folder(each) as folder:  # the change is made either way
                    sync_folder(".", dir_fd=folder)


def _replace_in(folder: int, name: str, data: bytes, draft: str) -> None:
    old = None
    with suppress(FileNotFoundError):
        if not stat.S_ISREG((old := os.lstat(name, dir_fd=folder)).st_mode):
            raise OSError(errno.EINVAL, "it was replaced by something else just now")
    with suppress(FileNotFoundError):
        os.unlink(draft, dir_fd=folder)
    mode = 0o600 if old else 0o666  # the draft of a private file must never be open to others
    try:
        with open(draft, "xb", opener=lambda each, flags: os.open(each, flags, mode, dir_fd=folder)) as file:
            file.write(data)
            file.flush()
            if old:
                for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(OSError):  # only root may give a file away
                        os.fchown(file.fileno(), *owner)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            sync(file.fileno())
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise
