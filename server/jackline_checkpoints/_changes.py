"""What changed between two checkpoints, in a step, and in a run."""

import json
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ._errors import Missing
from ._files import Entry, join, same
from ._store import Store, Tree

_LONGEST_STEP = 3700 * 10**9  # nanoseconds; one that has been open for longer than any command lasts was abandoned


class Change(NamedTuple):
    before: Entry | None
    after: Entry | None

    @property
    def kind(self) -> str:
        return "added" if self.before is None else "removed" if self.after is None else "modified"


class Step(NamedTuple):
    id: str
    began: int
    ended: int | None
    file_time: int  # when it began, by the file system's clock
    before: str | None  # None once its checkpoints have been deleted for room
    after: str | None
    paths: str | None  # JSON of the only paths that it can have changed; None for a command, which can change any
    late: str | None  # JSON of the paths that changed after a crash had cut it off


class RunChanges(NamedTuple):
    changes: dict[str, Change]  # sorted by path
    mixed: list[str]  # the paths among them that someone else may also have changed during the run


def steps_where(store: Store, condition: str, *values: object) -> list[Step]:
    query = f"SELECT DISTINCT {', '.join(Step._fields)} FROM steps WHERE {condition} ORDER BY began"
    return [Step(*row) for row in store.execute(query, *values)]


def differences(store: Store, before: Tree, after: Tree, folder: str = "") -> Iterator[tuple[str, Change]]:
    """Yields each path whose entries differ, with those of names that are left out."""
    for name in before.keys() | after.keys():
        if (old := before.get(name)) != (new := after.get(name)):
            yield (path := join(folder, name)), Change(old, new)
            if not any(map(_hides_names, (old, new))):
                yield from differences(store, inside(store, old), inside(store, new), path)


def inside(store: Store, entry: Entry | None) -> Tree:
    return store.tree(entry.content) if entry is not None and entry.has_tree else {}


def _hides_names(entry: Entry | None) -> bool:
    return entry is not None and (entry.is_left_out or (entry.is_folder and not entry.is_stored))


def of_step(store: Store, step: Step) -> dict[str, Change]:
    """A name that is left out on either side is no change: a file that is no longer ignored was not added."""
    if step.before is None or step.after is None:
        lacking = "the checkpoint after one of its steps was not taken"
        raise Missing("its checkpoints were deleted to make room" if step.ended else lacking)
    only = None if step.paths is None else set(json.loads(step.paths))
    return {
        path: change
        for path, change in differences(store, store.tree(step.before), store.tree(step.after))
        if not same(*change) and not any(each and each.is_left_out for each in change)
        if only is None or path in only
    }


def of_run(store: Store, steps: Iterable[Step]) -> RunChanges:
    """What happened between its steps is not the run's doing."""
    changes: dict[str, Change] = {}
    mixed: set[str] = set()
    for step in steps:
        own = of_step(store, step)
        mixed.update(json.loads(step.late or "[]"))
        if own and step.paths is None:
            mixed |= _share_out(store, step, own)
        for path, change in own.items():
            if (earlier := changes.get(path)) is not None and not same(earlier.after, change.before):
                mixed.add(path)
            changes[path] = Change((earlier or change).before, change.after)
    changes = {path: changes[path] for path in sorted(changes) if not same(*changes[path])}
    return RunChanges(changes, [path for path, change in changes.items() if path in mixed and has_file(change)])


def has_file(change: Change) -> bool:
    return any(each is not None and not each.is_folder for each in change)


def _share_out(store: Store, command: Step, own: dict[str, Change]) -> set[str]:
    """Take from `own` what other sessions are known to have done meanwhile. Returns what they may have done."""
    overlapping = "id != ? AND began < ? AND (ended > ? OR ended IS NULL AND began > ?)"
    doubtful: set[str] = set()
    lately = time.time_ns() - _LONGEST_STEP
    for other in steps_where(store, overlapping, command.id, command.ended, command.began, lately):
        if other.before is None or other.after is None:
            doubtful.update(own if other.paths is None else json.loads(other.paths))
            continue
        for path, change in of_step(store, other).items():
            if other.paths is not None and path in own and all(map(same, own[path], change)):
                del own[path]
            else:
                doubtful.add(path)
    return doubtful & own.keys()
