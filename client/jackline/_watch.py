"""Values that change, and waiting for them to."""

import copy
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

import anyio
import anyio.lowlevel

from ._errors import JacklineError

T = TypeVar("T")


class Signal:
    """Wakes whoever waits now. Check the condition, then wait, with no await in between."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None

    async def wait(self) -> None:
        self._event = self._event or anyio.Event()
        await self._event.wait()


class Watch(Generic[T]):
    """A value that changes. `async for` gives the current one, then each later one; a slow loop skips to the latest.

    Cancelling a step of the loop loses nothing.
    """

    def __init__(self, value: T) -> None:
        self._value = value
        self._version = 0
        self._signal = Signal()
        self._ended = False
        self._error: JacklineError | None = None

    @property
    def value(self) -> T:
        """The latest value. It never changes once you hold it; do not change it yourself."""
        return self._value

    def __aiter__(self) -> AsyncIterator[T]:
        return _Changes(self)

    def _set(self, value: T) -> None:
        if value != self._value and not self._ended:
            self._value = value
            self._changed()

    def _changed(self) -> None:
        self._version += 1
        self._signal.notify()

    def _end(self, error: JacklineError | None = None) -> None:
        self._ended, self._error = True, error
        self._signal.notify()

    async def _newer_than(self, version: int) -> bool:
        """Wait for a later version. False when there will be none."""
        if self._version != version or self._ended:  # otherwise the wait below is the checkpoint
            await anyio.lowlevel.checkpoint()
        while self._version == version and not self._ended:
            await self._signal.wait()
        if self._version == version and self._error is not None:
            raise copy.copy(self._error)
        return self._version != version


class _Changes(AsyncIterator[T]):
    """Not a generator, which a cancelled step would finish for good."""

    def __init__(self, watch: Watch[T]) -> None:
        self._watch = watch
        self._seen = -1

    async def __anext__(self) -> T:
        if not await self._watch._newer_than(self._seen):
            raise StopAsyncIteration
        self._seen = self._watch._version
        return self._watch.value
