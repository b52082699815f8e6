"""A disk that keeps only what POSIX promises, and what may be left on it after a loss of power. No I/O.

A change is safe once a sync that began after it has ended: a sync of the file for its bytes and mode, and of the folder
for a name in it. Any other change may be kept or dropped, whatever became of those around it, and a write may be torn
between sectors. Only a rename is all or nothing.
"""

import math
from dataclasses import dataclass, field

SECTOR = 512


@dataclass(eq=False)
class Node:
    """A file, folder or symlink, as it was when the recording began or when it was made."""

    mode: int
    content: bytes | dict[str, "Node"] | str


@dataclass(eq=False)
class Change:
    node: Node  # the one whose sync makes this change safe
    made_at: int = field(init=False)
    safe_at: float = field(init=False, default=math.inf)

    def apply(self, now):
        raise NotImplementedError

    def apply_in_part(self, now, dice):
        self.apply(now)


@dataclass(eq=False)
class Write(Change):
    offset: int
    data: bytes

    def apply(self, now):
        self._grown(now)[self.offset : self.offset + len(self.data)] = self.data

    def apply_in_part(self, now, dice):
        end = self.offset + len(self.data)
        content = self._grown(now)  # the size may be stored without the bytes
        for sector in range(self.offset - self.offset % SECTOR, end, SECTOR):
            if dice.random() < 0.5:
                first, last = max(sector, self.offset), min(sector + SECTOR, end)
                content[first:last] = self.data[first - self.offset : last - self.offset]

    def _grown(self, now):
        content = now[self.node].content
        content += bytes(max(0, self.offset + len(self.data) - len(content)))
        return content


@dataclass(eq=False)
class Resize(Change):
    size: int

    def apply(self, now):
        now[self.node].content = now[self.node].content[: self.size].ljust(self.size, b"\0")


@dataclass(eq=False)
class SetMode(Change):
    mode: int

    def apply(self, now):
        now[self.node].mode = self.mode


@dataclass(eq=False)
class Name(Change):
    """Gives `target` a name in the folder `node`, or with None takes the name away. A rename also has an `old` one."""

    name: str
    target: Node | None
    old: tuple[Node, str] | None = None

    def apply(self, now):
        if self.old is not None:
            now[self.old[0]].content.pop(self.old[1], None)
        if self.target is None:
            now[self.node].content.pop(self.name, None)
        else:
            now[self.node].content[self.name] = self.target


class State(dict):
    """Each node's present form, which is copied from its first form when it is needed."""

    def __init__(self, root):
        self.root = root

    def __missing__(self, node):
        copy = bytearray if isinstance(node.content, bytes) else type(node.content)
        return self.setdefault(node, Node(node.mode, copy(node.content)))

    def find(self, parts):
        node = self.root
        for name in parts:
            if not isinstance(names := self[node].content, dict) or (node := names.get(name)) is None:
                return None
        return node

    def files(self, node=None, path=""):
        """Returns {path: (mode, content)}, with folders first. Content is bytes, a symlink's text, or None."""
        found = {}
        for name, child in self[node or self.root].content.items():
            mode, content = self[child].mode, self[child].content
            if isinstance(content, dict):
                found |= {path + name: (mode, None)} | self.files(child, f"{path}{name}/")
            else:
                found[path + name] = mode, content if isinstance(content, str) else bytes(content)
        return found


class Disk:
    """The history of one folder. Times are whole numbers that only grow."""

    def __init__(self, root):
        self.now = State(root)
        self.syncs = []  # when each one ended that made something safe
        self._changes = []
        self._unsafe = {}

    def change(self, change, time):
        change.made_at = time
        change.apply(self.now)
        self._changes.append(change)
        self._unsafe.setdefault(change.node, []).append(change)

    def sync(self, node, began, ended):
        unsafe = self._unsafe.get(node, [])
        if covered := [change for change in unsafe if change.made_at < began]:
            self.syncs.append(ended)
            del unsafe[: len(covered)]
            for change in covered:
                change.safe_at = ended

    def after_loss(self, time, dice, kept):
        """The files after a loss of power just before `time`. An unsafe change is left with the chance `kept`."""
        state = State(self.now.root)
        for change in self._changes:
            if change.made_at >= time:
                break
            if change.safe_at < time or dice.random() < kept:
                change.apply(state)
            elif dice.random() < kept:
                change.apply_in_part(state, dice)
        return state.files()
