"""Ops: the edits by which replicated state changes."""

from collections.abc import Sequence
from typing import Any

from ._errors import ProtocolValidationError

Path = tuple[str | int, ...]
Op = Sequence[Any]
_Step = tuple[str, Path, Sequence[Any]]

_ARRAYS = (list, tuple)
_RESERVED = frozenset({"__proto__", "constructor", "prototype"})
# What follows the path. `int` stands for a count or an index, so never a negative one.
_OPERANDS: dict[str, tuple[type, ...]] = {
    "s": (object,),
    "d": (),
    "a": (str,),
    "t": (int,),
    "p": (int, int, list),
    "m": (list,),
}


def _refusal(reason: str) -> ProtocolValidationError:
    return ProtocolValidationError("schema", f"bad op: {reason}")


def _is_index(value: Any) -> bool:
    return type(value) is int and value >= 0


def _checked_path(path: Any) -> Path:
    if not isinstance(path, _ARRAYS):
        raise _refusal("a path is not an array")
    for step in path:
        if step in _RESERVED if type(step) is str else not _is_index(step):
            raise _refusal("a path holds a reserved key, or something that is neither text nor an index")
    return tuple(path)


class Document:
    """A value that ops change. A batch applies whole or not at all, and a value once read never changes."""

    __slots__ = ("_appended", "_path_ids", "_root")

    def __init__(self, value: Any = None) -> None:
        self._root = value
        self._path_ids: dict[int, Path] = {}
        # Appends wait here until someone looks, so that one costs the same at any length of text.
        self._appended: dict[Path, list[str]] = {}

    @property
    def value(self) -> Any:
        if self._appended:
            root = self._root
            for path, parts in self._appended.items():
                root = _with_more_text(root, path, "".join(parts))
            self._root, self._appended = root, {}
        return self._root

    def apply(self, ops: Sequence[Op]) -> None:
        """Apply one batch, in any of the wire's forms."""
        if len(ops) == 1 and type(op := ops[0]) in _ARRAYS and len(op) == 3:
            verb, where, text = op
            if verb == "a" and type(where) in _ARRAYS and type(text) is str:  # nearly every update of a stream
                self._append(_checked_path(where), text)
                return
        steps, kept_ids, new_ids = self._expand(ops)
        if len(steps) == 1 and steps[0][0] == "a":
            _, path, (text,) = steps[0]
            self._append(path, text)
        elif steps:
            edit = _Batch(self.value)
            for step in steps:
                edit.apply(*step)
            self._root = edit.root
        self._path_ids = kept_ids
        kept_ids.update(new_ids)

    def is_appending(self, path: Sequence[str | int]) -> bool:
        """Whether text was appended at this path since the value was last read."""
        return type(path) in _ARRAYS and _checked_path(path) in self._appended

    def _append(self, path: Path, text: str) -> None:
        if path not in self._appended:
            if not path:
                raise _refusal("the path is empty")
            # 0 and "0" can name the same key, and their appends must stay in order.
            aliased = any(list(map(str, other)) == list(map(str, path)) for other in self._appended)
            root = self.value if aliased or len(self._appended) > 16 else self._root
            _with_more_text(root, path, "")  # refuses a bad path now, and not when the value is read
            self._appended[path] = []
        self._appended[path].append(text)

    def _expand(self, ops: Sequence[Op]) -> tuple[list[_Step], dict[int, Path], dict[int, Path]]:
        """Check each op's shape and give it its full path. Also returns the path ids that stay, and the new ones."""
        steps: list[_Step] = []
        kept_ids = self._path_ids
        new_ids: dict[int, Path] = {}
        path: Path | None = None
        for op in ops:
            verb = op[0] if isinstance(op, _ARRAYS) and op else None
            if verb == "r" and len(op) == 2:
                steps.append(("r", (), op[1:]))
                kept_ids, new_ids, path = {}, {}, None
                continue
            if verb == "#" and len(op) == 3 and _is_index(op[1]):
                new_ids[op[1]] = _checked_path(op[2])
                continue
            if type(verb) is not str or verb not in _OPERANDS:
                raise _refusal("the verb is unknown, or has the wrong operands")
            kinds = _OPERANDS[verb]
            if len(op) == len(kinds) + 2:
                path = new_ids.get(op[1], kept_ids.get(op[1])) if type(op[1]) is int else _checked_path(op[1])
            elif len(op) != len(kinds) + 1:
                raise _refusal("the number of operands is wrong")
            if path is None:
                raise _refusal("the path id is unknown, or there is no previous path")
            operands = op[len(op) - len(kinds) :]
            for operand, kind in zip(operands, kinds, strict=True):
                if not (_is_index(operand) if kind is int else isinstance(operand, kind)):
                    raise _refusal("an operand has the wrong type")
            steps.append((verb, path, operands))
        return steps, kept_ids, new_ids


