"""Binding a Unix socket that only its owner can reach."""

import errno
import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jackline_protocol._advice import explain_file_error

from .listener import ListenError


@contextmanager
def unix_socket(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listening:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _locked(path.parent):
                _remove_if_stale(path)
                listening.bind(str(path))
                path.chmod(0o600)  # nobody can connect before `listen`
                listening.listen(4096)
                ours = path.stat()
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG or "path too long" in str(error):  # Python's own check has no errno
                raise ListenError(f"the socket path {path} is too long. Use one of at most 103 bytes.") from error
            cause = explain_file_error(error)
            raise ListenError(f"cannot listen on {path}: {cause}. Name another path with --listen.") from error
        try:
            yield listening
        finally:
            with suppress(OSError):
                if os.path.samestat(path.stat(), ours):
                    path.unlink()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep two servers that start together from each taking the other's socket for stale."""
    descriptor = os.open(folder / ".jackline.lock", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _remove_if_stale(path: Path) -> None:
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(mode):
        raise ListenError(f"{path} exists and is not a socket. Move it away, or name another path with --listen.")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
        except BlockingIOError:  # alive, with a full queue
            pass
    raise ListenError(f"another server is already listening on {path}. Stop it, or name another path with --listen.")
