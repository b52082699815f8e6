"""What `write` and `edit` share: checking, recording and making one change to one file.

A file is always wholly as it was or wholly as planned, and after a crash the server can tell which. A change is
planned in memory, the file's hashes before and after are stored as the call's intent, and only then is the file
replaced, by a rename. So `settle` needs only the file's present hash: the change was made, or was not, or something
else has written the file since and the effect is unknown. A file that changed after the session last saw it is refused.
So is one that changed after a person was shown the diff: what runs is what was approved.
"""

import abc
import hashlib
import os
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import trio
from msgspec import Struct

from .base import MAX_PREVIEW, CallContext, Preview, Tool, ToolError, ToolOutcome
from .cancelling import check_cancelled
from .encoding import MAX_FILE_BYTES, Encoding
from .lines import unified_diff
from .output import printable
from .paths import PathArgument
from .workspace import Workspace

PathLocks = WeakValueDictionary[Path, trio.Lock]

_RESULT_DIFF_BYTES = 32 * 1024


class ChangeArguments(Struct, rename="camel", forbid_unknown_fields=True):
    path: PathArgument


ChangeT = TypeVar("ChangeT", bound=ChangeArguments)


class _Plan(NamedTuple):
    data: bytes
    before: str | None  # a hash; None when there is no file
    after: str | None
    diff: str
    basis: str  # a digest of which file it is, and of what that holds


class ChangeTool(Tool[ChangeT]):
    risk = "write"
    changes_only_files = True
    may_create = False  # whether a path that names nothing can be meant as a new file

    def __init__(self, locks: PathLocks) -> None:
        self._locks = locks

    @abc.abstractmethod
    def revise(self, arguments: ChangeT, text: str, encoding: Encoding) -> str:
        """Returns the file's new text, given its present text, which is empty for a new file. Runs on a thread."""

    async def preview(self, context: CallContext, arguments: ChangeT) -> Preview:
        name, workspace = arguments.path, context.workspace
        path = await workspace.on_thread(name, lambda: workspace.resolve(name, may_create=self.may_create))
        plan = await workspace.on_thread(name, lambda: self._plan(context, arguments, path, MAX_PREVIEW))
        return Preview(plan.diff, plan.basis)

    async def path_meant(self, context: CallContext, arguments: ChangeT) -> str | None:
        return await context.workspace.other_reading(arguments.path, may_create=self.may_create)

    async def only_file(self, context: CallContext, arguments: ChangeT) -> str:
        name, workspace = arguments.path, context.workspace
        try:
            path = await workspace.on_thread(name, lambda: workspace.resolve(name, may_create=self.may_create))
        except ToolError:  # the call will fail in the same way
            return ""
        return str(path.relative_to(workspace.root)) * (path != workspace.root)

    async def run(self, context: CallContext, arguments: ChangeT) -> ToolOutcome:
        name, workspace = arguments.path, context.workspace
        path = await workspace.on_thread(name, lambda: workspace.resolve(name, may_create=self.may_create))
        note = await workspace.on_thread(name, lambda: workspace.reading_note(name, path))
        async with self._locks.setdefault(path, trio.Lock()):
            plan = await workspace.on_thread(name, lambda: self._plan(context, arguments, path, _RESULT_DIFF_BYTES))
            # A question that an earlier version stored has no basis, so its diff is compared.
            if context.approved not in (None, plan.basis, plan.diff):
                raise ToolError(
                    f"{name} has changed since its diff was shown for approval, so nothing was written; "
                    "read it again first"
                )
            intent = {"path": str(path), "before": plan.before, "after": plan.after}
            if plan.before != plan.after:
                await context.record_intent(intent)
                await workspace.on_thread(name, lambda: self._apply(context, name, path, plan), changes=True)
        return _result(name, intent, plan.diff, note)

    async def settle(
        self, context: CallContext, arguments: ChangeT, intent: dict[str, Any] | None
    ) -> ToolOutcome | Literal["not_done", "unknown"]:
        if intent is None:
            return "not_done"
        name, path, workspace = arguments.path, Path(intent["path"]), context.workspace
        try:
            now = await workspace.on_thread(name, lambda: _hash(_load(workspace, name, path)))
            if now == intent["after"]:
                await workspace.on_thread(name, lambda: workspace.sync_name(path))
                note = await workspace.on_thread(name, lambda: workspace.reading_note(name, path))
                return _result(name, intent, None, note)
            await workspace.on_thread(name, lambda: workspace.remove(_draft(context, path)), changes=True)
        except ToolError:
            return "unknown"
        return "not_done" if now == intent["before"] else "unknown"

    def _plan(self, context: CallContext, arguments: ChangeT, path: Path, diff_bytes: int) -> _Plan:
        name, workspace = arguments.path, context.workspace
        data = _load(workspace, name, path)
        before = _hash(data)
        if name.endswith("/"):
            raise ToolError(f"{name} names a directory, not a file")
        workspace.check_changeable(name, path)
        if before is not None:
            if context.seen_files.get(str(path), before) != before:
                raise ToolError(f"{name} has changed since you last read or wrote it; read it again first")
            if not os.access(path, os.W_OK):  # a rename would get round the file's mode
                raise ToolError(f"{name} is read-only")
        elif not self.may_create:
            raise workspace.no_such_file(name, path)
        encoding = Encoding.of(data or b"", name)
        old = None if data is None else encoding.decode(data, name)
        new = self.revise(arguments, old or "", encoding)
        data = encoding.encode(new)
        diff = unified_diff(str(path.relative_to(workspace.root)), old, new, diff_bytes)
        basis = hashlib.sha256(os.fsencode(f"{before}:{path}")).hexdigest()
        return _Plan(data, before, _hash(data), diff, basis)

    def _apply(self, context: CallContext, name: str, path: Path, plan: _Plan) -> None:
        # The lock does not hold back editors and shells, and recording the intent took time.
        moved = context.workspace.resolve(name, may_create=self.may_create) != path
        if moved or _hash(_load(context.workspace, name, path)) != plan.before:
            raise ToolError(f"{name} was changed by something else just now; read it again first")
        check_cancelled()  # the last moment at which an abort leaves the file as it was
        context.workspace.replace(path, plan.data, _draft(context, path))


def _draft(context: CallContext, path: Path) -> Path:
    """Returns the temporary file's path. It is named after the call, so that `settle` finds one that a crash left."""
    call = hashlib.sha256(printable(f"{context.session_id}:{context.idempotency_key}:{path}").encode())
    return path.with_name(f".jackline-{call.hexdigest()[:16]}.tmp")


def _load(workspace: Workspace, name: str, path: Path) -> bytes | None:
    if (file := workspace.open(name, path)) is None:
        return None
    with file:
        if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise ToolError(f"{name} is over the {MAX_FILE_BYTES >> 20} MiB that this tool can change; use bash")
    return data


def _hash(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def _result(name: str, intent: dict[str, Any], diff: str | None, note: str) -> ToolOutcome:
    files = {intent["path"]: intent["after"]}
    if intent["before"] == intent["after"]:
        return ToolOutcome(f"{name} already has this content; nothing changed.{note}", files=files)
    return ToolOutcome(f"{'Changed' if intent['before'] else 'Created'} {name}.{note}", diff=diff, files=files)
