"""Taking a checkpoint.

A first pass reads no file's content, so a workspace past the limits is refused quickly. It compares each name's stamp
with the one from the last checkpoint, and lists only the folders whose own stamp has changed. A second pass stores what
has changed. A stamp includes the change time, which no program can set. One that is very recent is not remembered,
because the file could change again within the same tick of the file system's clock.
"""

import itertools
import json
import os
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

from ._errors import TooLarge
from ._files import FOLDER, LEFT_OUT, MAX_FILE_BYTES, NOT_THERE, UNLISTED, Entry, id_of, join, opened, parents, read
from ._ignore import Rules, is_ignored, with_lines
from ._store import Store, Tree

_STAMP = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")
_RECENT = 2_100_000_000  # nanoseconds; the coarsest clock, FAT's, ticks every two seconds
_MAX_DEPTH = 100
_LEFT_OUT_PER_FILE = 4  # so many ignored names are listed for each file that a workspace may have
_SPARE_BYTES = 64 * 2**20  # of the disk, which the journal needs more


class Limits(NamedTuple):
    files: int
    bytes: int
    stored_bytes: int  # of all workspaces' checkpoints together
    hidden: list[str]  # the server's own files, which are neither stored nor restored
    lists_ignored: bool  # whether the names inside ignored folders are kept, for `_effect`


class _Seen(NamedTuple):
    """A folder at the last checkpoint. A stamp of 0 matches nothing."""

    stamp: int = 0
    basis: str = ""  # all else that decided which names are left out
    has_rules: bool = False
    files: list[str] = []
    folders: list[str] = []
    other_files: list[str] = []  # those that are left out
    other_folders: list[str] = []
    stamps: list[int] = []  # of `files`
    size: int = 0
    below: Tree = {}  # the entries of both kinds of folder
    tree: str = ""


class _Changed(NamedTuple):
    """A folder that the second pass must visit."""

    entry: Entry
    seen: _Seen
    below: "dict[str, Entry | _Changed]"


class _Ignoring(NamedTuple):
    digest: str
    rules: Callable[[], Rules] | None  # made only if a folder must be listed; None inside an ignored folder


_NEVER_SEEN = _Seen()
_EVERYTHING = _Ignoring("everything", None)


def take(store: Store, root: str, limits: Limits, also: Iterable[str] = ()) -> str:
    """Returns the id of the workspace's tree. The paths in `also` are in it even if they are ignored."""
    with opened(root) as folder:
        return _Scan(store, limits, also).take(folder)


def is_private(path: str, limits: Limits) -> bool:
    return not {path, *parents(path)}.isdisjoint(limits.hidden) or ".git" in path.lower().split("/")