class _Batch:
    """One batch's changes, made on copies of the containers along each path."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self._copies: dict[int, Any] = {}

    def apply(self, verb: str, path: Path, operands: Sequence[Any]) -> None:
        if verb == "r":
            self.root = operands[0]
        elif verb in ("p", "m"):
            _rearrange(verb, self._container(path), operands)
        elif not path:
            raise _refusal("the path is empty")
        else:
            _change_item(verb, self._container(path[:-1]), path[-1], operands)

    def _container(self, path: Path) -> Any:
        node = self.root = self._own(self.root)
        for step in path:
            key = _key(node, step)
            child = node[key] = self._own(_item(node, key))
            node = child
        return node

    def _own(self, node: Any) -> Any:
        if id(node) in self._copies:
            return node
        if not isinstance(node, dict | list):
            raise _refusal("the path does not lead to a container")
        copy = node.copy()
        self._copies[id(copy)] = copy
        return copy


def _key(parent: Any, step: str | int) -> Any:
    if isinstance(parent, dict):
        return str(step)
    if isinstance(step, str):
        raise _refusal("a list is addressed by text")
    return step


def _item(parent: Any, key: Any) -> Any:
    if key not in parent if isinstance(parent, dict) else key >= len(parent):
        raise _refusal("the path does not exist")
    return parent[key]


def _with_more_text(node: Any, path: Path, text: str) -> Any:
    """Returns a copy of `node` with `text` appended at `path`. For a lone append, this is cheaper than a `_Batch`."""
    if not path:
        if not isinstance(node, str):
            raise _refusal("the path does not lead to text")
        return node + text
    if not isinstance(node, (dict, list)):
        raise _refusal("the path does not lead to a container")
    key, copy = _key(node, path[0]), node.copy()
    copy[key] = _with_more_text(_item(node, key), path[1:], text)
    return copy


def _change_item(verb: str, parent: Any, step: str | int, operands: Sequence[Any]) -> None:
    key = _key(parent, step)
    if isinstance(parent, dict) and verb in ("s", "d"):
        if verb == "s":
            parent[key] = operands[0]
        else:
            parent.pop(key, None)
    elif verb == "s" and key == len(parent):
        parent.append(operands[0])
    else:
        current = _item(parent, key)
        if verb == "s":
            parent[key] = operands[0]
        elif verb == "d":
            del parent[key]
        elif not isinstance(current, str):
            raise _refusal("the path does not lead to text")
        else:
            parent[key] = current + operands[0] if verb == "a" else _drop_units(current, operands[0])


def _rearrange(verb: str, items: Any, operands: Sequence[Any]) -> None:
    if not isinstance(items, list):
        raise _refusal("the path does not lead to a list")
    if verb == "p":
        index, count, inserted = operands
        items[index : index + count] = inserted
        return
    (order,) = operands
    if not all(map(_is_index, order)) or sorted(order) != list(range(len(items))):
        raise _refusal("the order is not a permutation of the list")
    items[:] = [items[index] for index in order]


def _drop_units(text: str, units: int) -> str:
    if text.isascii():
        return text[units:]
    # Half of a split pair stays as a lone surrogate, as it does in the sender's JavaScript string.
    return text.encode("utf-16-le", "surrogatepass")[2 * units :].decode("utf-16-le", "surrogatepass")
