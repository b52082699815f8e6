"""Keeping stored checkpoints within their bound."""

import json
import os
from contextlib import suppress

from ._store import SUFFIX, Store, delete, lock

_SHARES = 4  # one workspace may take this fraction of the bound, so that it cannot push out all the others


def make_room(store: Store, bound: int) -> None:
    """Delete this workspace's oldest checkpoints, and then all those of the workspaces that were used longest ago."""
    if store.size > bound // _SHARES:
        while store.size > bound // _SHARES * 3 // 4 and _forget_oldest(store):
            collect(store)
        store.empty_log()
    folder, others = os.path.dirname(store.path), []
    for name in os.listdir(folder):
        if name.endswith(SUFFIX) and (path := os.path.join(folder, name)) != store.path:
            others.append((_last_use(path), _size(path) + _size(f"{path}-wal"), path))
    excess = store.size + sum(size for _, size, _ in others) - bound
    for _, size, path in sorted(others):
        if excess > 0:
            with suppress(BlockingIOError), lock(path, wait=False):
                delete(path)
                excess -= size


def _forget_oldest(store: Store) -> bool:
    """Give up the older third of the steps, but never the latest. Their rows stay, to say what became of them."""
    times = [began for (began,) in store.execute("SELECT DISTINCT began FROM steps WHERE before NOTNULL ORDER BY 1")]
    if len(times) < 2:
        return False
    forget = "UPDATE steps SET before = NULL, after = NULL, written = NULL, ended = coalesce(ended, began)"
    store.execute(f"{forget} WHERE began <= ?", times[(len(times) - 1) // 3])
    return True


def forget_unnamed_latest(store: Store) -> None:
    """Give up the latest checkpoint unless a step names it. The next one then reads every file."""
    named = "SELECT 1 FROM folders, steps WHERE path = ? AND tree IN (before, after) LIMIT 1"
    if not store.execute(named, json.dumps("")).fetchone():
        store.execute("DELETE FROM folders")
        store.seen = None


def collect(store: Store) -> None:
    """Delete the contents that neither a step nor the latest checkpoint needs."""
    tops = "SELECT before FROM steps UNION SELECT after FROM steps UNION SELECT tree FROM folders"
    pending = [tree for (tree,) in store.execute(tops) if tree is not None]
    trees, files = set(pending), set()
    while pending:
        for entry in store.tree(pending.pop()).values():
            if not entry.has_tree:
                files.add(entry.content)
            elif entry.content not in trees:
                trees.add(entry.content)
                pending.append(entry.content)
    for content in {content for (content,) in store.execute("SELECT id FROM objects")} - trees - files:
        store.execute("DELETE FROM objects WHERE id = ?", content)
    store.commit()


def _size(path: str) -> int:
    with suppress(FileNotFoundError):
        return os.stat(path).st_size
    return 0


def _last_use(store: str) -> int:
    with suppress(FileNotFoundError):
        return os.stat(f"{store}-lock").st_mtime_ns
    return 0