class _Scan:
    def __init__(self, store: Store, limits: Limits, also: Iterable[str]) -> None:
        self._store = store
        self._limits = limits
        if store.seen is None:
            rows = store.execute("SELECT path, seen FROM folders")
            store.seen = {json.loads(path): _loaded(seen) for path, seen in rows}
        self._old: dict[str, _Seen] = store.seen
        self._new: dict[str, _Seen] = {}
        self._wanted = _by_folder({each for path in also for each in (path, *parents(path))})
        # Stored as hashes, because a name must not outlive the session that wrote to it.
        self._wanted_ids = {path: id_of(ascii(names).encode())[:16] for path, names in self._wanted.items()}
        self._hidden = _by_folder(limits.hidden)
        self._recent = time.time_ns() - _RECENT
        self._files = self._bytes = self._changed_bytes = self._read_bytes = self._left_out = self._listed = 0

    def take(self, root: int) -> str:
        top = self._survey(root, "", _Ignoring("", list), is_kept=True)
        if isinstance(top, _Changed):
            disk = os.statvfs(os.path.dirname(self._store.path))
            if disk.f_bavail * disk.f_frsize < 2 * self._changed_bytes + _SPARE_BYTES:
                raise TooLarge("the disk of the server's data folder is nearly full")
            top = self._save(root, "", top)
        for path in self._old.keys() - self._new.keys():
            self._store.execute("DELETE FROM folders WHERE path = ?", json.dumps(path))
        self._store.seen = self._new
        return top.content

    def _stamp(self, found: os.stat_result) -> int:
        return hash(_STAMP(found)) if found.st_ctime_ns < self._recent else 0

    def _survey(self, folder: int, path: str, ignoring: _Ignoring, *, is_kept: bool) -> Entry | _Changed:
        found, old = os.fstat(folder), self._old.get(path, _NEVER_SEEN)
        stamp, has_rules = self._stamp(found), False
        has_same_names = stamp != 0 and stamp == old.stamp
        if ignoring.rules is not None and (old.has_rules or not has_same_names or old.basis.startswith("everything")):
            outer, ignoring = ignoring, _within(folder, path, ignoring)
            has_rules = ignoring is not outer
        basis = f"{ignoring.digest}{self._wanted_ids.get(path, '')}/{self._hidden.get(path, '')}"
        seen = old
        if not has_same_names or basis != old.basis:
            seen = _Seen(stamp, basis, has_rules, *self._list(folder, path, ignoring))
        seen = self._with_stamps(folder, seen, old)
        self._count(seen, is_kept)

        below: dict[str, Entry | _Changed] = {}
        for name in seen.folders:
            inside = _EVERYTHING if name[-1] == "/" else ignoring
            if (entry := self._enter(folder, path, name.rstrip("/"), inside, is_kept=True)) is not None:
                below[name.rstrip("/")] = entry
        for name in seen.other_folders:
            below[name] = self._names_only(folder, path, name)
        own = Entry.of(found, old.tree) if is_kept else Entry(0, old.tree)
        if seen is not old or below != old.below:
            return _Changed(own, seen, below)
        self._new[path] = old
        return own

    def _enter(self, outer: int, path: str, name: str, ignoring: _Ignoring, is_kept: bool) -> Entry | _Changed | None:
        if path.count("/") >= _MAX_DEPTH:
            raise TooLarge(f"its folders are nested more than {_MAX_DEPTH} deep")
        try:
            folder = os.open(name, FOLDER, dir_fd=outer)
            try:
                return self._survey(folder, join(path, name), ignoring, is_kept=is_kept)
            finally:
                os.close(folder)
        except PermissionError:
            return Entry.of(os.lstat(name, dir_fd=outer)) if is_kept else UNLISTED
        except OSError as error:
            if error.errno not in NOT_THERE:
                raise
            return None if isinstance(error, FileNotFoundError) else UNLISTED

    def _names_only(self, outer: int, path: str, name: str) -> Entry | _Changed:
        if not self._limits.lists_ignored or self._listed > _LEFT_OUT_PER_FILE * self._limits.files:
            return UNLISTED
        try:
            return self._enter(outer, path, name, _EVERYTHING, is_kept=False) or UNLISTED
        except TooLarge:
            return UNLISTED

    def _list(self, folder: int, path: str, ignoring: _Ignoring) -> tuple[list[str], list[str], list[str], list[str]]:
        """Returns the kept files, the kept folders, and the files and the folders that are left out.

        A folder that is ignored, and kept for the sake of a path inside it, gets a slash after its name.
        """
        most = (1 + _LEFT_OUT_PER_FILE) * self._limits.files
        with os.scandir(folder) as listing:
            names = sorted((each.name, each.is_dir(follow_symlinks=False)) for each in itertools.islice(listing, most))
        if len(names) == most:
            raise self._too_many()
        start, wanted, hidden = join(path, ""), set(self._wanted.get(path, ())), self._hidden.get(path, ())
        text = start + "/".join(name for name, _ in names)
        rules = ignoring.rules and [rule for rule in ignoring.rules() if rule.clue in text]
        lists: tuple[list[str], list[str], list[str], list[str]] = [], [], [], []
        for name, is_folder in names:
            if name in hidden or (name.startswith(".jackline-") and name.endswith(".tmp")):
                continue
            is_git = name.lower() == ".git"
            if not (is_git or rules is None or is_ignored(start + name + "/" * is_folder, rules)):
                lists[is_folder].append(name)
            elif name in wanted and not is_git:
                lists[is_folder].append(name + "/" * is_folder)
            else:
                lists[2 + is_folder].append(name)
        return lists

    def _with_stamps(self, folder: int, seen: _Seen, old: _Seen) -> _Seen:
        """Returns `seen` itself if its files are as they were."""
        try:
            found = list(map(partial(os.lstat, dir_fd=folder), seen.files))
        except FileNotFoundError:  # the second pass finds out which
            return seen._replace(stamp=0, stamps=[0] * len(seen.files), size=old.size)
        if seen is old and list(map(hash, map(_STAMP, found))) == old.stamps:
            return seen
        sizes = [each.st_size if each.st_size <= MAX_FILE_BYTES else 0 for each in found]
        stamps, known = list(map(self._stamp, found)), set(old.stamps) - {0}
        self._changed_bytes += sum(size for size, stamp in zip(sizes, stamps, strict=True) if stamp not in known)
        return seen._replace(stamps=stamps, size=sum(sizes))

    def _count(self, seen: _Seen, is_kept: bool) -> None:
        others = len(seen.other_files) + len(seen.other_folders)
        if not is_kept:
            self._listed += others
            return
        self._left_out += others
        self._files += len(seen.files) + len(seen.folders)
        self._bytes += seen.size
        if self._files > self._limits.files or self._left_out > _LEFT_OUT_PER_FILE * self._limits.files:
            raise self._too_many()
        self._check_size(self._bytes)

    def _too_many(self) -> TooLarge:
        return TooLarge(f"it has more than {self._limits.files:,} files and folders (checkpoint_max_files)")

    def _check_size(self, size: int) -> None:
        if size > self._limits.bytes:
            raise TooLarge(f"its files have more than {self._limits.bytes:,} bytes (checkpoint_max_bytes)")

    def _save(self, folder: int, path: str, changed: _Changed) -> Entry:
        store, seen, old = self._store, changed.seen, self._old.get(path, _NEVER_SEEN)
        below: Tree = {}
        for name, each in changed.below.items():
            if (entry := each if isinstance(each, Entry) else self._save_inner(folder, path, name, each)) is not None:
                below[name] = entry
        tree = dict.fromkeys(seen.other_files, LEFT_OUT) | below
        was, old_stamps = store.tree(old.tree) if old.files else {}, dict(zip(old.files, old.stamps, strict=True))
        for name, stamp in zip(seen.files, seen.stamps, strict=True):
            if stamp != 0 and stamp == old_stamps.get(name) and name in was:
                tree[name] = was[name]
                continue
            entry, data = read(folder, name)
            if entry is not None:
                tree[name] = entry
                if data is not None:
                    self._read_bytes += len(data)  # files may have grown since the first pass
                    self._check_size(self._read_bytes)
                    store.put(entry.content, data)
        new = self._new[path] = seen._replace(below=below, tree=store.put_tree(tree))
        if new != old:
            store.execute("REPLACE INTO folders VALUES (?, ?, ?)", json.dumps(path), new.tree, json.dumps(new))
        return changed.entry._replace(content=new.tree)

    def _save_inner(self, outer: int, path: str, name: str, changed: _Changed) -> Entry | None:
        try:
            with opened(name, outer) as folder:
                return self._save(folder, join(path, name), changed)
        except OSError as error:
            if error.errno not in NOT_THERE and not isinstance(error, PermissionError):
                raise
            return None if isinstance(error, FileNotFoundError) else UNLISTED


def _within(folder: int, path: str, outer: _Ignoring) -> _Ignoring:
    """Returns `outer` itself if the folder has no .gitignore."""
    entry, data = read(folder, ".gitignore")
    if entry is None or (outer_rules := outer.rules) is None:
        return outer
    lines = os.fsdecode(data or b"").removeprefix("\ufeff").split("\n")
    digest = id_of(os.fsencode(f"{outer.digest} {entry.content} {path}"))[:16]
    return _Ignoring(digest, cache(lambda: with_lines(outer_rules(), join(path, ""), lines)))


def _by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for path in sorted(paths):
        folder, _, name = path.rpartition("/")
        names.setdefault(folder, []).append(name)
    return names


def _loaded(text: str) -> _Seen:
    seen = _Seen(*json.loads(text))
    return seen._replace(below={name: Entry(*fields) for name, fields in seen.below.items()})
