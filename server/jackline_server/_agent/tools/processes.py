"""Finding and ending the processes that tool calls started, even those of a server that has died."""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    from psutil import Process

MARK_VARIABLE = "JACKLINE_PROCESS_MARK"
GRACE = 2.0
_KILL_PATIENCE = 2.0  # a process stuck in the kernel must not hold up its caller


async def end_marked(matches: Callable[[str], bool], grace: float = GRACE) -> int:
    """End the processes whose mark matches, their descendants, and the members of sessions that they lead.

    They get SIGTERM, and SIGKILL after `grace` seconds. Returns how many there were. This cannot be
    cancelled, and `matches` is called on another thread.
    """
    with trio.CancelScope(shield=True):
        # Its own limiter: waiting out the grace must neither queue behind file I/O nor hold it up.
        count = await trio.to_thread.run_sync(_end, matches, grace, limiter=trio.CapacityLimiter(1))
    return count


def _end(matches: Callable[[str], bool], grace: float) -> int:
    import psutil

    known: set[Process] = set()
    kill_time = time.monotonic() + grace
    give_up_time = kill_time + _KILL_PATIENCE
    # Look again after each round: a process can fork between being seen and being signalled.
    while found := _find(matches, known):
        polite = not known or time.monotonic() < kill_time
        known |= found
        for process in sorted(found, key=lambda process: process.pid):
            with suppress(psutil.Error):  # psutil refuses to signal an id that has been reused
                process.send_signal(signal.SIGTERM if polite else signal.SIGKILL)
                process.send_signal(signal.SIGCONT)  # a stopped process cannot act on SIGTERM
        while any(map(_is_alive, found)) and time.monotonic() < (kill_time if polite else give_up_time):
            time.sleep(0.01)
        if not polite and time.monotonic() >= give_up_time:
            break
    return len(known)


def _find(matches: Callable[[str], bool], known: "set[Process]") -> "set[Process]":
    import psutil

    table: dict[int, Process] = {}
    followers: defaultdict[int, list[Process]] = defaultdict(list)  # by parent, and by session leader
    pending: list[Process] = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            table[pid] = process = psutil.Process(pid)
            if pid != os.getpid():
                followers[os.getsid(pid)].append(process)
                if (mark := process.environ().get(MARK_VARIABLE)) is not None and matches(mark):
                    pending.append(process)
    # A leader that died in an earlier round still names its session, unless its id has a new owner.
    pending += (process for process in known if table.get(process.pid, process) == process)
    if not pending:  # the usual case, which needs no parents
        return set()
    for pid, process in table.items():
        with suppress(psutil.Error, OSError):
            if pid != os.getpid():
                followers[process.ppid()].append(process)
    found: set[Process] = set()
    while pending:
        found.add(process := pending.pop())
        pending += followers.pop(process.pid, ())
    return set(filter(_is_alive, found))


def _is_alive(process: "Process") -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
