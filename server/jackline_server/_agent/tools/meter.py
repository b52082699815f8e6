"""Holding a run's confined commands, together, to the limits on processes and memory.

The kernel's limits are for one process or one sandbox, and root is exempt from the one on processes. So the server also
counts, in each sandbox's own /proc, and ends the sandbox that uses the most.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from .confinement import Confinement

if TYPE_CHECKING:
    from psutil import Process

PERIOD = 0.25  # seconds
_FIGURE = re.compile(rb"^(Threads|RssAnon|RssShmem|VmSwap):\s*(\d+)", re.M)


class _Use(NamedTuple):
    processes: int = 0  # each thread counts, as it does for the kernel
    memory: int = 0


class Meter:
    """Of one sandbox. Its methods block."""

    def __init__(self, parent: int) -> None:
        self.excess: str | None = None  # the limit for which the sandbox was ended
        self._parent = parent
        self._first: Process | None = None  # the sandbox's process 1, with which all the others end

    def read(self) -> _Use:
        import psutil

        processes = memory = 0
        with suppress(psutil.Error, OSError):
            if self._first is None:  # parents are listed before their children
                self._first = next(filter(_has_own_proc, psutil.Process(self._parent).children(recursive=True)), None)
            if self._first is None or not self._first.is_running():
                return _Use()
            folder = f"/proc/{self._first.pid}/root/proc"
            for name in filter(str.isdecimal, os.listdir(folder)):
                with suppress(OSError), open(f"{folder}/{name}/status", "rb") as status:
                    figures = {key: int(value) for key, value in _FIGURE.findall(status.read())}
                    processes += figures.pop(b"Threads", 1)
                    memory += 1024 * sum(figures.values())
        return _Use(processes, memory)

    def end(self, excess: str) -> None:
        import psutil

        self.excess = excess
        if self._first is not None:
            with suppress(psutil.Error):
                self._first.kill()


def enforce(meters: Sequence[Meter], limits: Confinement) -> None:
    """End sandboxes, the largest first, until the rest are within the limits. Blocks."""
    uses = {meter: meter.read() for meter in meters if meter.excess is None}
    while sum(use.processes for use in uses.values()) > limits.max_processes:
        largest = max(uses, key=lambda meter: uses[meter].processes)
        largest.end(f"{limits.max_processes:,} processes and threads")
        del uses[largest]
    while sum(use.memory for use in uses.values()) > limits.max_memory_bytes:
        largest = max(uses, key=lambda meter: uses[meter].memory)
        largest.end(f"{limits.max_memory_bytes >> 20:,} MiB of memory")
        del uses[largest]


def _has_own_proc(process: "Process") -> bool:
    with suppress(OSError):
        return os.stat(f"/proc/{process.pid}/root/proc/1").st_dev != os.stat("/proc").st_dev
    return False
