"""Copying a data folder while its server works. Everything here blocks."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from jackline_disk import publish, sync_path
from jackline_disk.pages import wipe_whole
from jackline_protocol._advice import explain_file_error

from . import staging
from .database import FILE_NAME, SqliteSql, inspect, read_only
from .errors import StoreError
from .schema import latest_version, version_of

COMMANDS_TMP = "sandbox-tmp"  # in a session's folder. Confined commands control it, so it is not safe to copy.


def back_up(folder: Path, target: Path) -> int:
    """Make `target` a data folder, whole or not at all. Returns how many sessions it holds."""
    source = folder / FILE_NAME
    if not source.exists():
        raise StoreError(f"there is no store in {folder}. Name its folder with --data.")
    if os.path.lexists(target):
        raise StoreError(f"{target} exists, and a backup replaces nothing. Name a new folder.")
    if target.resolve().is_relative_to(folder.resolve()):
        raise StoreError(f"{target} is inside the folder that it would copy. Name a place outside {folder}.")
    try:
        inspect(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="unfinished-backup-", dir=target.parent) as name:
            draft = Path(name, "data")
            draft.mkdir(0o700)
            incarnations = _copy_store(source, draft / FILE_NAME)
            wipe_whole(draft / FILE_NAME)
            for incarnation in incarnations:
                _copy_files(folder / "sessions" / incarnation, draft / "sessions" / incarnation)
            for path in draft.rglob("*"):
                if not path.is_symlink():
                    sync_path(path)
            publish(draft, target)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(
            f"cannot copy {folder} to {target}: {explain_file_error(error)}. No backup was made."
        ) from error
    return len(incarnations)


def _copy_store(source: Path, path: Path) -> list[str]:
    path.touch(0o600)
    with (
        closing(read_only(source)) as live,
        closing(sqlite3.connect(path, isolation_level=None, factory=SqliteSql)) as copy,
    ):
        live.backup(copy)  # in one step, so from one snapshot; writers do not wait for it
        if copy.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
            raise StoreError(f"the store {source} is damaged and was left untouched. No backup was made.")
        copy.execute("PRAGMA journal_mode = DELETE")
        # The copy will lack later receipts, so it must never answer for the original.
        copy.execute("UPDATE server SET id = NULL")
        copy.execute("DROP TABLE IF EXISTS moved")
        if version_of(copy) == latest_version():  # an older server removes a session in one commit
            _discard_remains(copy)
        return [incarnation for (incarnation,) in copy.execute("SELECT incarnation FROM sessions")]


def _discard_remains(copy: SqliteSql) -> None:
    """The server may still be deleting a removed session, which must not live on in a backup."""
    copy.execute("PRAGMA secure_delete = ON")
    copy.execute("BEGIN")
    for incarnation in staging.removed(copy):
        while staging.discard_slice(copy, incarnation):
            pass
    copy.execute("COMMIT")


def _copy_files(source: Path, target: Path) -> None:
    with suppress(FileNotFoundError):  # never made, or deleted meanwhile
        if source.is_symlink() or source.is_file():
            shutil.copy2(source, target, follow_symlinks=False)
        elif source.is_dir():
            target.mkdir(0o700, parents=True)
            for child in source.iterdir():
                if child.name != COMMANDS_TMP:
                    _copy_files(child, target / child.name)
