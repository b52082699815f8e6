"""Finding a repository's hooks and settings, which git obeys later, outside the sandbox.

What is read here may have been written by a confined command. It is only ever used to make more paths read-only.
"""

import errno
import os
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from .descriptors import open_regular, opened_folder
from .paths import real

# A command could otherwise make the search last for ever. Past one of these, no sandbox is set up.
_MAX_TEXT = 4 * 1024 * 1024  # of all the files together
_MAX_PLACES = 2000
_MAX_DEPTH = 64
_NAMING_A_PATH = re.compile(
    r'^[ \t]*(?:\[.*\][ \t]*)?(hookspath|path|worktree)[ \t]*=[ \t]*"?([^"#;\r\n\0]+)', re.I | re.M
)
_HOLD_NO_SUBMODULE = {"objects", "refs", "logs", "hooks", "info", "lfs", "rr-cache", "worktrees", "modules"}


class GitFiles:
    """Of the repositories at these folders or directly inside them, with their submodules and linked worktrees.

    Making one blocks. It reads only paths that pass `is_writable`, since no other needs a guard.
    """

    def __init__(self, roots: Iterable[Path], is_writable: Callable[[Path], bool]) -> None:
        self.folders: set[Path] = set()  # to keep read-only, and to make if they are missing
        self.files: set[Path] = set()  # likewise
        self.stores: set[Path] = set()  # each repository's git folder
        self._is_writable = is_writable
        self._seen: set[tuple[str, Path]] = set()
        self._places = self._text_bytes = 0
        for root in roots:
            if root.name == ".git":
                self._add_store(root, root.parent)
            self._add_checkout(root)
            for child in _subfolders(root):
                if child.name != ".git":
                    self._add_checkout(child)

    def _is_new(self, role: str, path: Path) -> bool:
        if (role, path) in self._seen or not self._is_writable(path):
            return False
        self._seen.add((role, self._counted(path)))
        return True

    def _counted(self, path: Path) -> Path:
        self._places += 1
        if self._places > _MAX_PLACES or len(path.parts) > _MAX_DEPTH:
            raise OSError(errno.E2BIG, "the repositories here have too many places to guard, or too deep a one")
        return path

    def _text(self, file: Path) -> str:
        data = b""
        with suppress(OSError), open_regular(file) as opened:
            data = opened.read(_MAX_TEXT + 1)
        self._text_bytes += len(data)
        if self._text_bytes > _MAX_TEXT:
            raise OSError(errno.E2BIG, f"the workspace's git settings have more than {_MAX_TEXT >> 20} MiB")
        return os.fsdecode(data)

    def _named(self, text: str, start: Path) -> Path | None:
        if not (name := text.strip()) or "\0" in name:
            return None
        return self._counted(real(self._counted(start / os.path.expanduser(name))))

    def _add_checkout(self, tree: Path) -> None:
        try:
            os.lstat(f"{tree}/.git")
        except PermissionError:  # a command could open the folder again, and then change what it holds
            self.folders.add(self._counted(tree))
            return
        except OSError:
            return
        if (entry := real(tree / ".git")).is_dir():
            self._add_store(entry, tree)
        elif entry.is_file() and self._is_new("pointer", entry):
            self.files.add(entry)
            if (store := self._named(self._text(entry).removeprefix("gitdir:"), tree)) and os.path.isdir(store):
                self._add_store(store, tree)

    def _add_store(self, store: Path, tree: Path | None) -> None:
        # A linked worktree's hooks and settings are its repository's. A checkout may merely be named worktrees.
        if store.parent.name == "worktrees" and store.name != ".git":
            return self._add_store(store.parent.parent, None)
        if not self._is_new("store", store):
            return
        self.stores.add(store)
        self.folders.add(hooks := self._counted(real(store / "hooks")))
        if any(os.path.islink(store / name) for name in ("hooks", "config", "config.worktree", "modules", "worktrees")):
            self.folders.add(store)  # a symlink can be kept in place only by its folder
        self._add_linked_hooks(hooks)
        linked = _subfolders(store / "worktrees")
        self.files |= {self._counted(each / "commondir") for each in linked}
        if "worktreeconfig" in self._add_settings(store / "config", store, tree).lower():
            for each in (store, *linked):
                self._add_settings(each / "config.worktree", store, tree)
        pending = _subfolders(store / "modules")
        while pending:  # a submodule's name may have slashes
            if self._is_new("module", folder := pending.pop()):
                if is_store := os.path.lexists(folder / "config") or not os.access(folder, os.R_OK | os.X_OK):
                    self._add_store(folder, None)
                pending += (each for each in _subfolders(folder) if not (is_store and each.name in _HOLD_NO_SUBMODULE))

    def _add_settings(self, file: Path, store: Path, tree: Path | None) -> str:
        """Returns the file's text."""
        if not self._is_new("settings", file := real(file)):
            return ""
        self.files.add(file)
        text = self._text(file)
        named = [(key.lower(), value) for key, value in _NAMING_A_PATH.findall(text)]
        tree = next((self._named(value, store) for key, value in named if key == "worktree"), tree)
        for key, value in named:
            if key == "path" and (included := self._named(value, file.parent)):
                self._add_settings(included, store, tree)
            elif key == "hookspath" and (hooks := self._named(value, tree or store)) and hooks != tree:
                self.folders.add(hooks)
                self._add_linked_hooks(hooks)
        if tree is not None and self._is_new("checkout", tree):
            self._add_checkout(tree)
        return text

    def _add_linked_hooks(self, hooks: Path) -> None:
        if self._is_writable(hooks):
            links = []
            with suppress(OSError), os.scandir(hooks) as entries:
                links = [each.path for each in entries if each.is_symlink()]
            self.files |= {self._counted(real(Path(link))) for link in links}


def disarm(stores: Iterable[Path]) -> list[Path]:
    """Rename each `commondir` file in these git folders, and return their old paths. Blocks.

    That file sends git to another folder for its hooks and settings. A repository's own git folder has none, so there
    is nothing that a mount could keep read-only.
    """
    renamed = []
    for store in stores:
        with suppress(OSError), opened_folder(store) as folder:
            names = "commondir", f"commondir.refused-{secrets.token_hex(4)}"
            try:
                os.rename(*names, src_dir_fd=folder, dst_dir_fd=folder)
            except PermissionError:  # the command has also closed the folder
                os.chmod(f"/proc/self/fd/{folder}", os.fstat(folder).st_mode | 0o700)
                os.rename(*names, src_dir_fd=folder, dst_dir_fd=folder)
            renamed.append(store / "commondir")
    return renamed


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return [folder / each.name for each in entries if each.is_dir(follow_symlinks=False)]
    except (FileNotFoundError, NotADirectoryError):
        return []
