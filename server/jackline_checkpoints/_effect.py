"""All that changed in a workspace during a step, ignored files included.

A checkpoint has only the names of ignored files. So those that were added or removed show in the names, and one that
was modified shows in its change time.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from ._changes import Change, inside
from ._files import Entry, join, opened, same
from ._store import Store, Tree

UNCHECKED = "unchecked"  # the kind of a folder whose names could not be listed


def effect(store: Store, root: int, before: Tree, after: Tree, since: int, path: str = "") -> Iterator[tuple[str, str]]:
    """Yields each path with the kind of its change. A folder's path ends in a slash."""
    ignored = []
    for name in sorted(before.keys() | after.keys()):
        here, change = join(path, name), Change(old := before.get(name), new := after.get(name))
        folders = [each for each in change if each is not None and _is_folder(each)]
        if old is None or new is None or len(folders) == 1:
            yield here + "/" * _is_folder(new or folders[0] if folders else None), change.kind
        elif old.is_left_out or new.is_left_out:
            ignored += [name] * (not folders)
        elif not same(old, new):
            yield here + "/" * bool(folders), "modified"
        if all(each.has_tree for each in folders):
            if folders:
                yield from effect(store, root, inside(store, old), inside(store, new), since, here)
        elif len(folders) == 2:
            yield f"{here}/", UNCHECKED
    if ignored:
        with suppress(OSError), opened(path, root) as folder:
            for name in ignored:
                with suppress(FileNotFoundError):
                    if os.lstat(name, dir_fd=folder).st_ctime_ns >= since:
                        yield join(path, name), "modified"


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and (entry.is_folder or (entry.is_left_out and entry.content != ""))
