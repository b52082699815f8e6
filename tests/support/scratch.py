"""Folders for stores and sockets."""

import os
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path


def _parent():
    """In memory if there is room. To a killed process a sync there is as good as one to a disk, and far cheaper."""
    with suppress(OSError):
        memory = os.statvfs("/dev/shm")
        if memory.f_bavail * memory.f_frsize > 2**31 and not memory.f_flag & os.ST_NOEXEC:
            return "/dev/shm"
    return "/tmp"


PARENT = _parent()


@contextmanager
def scratch_folder():
    """Its path is short enough for a socket."""
    with tempfile.TemporaryDirectory(prefix="jl-", dir=PARENT) as name:
        yield Path(name).resolve()
