"""Replacing a file so that a reader, or a crash, meets all of the old one or all of the new."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def replace_file(path: Path, data: bytes, draft: Path) -> None:
    """Write `data` to `draft`, which is beside `path`, and move it there. An error means `path` is as it was."""
    old = path.stat() if path.exists() else None
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    try:
        # The draft of a private file must never be open to others.
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
            file.write(data)
            file.flush()
            if old:
                for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(OSError):  # only root may give a file away
                        os.fchown(file.fileno(), *owner)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    for entry in (path, *new_folders):
        with suppress(OSError):  # the change is made, and not every file system can sync a folder
            descriptor = os.open(entry.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
