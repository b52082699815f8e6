"""Reaching a workspace's files while another process may be swapping its folders for symlinks.

Each name is opened relative to the descriptor of its folder, and no symlink is followed.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

MAX_FILE_BYTES = 32 * 2**20  # of a larger file, a checkpoint has only the size and the time
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)  # gone, or of another kind than it just was

_ON_THE_WAY = FOLDER | getattr(os, "O_PATH", 0)  # with O_PATH, which only Linux has, it need not be readable
_UNSTORED = "?"


class Entry(NamedTuple):
    """What a name stands for in a checkpoint.

    `content` is the id of a file's bytes, a symlink's target or a folder's tree, or begins with "?" if they could not
    be stored. For a name that is left out, `mode` is 0, and `content` is empty unless it is a folder.
    """

    mode: int
    content: str
    uid: int = 0
    gid: int = 0

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_left_out(self) -> bool:
        return not self.mode

    @property
    def is_stored(self) -> bool:
        return self.content[:1] not in ("", _UNSTORED)

    @property
    def has_tree(self) -> bool:
        return self.is_stored and (self.is_folder or self.is_left_out)

    @classmethod
    def of(cls, found: os.stat_result, content: str = _UNSTORED) -> "Entry":
        return cls(found.st_mode, content, found.st_uid, found.st_gid)


LEFT_OUT = Entry(0, "")
UNLISTED = Entry(0, _UNSTORED)  # a folder that is left out, and whose names are not known


def same(one: Entry | None, other: Entry | None) -> bool:
    """What a folder holds does not count, nor does the owner."""
    if one is None or other is None:
        return one is other
    return one.mode == other.mode and (one.is_folder or one.content == other.content)


def id_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def parents(path: str) -> Iterator[str]:
    """Yields the folders above a path, innermost first, without the workspace itself."""
    while path := path.rpartition("/")[0]:
        yield path


@contextmanager
def opened(path: str, within: int | None = None) -> Iterator[int]:
    """Gives the descriptor of a folder. Its path is absolute, or else relative to `within`."""
    descriptor = os.open("/" if within is None else ".", _ON_THE_WAY, dir_fd=within)
    try:
        for name, flags in (*((name, _ON_THE_WAY) for name in path.split("/") if name), (".", FOLDER)):
            outer, descriptor = descriptor, os.open(name, flags, dir_fd=descriptor)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def changed_at(root: int, path: str) -> int:
    """Returns a path's change time, or if it is gone, that of the nearest folder above it."""
    for each in (path, *parents(path)):
        folder_path, _, name = each.rpartition("/")
        with suppress(OSError), opened(folder_path, root) as folder:
            return os.lstat(name, dir_fd=folder).st_ctime_ns
    return os.fstat(root).st_ctime_ns


def read(folder: int, name: str) -> tuple[Entry | None, bytes | None]:
    """Returns what the name stands for now, and the bytes to store for it, if there are any."""
    try:
        found = os.lstat(name, dir_fd=folder)
        if stat.S_ISLNK(found.st_mode):
            data = os.readlink(os.fsencode(name), dir_fd=folder)
            return Entry.of(found, id_of(data)), data
        if not stat.S_ISREG(found.st_mode):  # opening it could block or act
            return Entry.of(found) if stat.S_ISDIR(found.st_mode) else LEFT_OUT, None
        return _read_file(folder, name, found)
    except FileNotFoundError:
        return None, None
    except OSError as error:
        if error.errno not in (*NOT_THERE, errno.EINVAL):
            raise
        return LEFT_OUT, None


def _read_file(folder: int, name: str, found: os.stat_result) -> tuple[Entry, bytes | None]:
    unstored = Entry.of(found, f"{_UNSTORED}{found.st_size} {found.st_mtime_ns}")
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except PermissionError:
        return unstored, None
    try:
        if not stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
            return LEFT_OUT, None
        if found.st_size > MAX_FILE_BYTES:
            return unstored, None
        with open(descriptor, "rb", closefd=False) as file:
            data = file.read(found.st_size)
        return Entry.of(found, id_of(data)), data
    finally:
        os.close(descriptor)
