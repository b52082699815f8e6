"""Making files outlast a loss of power. It is private, and shared by the server, its helpers and the client.

A file's bytes are safe once the file is synced, and its name once its folder is. Everything here blocks.
"""

import errno
import os
import sys
from contextlib import suppress

_Path = str | os.PathLike[str]


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # its fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system has the stronger call
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_path(path: _Path, *, dir_fd: int | None = None) -> None:
    descriptor = os.open(path, os.O_RDONLY, dir_fd=dir_fd)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(path: _Path, *, dir_fd: int | None = None) -> None:
    """Does nothing if the folder cannot be read, or its file system cannot sync one."""
    try:
        sync_path(path, dir_fd=dir_fd)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.EROFS):
            raise


def sync_name(path: _Path) -> None:
    """Sync every folder above `path`, since any of them may be new, whoever made it."""
    path = os.path.realpath(path)
    while path != (folder := os.path.dirname(path)):
        sync_folder(path := folder)


def publish(draft: _Path, path: _Path) -> None:
    """Give a finished file or folder its name, so that a loss of power leaves it whole or absent."""
    sync_path(draft)
    os.replace(draft, path)
    sync_name(path)
