"""The time of the run under way, and the cutting short of its work."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from ..decisions import stops
from ..decisions.stops import Stop
from ..settings import AgentSettings
from ..state.agent_state import AgentState


class Ended(Exception):
    """Leaves a step, to end the run."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


class Paused(Exception):
    """Leaves a step, because the server is stopping."""


class RunClock:
    """An abort, `max_time` and a stopping server all reach a step through this. Waits for a person do not count."""

    def __init__(self, state: AgentState, settings: Callable[[], AgentSettings]) -> None:
        self.draining = False
        self._state = state
        self._settings = settings
        self._changed = trio.Event()
        self._scopes: dict[trio.CancelScope, bool] = {}  # with whether a stopping server cancels each
        self._started = 0.0  # moved later by each wait for a person
        self._waiting_since: float | None = None

    def start(self) -> None:
        """A run that an earlier server began keeps the time that it has used."""
        self._started = trio.current_time() - self._state.current_run.worked_ms / 1000

    def drain(self) -> None:
        self.draining = True
        self.notice_change()

    def notice_change(self) -> None:
        """The state has changed, perhaps by an abort, an answer or a new `max_time`."""
        self._changed.set()
        self._changed = trio.Event()
        self._update_scopes()

    @property
    def out_of_time(self) -> bool:
        return (trio.current_time() if self._waiting_since is None else self._waiting_since) >= self._deadline()

    def interruption(self) -> Stop | None:
        return stops.interruption(self._state.current_run, self._settings(), out_of_time=self.out_of_time)

    def check(self) -> None:
        """Raises `Ended` or `Paused` unless the run may go on."""
        if stop := self.interruption():
            raise Ended(stop)
        if self.draining:
            raise Paused

    @contextmanager
    def interruptible(self, *, by_drain: bool) -> Iterator[trio.CancelScope]:
        """Cancelled by an abort, and when the run's time is up."""
        with trio.CancelScope() as scope:
            self._scopes[scope] = by_drain
            self._update_scopes()
            try:
                yield scope
            finally:
                del self._scopes[scope]

    async def wait(self, doze: Callable[[], Awaitable[None]] | None, seconds: float) -> None:
        """Wait for the state's next change, with the run's time stopped. `doze` waits in place of the clock.

        Raises as `check` does after an abort, or when the server stops.
        """
        if self._state.current_run.aborting or self.draining:
            self.check()
        since = self._waiting_since = trio.current_time()
        try:
            with self.interruptible(by_drain=True), trio.move_on_after(seconds):
                await (doze or self._changed.wait)()
        finally:
            self._started += trio.current_time() - since
            self._waiting_since = None
            self._update_scopes()

    def _deadline(self) -> float:
        return self._started + (self._settings().max_time or math.inf)

    def _update_scopes(self) -> None:
        for scope, by_drain in self._scopes.items():
            scope.deadline = self._deadline() if self._waiting_since is None else math.inf
            if self._state.current_run.aborting or (by_drain and self.draining):
                scope.cancel()
