"""Ending processes. One reaper works for all sessions, in rounds that share a thread and a `Census`.

Each request has its own grace, and is answered in the round that finds nothing left of it, so no request waits for
another's processes. The reaper has no task of its own: the caller that has waited longest runs the rounds.
"""

import signal
import threading
import time
from collections.abc import Callable, Set

import trio

from .census import Census, Seen

GRACE = 2.0
_KILL_PATIENCE = 2.0  # a process stuck in the kernel must not hold up its caller
_BLIND_PATIENCE = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.2
# Turns of the event loop between two callers' returns. A client's call takes about as many, so it is delayed by the
# clean-up of about one ended command.
_TURNS_APART = 6

Marks = Set[str] | Callable[[str], bool]


class _Ending:
    """One request. Times are real ones, since processes know no other clock."""

    def __init__(self, marks: Marks, grace: float) -> None:
        self.marks = marks
        self.known: dict[int, Seen] = {}
        self.due = 0.0  # when to look at it next
        self.is_over = False
        self.woken = trio.Event()  # it is over, or its caller is to run the rounds
        self._awaited: list[Seen] = []
        self._pause = _FIRST_PAUSE
        self._deadline = time.monotonic() + grace
        self._killing = False

    def needs_census(self, now: float) -> bool:
        """Returns False, and puts the next look off, while a process that was signalled still has time."""
        while self._awaited and not self._awaited[-1].is_alive():
            self._awaited.pop()
        if not self._awaited or now >= self._deadline:
            return True  # even if all are gone: a process can fork between being seen and being signalled
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        self.due = min(now + self._pause, self._deadline)
        return False

    def put_off(self, now: float) -> None:
        """No census could be taken. Try again soon, but not for ever."""
        self.due, self.is_over = now + _LONGEST_PAUSE, now >= self._deadline + _BLIND_PATIENCE

    def advance(self, census: Census, now: float) -> None:
        found = self._find(census)
        if self.known and now >= self._deadline:
            self.is_over = self._killing
            self._killing, self._deadline = True, now + _KILL_PATIENCE
        elif self.known:
            found = [each for each in found if each.is_alive()]  # an orphan may stay a zombie for ever
        for each in found:
            each.signal(signal.SIGKILL if self._killing else signal.SIGTERM)
            each.signal(signal.SIGCONT)  # a stopped process cannot act on SIGTERM
            self.known[each.pid] = each
        self.is_over |= not found
        self._awaited, self._pause, self.due = found, _FIRST_PAUSE, now + _FIRST_PAUSE

    def _find(self, census: Census) -> list[Seen]:
        marks = filter(self.marks, census.marked) if callable(self.marks) else self.marks
        return census.family(marks, self.known.values())


class _Look(_Ending):
    """Asks whether any marked process exists. It shares the endings' census, and sends no signal."""

    found_none = False

    def advance(self, census: Census, now: float) -> None:
        self.found_none, self.is_over = not self._find(census), True


class _Reaper:
    def __init__(self) -> None:
        self.children: dict[trio.Process, str] = {}
        self._endings: dict[_Ending, None] = {}  # the oldest first; one for each waiting caller
        # Callers return one at a time. Hundreds at once would make every client wait for what they do next.
        self.turnstile = trio.StrictFIFOLock()
        self._arrived = threading.Event()
        self._thread = trio.CapacityLimiter(1)  # its own: ending must neither queue behind file I/O nor hold it up

    async def end(self, ending: _Ending) -> None:
        self._endings[ending] = None
        self._arrived.set()
        try:
            if len(self._endings) > 1:
                await ending.woken.wait()
            while ending in self._endings:
                await self._round()
        finally:
            self._endings.pop(ending, None)
            if self._endings:
                next(iter(self._endings)).woken.set()

    async def _round(self) -> None:
        self._arrived.clear()
        # Until a child is reaped, no other process can have its id.
        self.children = {child: mark for child, mark in self.children.items() if child.poll() is None}
        leaders = {child.pid: mark for child, mark in self.children.items()}
        endings = list(self._endings)
        await trio.to_thread.run_sync(self._sweep, endings, leaders, limiter=self._thread)
        for ending in endings:
            if ending.is_over:
                del self._endings[ending]
                ending.woken.set()

    def _sweep(self, endings: list[_Ending], leaders: dict[int, str]) -> None:
        now = time.monotonic()
        if ready := [each for each in endings if each.due <= now and each.needs_census(now)]:
            # A test of marks may also match what another request is ending, so it needs those marks read.
            by_test = any(callable(each.marks) for each in ready)
            try:
                census = Census(leaders, () if by_test else {pid for each in endings for pid in each.known})
            except OSError:
                census = None
            now = time.monotonic()
            for each in ready:
                if census is None:
                    each.put_off(now)
                else:
                    each.advance(census, now)
        if not any(each.is_over for each in endings):
            self._arrived.wait(min(each.due for each in endings) - time.monotonic())


_current = trio.lowlevel.RunVar[_Reaper | None]("reaper", None)


def _reaper() -> _Reaper:
    if (reaper := _current.get()) is None:
        _current.set(reaper := _Reaper())
    return reaper


def adopt(child: trio.Process, mark: str) -> None:
    """Note a child that leads a session, so that looking for other marks can pass over that session."""
    _reaper().children[child] = mark


async def any_marked(marks: Marks) -> bool:
    """Whether `end_marked` would find a process. True if there is no telling. This cannot be cancelled."""
    look = _Look(marks, 0)
    with trio.CancelScope(shield=True):
        await _reaper().end(look)
    return not look.found_none


async def end_marked(marks: Marks, grace: float = GRACE) -> int:
    """End the processes that have one of `marks`, their descendants, and the members of sessions that they lead.

    They get SIGTERM, and SIGKILL after `grace` seconds. Returns how many there were. This cannot be cancelled.
    `marks` may be a test, which is called on another thread.
    """
    ending = _Ending(marks, grace)
    with trio.CancelScope(shield=True):
        await _reaper().end(ending)
        async with _reaper().turnstile:
            for _ in range(_TURNS_APART):
                await trio.lowlevel.checkpoint()
    return len(ending.known)
