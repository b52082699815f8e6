"""Replicated state, on the side that changes it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from jackline_protocol._codec import append_update, state_update
from jackline_protocol._ops import Document, Op

Path = Sequence[str | int]
Observer = Callable[[Sequence[Op]], None]


class Subscriber(Protocol):
    def push(self, update: bytes) -> None:
        """Take one update, encoded already."""

    def needs_time(self) -> bool: ...

    async def drained(self) -> None: ...


class State:
    """A JSON value that subscribers mirror. Assign it to a public attribute of a service in `__init__`.

    Each call that changes it is one update. Values given to it, and `value` itself, must not be changed afterwards.
    """

    __slots__ = ("_document", "_name", "_observers", "_sequence", "_subscriptions")

    def __init__(self, value: Any) -> None:
        self._document = Document(value)
        self._sequence = 0
        self._name = "state"
        self._subscriptions: dict[Subscriber, None] = {}
        self._observers: tuple[Observer, ...] = ()

    @property
    def value(self) -> Any:
        return self._document.value

    def set(self, path: Path, value: Any) -> None:
        """Set a key or an index. The empty path replaces the whole value."""
        self.apply([("s", path, value) if path else ("r", value)])

    def append(self, path: Path, text: str) -> None:
        """Add to a string, at a cost that does not grow with its length."""
        if type(text) is str and self._document.is_appending(path):  # then the path is known to be good
            self._commit([("a", path, text)], append_update(self._name, self._sequence + 1, tuple(path), text))
        else:
            self.apply([("a", path, text)])

    def apply(self, ops: Sequence[Op]) -> None:
        """Make several changes, written as the wire's ops with full paths, in one update. A bad op changes nothing."""
        self._commit(ops, state_update(self._name, self._sequence + 1, ops))

    def _commit(self, ops: Sequence[Op], update: bytes) -> None:
        self._document.apply(ops)
        self._sequence += 1
        for subscription in self._subscriptions:
            subscription.push(update)
        for observer in self._observers:
            observer(ops)

    def _add(self, subscription: Subscriber) -> None:
        self._subscriptions[subscription] = None

    def _remove(self, subscription: Subscriber) -> None:
        del self._subscriptions[subscription]


class StateFeed:
    """The server's side of a `State`: who hears of its updates. Any number may be made for one state."""

    __slots__ = ("_state",)

    def __init__(self, state: State) -> None:
        self._state = state

    @property
    def sequence(self) -> int:
        return self._state._sequence

    @property
    def subscribers(self) -> Iterable[Subscriber]:
        return self._state._subscriptions

    def publish_as(self, name: str) -> None:
        self._state._name = name

    def add(self, subscriber: Subscriber) -> None:
        self._state._add(subscriber)

    def remove(self, subscriber: Subscriber) -> None:
        self._state._remove(subscriber)

    def observe(self, observer: Observer) -> None:
        self._state._observers += (observer,)

    def ignore(self, observer: Observer) -> None:
        self._state._observers = tuple(each for each in self._state._observers if each != observer)

    def snapshot(self) -> dict[str, Any]:
        return {
            "name": self._state._name,
            "kind": "state",
            "sequence": self.sequence,
            "ops": [["r", self._state.value]],
        }
