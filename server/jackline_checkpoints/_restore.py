"""Taking paths from one state to another, in a way that can be cut off anywhere and begun again.

A file is replaced by a rename, so it is always wholly in one state or the other. Each path is looked at again just
before it is touched, and one that is in neither state is left alone.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from jackline_disk import sync, sync_folder

from ._changes import Change
from ._errors import Conflict
from ._files import NOT_THERE, Entry, join, opened, parents, read, same
from ._store import Store

CHANGED_SINCE = "Changed since the run"

_DRAFT = ".jackline-undo.tmp"

Plan = dict[str, Change]  # each path's state now, and the one that it is to get


def reverse(plan: Plan) -> Plan:
    return {path: Change(change.after, change.before) for path, change in plan.items()}


def look(root: int, path: str) -> Entry | None:
    folder_path, _, name = path.rpartition("/")
    try:
        with opened(folder_path, root) as folder:
            return read(folder, name)[0]
    except OSError as error:
        if error.errno not in NOT_THERE:
            raise
        return None


def still_to_do(root: int, plan: Plan) -> Plan:
    """Returns the plan without the paths that have their new state already. Raises `Conflict` if it cannot be done."""
    now = {path: look(root, path) for path in plan}
    left = {path: change for path, change in plan.items() if not same(now[path], change.after)}
    if changed := [path for path in left if not same(now[path], left[path].before) or _is_blocked(root, path, left)]:
        raise Conflict(changed, CHANGED_SINCE)
    if unstored := [path for path, change in left.items() if any(map(_is_lost, change))]:
        raise Conflict(unstored, "Too large or unreadable, and so not in a checkpoint")
    staying: set[str] = set()  # folders that the run made, and that now hold something else too
    for path in sorted(left, reverse=True):
        if _loses_folder(left[path]):
            names = {join(path, name) for name in _names(root, path)}
            if not names <= left.keys() or names & staying:
                staying.add(path)
    if in_the_way := sorted(path for path in staying if left[path].after is not None):
        raise Conflict(in_the_way, CHANGED_SINCE)
    return {path: change for path, change in left.items() if path not in staying}


def _is_lost(entry: Entry | None) -> bool:
    return entry is not None and not entry.is_folder and not entry.is_stored


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.is_folder


def _loses_folder(change: Change) -> bool:
    return _is_folder(change.before) and not _is_folder(change.after)


def _is_blocked(root: int, path: str, plan: Plan) -> bool:
    """Whether the folder that is to hold the path is gone, and not about to be made."""
    if plan[path].after is None or not (folder := path.rpartition("/")[0]):
        return False
    return not _is_folder(plan[folder].after if folder in plan else look(root, folder))


def _names(root: int, path: str) -> list[str]:
    with opened(path, root) as folder:
        return os.listdir(folder)


def carry_out(store: Store, root: int, plan: Plan, modes: dict[str, int], *, insist: bool) -> None:
    """`modes` has those of the folders above the paths, which are made writable meanwhile if they are not.

    At a path that is in neither state or cannot be changed, it raises if it is to `insist`, and otherwise goes on.
    """
    paths = sorted(plan)
    folders = sorted(_folders_of(plan))
    try:
        for path in folders:
            _open_up(root, path)
        for action, order in ((_clear, paths[::-1]), (_make, paths)):
            for path in order:
                try:
                    action(store, root, path, plan[path])
                except (OSError, Conflict):
                    if insist:
                        raise
    finally:
        for path in reversed(folders):
            goal = plan[path].after if path in plan else None
            _close_up(root, path, goal.mode if goal is not None and goal.is_folder else modes.get(path))


def _folders_of(plan: Plan) -> set[str]:
    own = (path for path, change in plan.items() if any(map(_is_folder, change)))
    return {"", *own, *(folder for path in plan for folder in parents(path))}


def folder_modes(root: int, plan: Plan) -> dict[str, int]:
    found = ((path, look(root, path or ".")) for path in _folders_of(plan))
    return {path: entry.mode for path, entry in found if entry is not None and entry.is_folder}


def _open_up(root: int, path: str) -> None:
    with suppress(OSError), opened(path, root) as folder:  # if it matters, the change itself fails
        if (mode := os.fstat(folder).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
            os.fchmod(folder, stat.S_IMODE(mode) | stat.S_IRWXU)
        os.unlink(_DRAFT, dir_fd=folder)


def _close_up(root: int, path: str, mode: int | None) -> None:
    with _unless_gone(), opened(path, root) as folder:
        if mode is not None and os.fstat(folder).st_mode != mode:
            os.fchmod(folder, stat.S_IMODE(mode))
        sync_folder(".", dir_fd=folder)


@contextmanager
def _unless_gone(*also: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (*NOT_THERE, *also):
            raise


def _require(path: str, now: Entry | None, allowed: Iterable[Entry | None]) -> None:
    if not any(same(now, each) or (_is_folder(now) and _is_folder(each)) for each in allowed):
        raise Conflict([path], CHANGED_SINCE)


def _clear(_: Store, root: int, path: str, change: Change) -> None:
    """Remove what cannot be replaced by a rename."""
    before, after = change
    if before is None or (after is not None and before.is_folder == after.is_folder):
        return
    folder_path, _slash, name = path.rpartition("/")
    with _unless_gone(errno.ENOTEMPTY), opened(folder_path, root) as folder:
        _require(path, now := read(folder, name)[0], (before, None, after))
        if now is not None and now.is_folder == before.is_folder:
            (os.rmdir if now.is_folder else os.unlink)(name, dir_fd=folder)


def _make(store: Store, root: int, path: str, change: Change) -> None:
    before, after = change
    if after is None:
        return
    folder_path, _, name = path.rpartition("/")
    with opened(folder_path, root) as folder:
        if after.is_folder:
            _require(path, now := read(folder, name)[0], (None, after))
            if now is None:
                os.mkdir(name, 0o700, dir_fd=folder)
                _give_back(folder, name, after)
        elif not same(read(folder, name)[0], after):
            try:
                _write_draft(folder, after, store.get(after.content))
                _require(path, read(folder, name)[0], [None if _is_folder(before) else before])
                os.rename(_DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(_DRAFT, dir_fd=folder)


def _write_draft(folder: int, entry: Entry, data: bytes) -> None:
    if stat.S_ISLNK(entry.mode):
        os.symlink(data, _DRAFT, dir_fd=folder)
        return _give_back(folder, _DRAFT, entry)
    with open(os.open(_DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
        file.write(data)
        file.flush()
        mode = stat.S_IMODE(entry.mode)
        try:
            os.fchown(file.fileno(), entry.uid, entry.gid)
        except OSError:  # only root may give a file away; with a set-id bit, it would run as the server's user
            mode &= ~(stat.S_ISUID | stat.S_ISGID)
        os.fchmod(file.fileno(), mode)
        sync(file.fileno())


def _give_back(folder: int, name: str, entry: Entry) -> None:
    with suppress(OSError):  # only root may give a file away
        os.chown(name, entry.uid, entry.gid, dir_fd=folder, follow_symlinks=False)


def copy_out(store: Store, tree: str, folder: int, path: str = "") -> Iterator[str]:
    """Fill an empty folder with a checkpoint's files. Yields the paths of those whose content it does not have."""
    for name, entry in store.tree(tree).items():
        if entry.is_left_out:
            continue
        if not entry.is_stored:
            yield join(path, name)
        elif entry.is_folder:
            os.mkdir(name, 0o700, dir_fd=folder)
            _give_back(folder, name, entry)
            with opened(name, folder) as inner:
                yield from copy_out(store, entry.content, inner, join(path, name))
                os.fchmod(inner, stat.S_IMODE(entry.mode))
                sync_folder(".", dir_fd=inner)
        else:
            _write_draft(folder, entry, store.get(entry.content))
            os.rename(_DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
