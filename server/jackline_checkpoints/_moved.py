"""Finding the files that a run may have moved out of an ignored place, as with `mv .env settings`.

No checkpoint has such a file under its old name, so an undo would delete it and put nothing back. A move keeps a file's
time of modification, which tells it from a file that the run wrote.
"""

import os
from collections.abc import Sequence

from ._changes import Step, inside
from ._files import Entry, opened
from ._restore import Plan
from ._store import Store, Tree


def moved_into_view(store: Store, root: int, steps: Sequence[Step], plan: Plan) -> list[str]:
    """Returns those of the paths whose content the plan would remove from the workspace."""
    commands = [step for step in steps if step.paths is None]
    if not any(_loses_ignored(store, store.tree(step.before or ""), store.tree(step.after or "")) for step in commands):
        return []
    restored = {goal.content for _, goal in plan.values() if goal is not None}
    return [
        path
        for path, (now, _) in plan.items()
        if now is not None and not now.is_folder and now.content not in restored
        if _modified_at(root, path) < steps[0].file_time
    ]


def _loses_ignored(store: Store, before: Tree, after: Tree) -> bool:
    for name, old in before.items():
        if name.lower() == ".git" or old == (new := after.get(name)):
            continue
        if new is None and old.is_left_out:
            return True
        if _names_are_known(new) and _loses_ignored(store, inside(store, old), inside(store, new)):
            return True
    return False


def _names_are_known(entry: Entry | None) -> bool:
    return entry is None or entry.is_stored


def _modified_at(root: int, path: str) -> int:
    folder_path, _, name = path.rpartition("/")
    with opened(folder_path, root) as folder:
        return os.lstat(name, dir_fd=folder).st_mtime_ns
