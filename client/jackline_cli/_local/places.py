"""Where this user's files are."""

import hashlib
import os
import stat
from pathlib import Path

import platformdirs

from jackline_protocol._advice import explain_file_error

from .._exits import Failure

_MAX_SOCKET_PATH = 103  # the smaller of Linux's and macOS's


def config_file() -> Path:
    return platformdirs.user_config_path("jackline") / "config.toml"


def state_folder() -> Path:
    return platformdirs.user_state_path("jackline")


def made_state_folder() -> Path:
    folder = state_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        remedy = "Set XDG_STATE_HOME to a folder that you can write in."
        raise Failure(f"cannot make Jackline's folder: {explain_file_error(error)}. {remedy}") from None
    return folder


def default_socket() -> Path:
    """Not in XDG_RUNTIME_DIR, which cron lacks and which goes at logout, while runs go on."""
    return short_enough(state_folder() / "jackline.sock")


def short_enough(path: Path) -> Path:
    """A socket's path, moved to a private folder in /tmp if it is too long."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        return path
    folder = Path("/tmp", f"jackline-{os.getuid()}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise Failure(f"{folder} is not a private folder of yours. Remove it, or set XDG_STATE_HOME to a short path.")
    return folder / path.name
