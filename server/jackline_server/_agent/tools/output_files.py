"""Where a session keeps its long outputs, and giving them to a fork."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from jackline_disk import sync_folder, sync_name, sync_path

_NAME = re.compile(r".*-(\d+)-\d+\.txt")  # a call's key: its run, the id of the entry that made it, and its number


def output_folder(session_folder: Path) -> Path:
    return session_folder / "output"


def output_file(session_folder: Path, call_key: str) -> Path:
    return output_folder(session_folder) / f"{call_key}.txt"


def copy_outputs(source: Path, fork: Path, at: int) -> None:
    """Give a fork's folder the outputs of the calls made before the entry `at`. Blocks.

    They are hard links, which take no room and outlive the source. One that cannot be copied does not stop the fork.
    """
    with suppress(OSError):
        for file in output_folder(source).iterdir():
            if (name := _NAME.fullmatch(file.name)) and int(name[1]) < at:
                output_folder(fork).mkdir(0o700, parents=True, exist_ok=True)
                with suppress(OSError):
                    _link_or_copy(file, output_folder(fork) / file.name)
        sync_folder(output_folder(fork))
        sync_name(output_folder(fork))


def _link_or_copy(file: Path, copy: Path) -> None:
    try:
        os.link(file, copy)
    except OSError:  # not every file system has hard links
        sync_path(shutil.copy(file, copy))
