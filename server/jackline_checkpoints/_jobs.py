"""What the server can ask for. Arguments and results are JSON. Each job can be repeated after a crash."""

import json
import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from . import _changes, _restore, _room, _scan
from ._changes import Change, Step, has_file, steps_where
from ._effect import effect
from ._errors import Conflict, Missing, Refused, shown
from ._files import Entry, changed_at, opened, parents
from ._moved import moved_into_view
from ._store import Store, Taken, Tree

_PAGE_FILES = 5000
_PAGE_BYTES = 2**20
_MAX_DIFF_BYTES = 12 * 2**20  # with a full page before it, it still fits a frame
_LONGEST_PULSE = 2 * 10**9  # nanoseconds
_FOR_OTHER_STEPS = 0.1  # seconds that one job may spend on ending other sessions' steps
_LISTED = 100  # paths in a summary


class Jobs:
    """For one session in one workspace. The caller holds the store's lock."""

    def __init__(self, store: Store, root: str, session: str, limits: _scan.Limits) -> None:
        self._store = store
        self._root = root
        self._session = session
        self._limits = limits
        self._size = store.size

    def begin(self, step: str, run: str, entry: int, written: str | None = None) -> None:
        """Take the checkpoint before a step. `written` is a file tool's path, or "" if the tool will refuse it."""
        self._begin(step, run, entry, None if written is None else [written, *parents(written)], written)

    def _begin(self, step: str, run: str, entry: int, paths: list[str] | None, written: str | None = None) -> None:
        store, began = self._store, time.time_ns()
        before = self._take(paths or ())
        store.execute("DELETE FROM steps WHERE session = ? AND ended IS NULL", self._session)  # one that was abandoned
        only, written = None if paths is None else json.dumps(paths), json.dumps(written) if written else None
        values = began, store.file_time(), before, only, written
        store.execute(
            "REPLACE INTO steps VALUES (?, ?, ?, ?, ?, NULL, ?, ?, NULL, ?, ?, NULL)",
            self._session,
            step,
            run,
            entry,
            *values,
        )
        self._keep_within_bound()

    def end(self, step: str, since: float = math.inf) -> None:
        """Take the checkpoint after a step, unless it has one. The step has been over `since` this monotonic time."""
        found = self._step(step)
        if found.before is None or found.after is not None:
            return
        after = self._take(paths := json.loads(found.paths or "[]"), since)
        # If the step made a stored file ignored, store it once more, or a change to it in this step would be missed.
        if after != found.before and (ignored := list(self._newly_ignored(found.before, after))):
            after = self._take([*paths, *ignored])
        self._store_end(step, after)
        self._keep_within_bound()

    def end_together(self, step: str, since: float, others: list[tuple[str, str, float]]) -> list[bool]:
        """End a step, and each of `others` that needs no new scan. Returns whether each of those was ended.

        Each of `others` is a session, its step, and the monotonic time since which that step has been over.
        """
        self.end(step, since)
        deadline = time.monotonic() + _FOR_OTHER_STEPS
        return [
            time.monotonic() < deadline
            and Jobs(self._store, self._root, session, self._limits)._end_with_latest(other, other_since)
            for session, other, other_since in others
        ]

    def _end_with_latest(self, step: str, since: float) -> bool:
        if (found := self._find(step)) is None or found.before is None or found.after is not None:
            return False
        after = self._latest(self._with_written(json.loads(found.paths or "[]")), since)
        if after is None or any(self._newly_ignored(found.before, after)):
            return False
        self._store_end(step, after)
        return True

    def _store_end(self, step: str, after: str) -> None:
        update = "UPDATE steps SET after = ?, ended = ? WHERE session = ? AND id = ?"
        self._store.execute(update, after, time.time_ns(), self._session, step)

    def end_cut_off(self, run: str, pulse: str) -> None:
        """End the step that a dead server left open. That server kept touching the file `pulse` while it lived."""
        store = self._store
        for step in steps_where(store, "session = ? AND run = ? AND ended IS NULL", self._session, run):
            died = max(step.file_time, os.stat(pulse).st_mtime_ns) + _LONGEST_PULSE
            self.end(step.id)
            with opened(self._root) as root:
                late = [path for path in _changes.of_step(store, self._step(step.id)) if changed_at(root, path) > died]
            update = "UPDATE steps SET late = ? WHERE session = ? AND id = ?"
            store.execute(update, json.dumps(late), self._session, step.id)

    def _newly_ignored(self, before: str, after: str) -> Iterator[str]:
        store = self._store
        for path, (old, new) in _changes.differences(store, store.tree(before), store.tree(after)):
            if old is not None and new is not None and new.is_left_out and not old.is_left_out:
                yield path
                yield from (each for each, _ in _changes.differences(store, _changes.inside(store, old), {}, path))

    def effect(self, step: str) -> dict[str, Any]:
        """Sum up all that changed during a step that has just been ended."""
        found = self._step(step)
        with opened(self._root) as root:
            trees = self._tree(found.before), self._tree(found.after)
            return _summary(effect(self._store, root, *trees, found.file_time))

    def changes(self, run: str, steps: list[str], start: int, diffs: bool) -> dict[str, Any]:
        """One page of a run's changes. `steps` are those that the journal says it has finished."""
        listed = list(_listed(_changes.of_run(self._store, self._steps_of(run, steps)).changes))
        page, size = list[dict[str, Any]](), 0
        for path, change in listed[start : start + _PAGE_FILES]:
            diff = self._diff(path, change) if diffs else None
            page.append({"path": shown(path), "kind": change.kind, "diff": diff})
            if (size := size + 4 * len(path) + len((diff or "").encode())) > _PAGE_BYTES:
                break
        return {"changes": page, "more": start + len(page) < len(listed)}

    def _diff(self, path: str, change: Change) -> str | None:
        from ._patch import Version, patch  # no checkpoint needs its imports

        files = [None if each is None or each.is_folder else each for each in change]
        if not all(each is None or each.is_stored for each in files):
            return None
        text = patch(path, *(each and Version(each.mode, self._store.get(each.content)) for each in files))
        return text if len(text.encode()) <= _MAX_DIFF_BYTES else None

    def check_undo(self, run: str, steps: list[str]) -> bool:
        """Returns whether an undo of the run would change anything. Raises `Conflict` if it would be refused."""
        with opened(self._root) as root:
            return bool(self._plan(root, run, steps))

    def _plan(self, root: int, run: str, steps: list[str]) -> _restore.Plan:
        changes, mixed = _changes.of_run(self._store, taken := self._steps_of(run, steps))
        if private := [path for path in changes if _scan.is_private(path, self._limits)]:
            raise Conflict(private, "Now among the server's own files")
        plan = _restore.still_to_do(root, _restore.reverse(changes))
        if doubtful := [path for path in mixed if path in plan]:
            raise Conflict(doubtful, "Perhaps also changed by someone else during the run")
        if moved := moved_into_view(self._store, root, taken, plan):
            raise Conflict(moved, "Perhaps moved from an ignored place, and so the only copy")
        return plan

    def undo(self, run: str, steps: list[str], step: str, entry: int) -> dict[str, Any]:
        """Take back a run's changes, as the `step` of a run with the same id. Returns a summary of what that changed.

        The plan is stored before any file is touched, so that a repeat goes on with it. If it cannot be finished, the
        files that were restored are put back.
        """
        store = self._store
        with opened(self._root) as root:
            if self._find(step) is None:
                plan = self._plan(root, run, steps)
                self._begin(step, step, entry, list(plan))
                goal = json.dumps([plan, _restore.folder_modes(root, plan)])
                store.execute("REPLACE INTO plans VALUES (?, ?, ?, NULL)", self._session, step, goal)
                store.commit()
            failure = self._follow_plan(root, step)
        self.end(step)
        done = _listed(dict(sorted(_changes.of_step(store, self._step(step)).items())))
        return _summary((path, change.kind) for path, change in done) | {"failure": failure}

    def _follow_plan(self, root: int, step: str) -> str | None:
        """Returns why the plan was given up, if it was."""
        store, which = self._store, (self._session, step)
        goal, failure = store.execute("SELECT goal, failure FROM plans WHERE session = ? AND id = ?", *which).fetchone()
        if self._step(step).ended is None:
            stored, modes = json.loads(goal)
            plan = {path: Change(*(each and Entry(*each) for each in change)) for path, change in stored.items()}
            try:
                if failure is None:
                    _restore.carry_out(store, root, plan, modes, insist=True)
            except (OSError, Refused) as error:
                failure = getattr(error, "strerror", None) or str(error)
                store.execute("UPDATE plans SET failure = ? WHERE session = ? AND id = ?", failure, *which)
            if failure is not None:
                _restore.carry_out(store, root, _restore.reverse(plan), modes, insist=False)
        return None if failure is None else str(failure)

    def copy_out(self, folder: str, step: str | None = None, after: bool = False) -> list[str]:
        """Fill a new folder from a step's checkpoint, or else a new one. Returns some of the files that it lacks."""
        tree = self._take() if step is None else self._step(step).after if after else self._step(step).before
        self._tree(tree)
        os.makedirs(folder, 0o700)
        with opened(folder) as target:
            return [shown(path) for path in sorted(_restore.copy_out(self._store, tree or "", target))[:_LISTED]]

    def share(self, fork: str, at: int) -> None:
        """Let a fork have the steps that its part of the journal names."""
        columns = "id, run, entry, began, ended, file_time, before, after, paths, written, late"
        copy = f"REPLACE INTO steps SELECT ?, {columns} FROM steps WHERE session = ? AND entry <= ? AND ended NOTNULL"
        self._store.execute(copy, fork, self._session, at)

    def release(self) -> None:
        """Delete the session's checkpoints, and erase from the file all that no other session's checkpoints hold."""
        store = self._store
        store.execute("DELETE FROM plans WHERE session = ?", self._session)
        store.execute("DELETE FROM steps WHERE session = ?", self._session)
        if store.execute("SELECT 1 FROM steps LIMIT 1").fetchone():  # or else the whole store goes
            _room.forget_unnamed_latest(store)
            _room.collect(store)
            store.erase()

    def _take(self, also: Iterable[str] = (), since: float = math.inf) -> str:
        store, paths, began = self._store, self._with_written(also), time.monotonic()
        if (tree := self._latest(paths, since)) is None:
            store.latest = Taken(began, paths, tree := _scan.take(store, self._root, self._limits, paths))
        return tree

    def _latest(self, paths: set[str], since: float) -> str | None:
        """The latest checkpoint, if it has these paths and was begun after `since`."""
        latest = None if self._store.seen is None else self._store.latest
        return latest.tree if latest is not None and latest.began > since and latest.paths == paths else None

    def _with_written(self, paths: Iterable[str]) -> set[str]:
        written = self._store.execute("SELECT DISTINCT written FROM steps WHERE written NOTNULL")
        return {*paths, *(json.loads(path) for (path,) in written)}

    def _keep_within_bound(self) -> None:
        if self._store.size > self._size:
            _room.make_room(self._store, self._limits.stored_bytes)

    def _find(self, step: str) -> Step | None:
        return next(iter(steps_where(self._store, "session = ? AND id = ?", self._session, step)), None)

    def _step(self, step: str) -> Step:
        if (found := self._find(step)) is None:
            raise Missing("its checkpoints are not stored here")
        return found

    def _tree(self, content: str | None) -> Tree:
        if content is None:
            raise Missing("that checkpoint was deleted to make room, or never finished")
        return self._store.tree(content)

    def _steps_of(self, run: str, steps: list[str]) -> list[Step]:
        stored = steps_where(self._store, "session = ? AND run = ?", self._session, run)
        if not (expected := set(steps)) <= {step.id for step in stored}:
            raise Missing("its checkpoints are not stored here")
        return [step for step in stored if step.ended or step.id in expected]


def _listed(changes: dict[str, Change]) -> Iterator[tuple[str, Change]]:
    """A folder is listed, with a slash, only if it is empty or has a new mode. One that replaces a file is not."""
    implied = {folder for path in changes for folder in parents(path)}
    for path, change in changes.items():
        if has_file(change):
            yield path, Change(*(None if each is None or each.is_folder else each for each in change))
        elif path not in implied or change.kind == "modified":
            yield f"{path}/", change


def _summary(changes: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Counts them, and names those nearest the top, which a folder of packages would otherwise crowd out."""
    found = sorted(changes, key=lambda each: (each[0].rstrip("/").count("/"), each[0]))
    rest = Counter(path.partition("/")[0] + "/" if "/" in path[:-1] else "./" for path, _ in found[_LISTED:])
    named = [(shown(path), kind) for path, kind in sorted(found[:_LISTED])]
    return {"named": named, "rest": [(shown(top), n) for top, n in rest.most_common(10)], "count": len(found)}
