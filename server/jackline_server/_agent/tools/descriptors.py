"""Opening a real path while another process may be swapping its folders for symlinks.

A path is checked as text, with its symlinks resolved. It is then opened a name at a time, each relative to the folder
before it, and no symlink is followed. So what opens is what was checked, or else the opening fails.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# With O_PATH, which only Linux has, a folder need not be readable to be passed through.
PLACE = getattr(os, "O_PATH", os.O_RDONLY) | os.O_NOFOLLOW

_KINDS = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a FIFO (named pipe)", stat.S_IFSOCK: "a socket"}


class NotRegular(OSError):
    """`strerror` says what the file is instead."""


@contextmanager
def opened_folder(path: Path, *, make_below: Path | None = None, made: list[Path] | None = None) -> Iterator[int]:
    """Gives a descriptor for `dir_fd`. Folders that are missing below `make_below` are made, and added to `made`."""
    descriptor = os.open("/", PLACE)
    try:
        for count, name in enumerate(path.parts[1:], 2):
            if make_below is not None and count > len(make_below.parts):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
                    if made is not None:
                        made.append(Path(*path.parts[:count]))
            outer, descriptor = descriptor, os.open(name, PLACE | os.O_DIRECTORY, dir_fd=descriptor)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def open_regular(path: Path) -> BinaryIO:
    """Open a file to read. Whatever is not a regular file is refused unopened, since opening it can block or act."""
    with opened_folder(path.parent) as folder:
        _require_regular(os.lstat(path.name or ".", dir_fd=folder).st_mode)
        descriptor = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        _require_regular(os.fstat(descriptor).st_mode)
    except OSError:
        os.close(descriptor)
        raise
    return open(descriptor, "rb")


def _require_regular(mode: int) -> None:
    if stat.S_ISLNK(mode):
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    if not stat.S_ISREG(mode):
        raise NotRegular(errno.EINVAL, _KINDS.get(stat.S_IFMT(mode), "a device"))
