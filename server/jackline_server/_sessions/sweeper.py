"""Deleting all that a removed session, or a fork or an import that failed, has left in the store and the data folder.

The invariant: an incarnation stays in the store's table `removed` until its rows are erased from the store's files and
the deletion of its folders is synced. Every step can be repeated, so after a crash the next start does them again.
"""

import logging
import math
import os
import subprocess
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import trio

from jackline_disk import sync_folder

from .._hosting import Notifier
from .._store import Store, StoreError, erasing, journal, slices, staging

log = logging.getLogger("jackline")

_AT_ONCE = 100  # incarnations in a query
_GATHER = 2.0  # seconds for which removals gather, to share one erasure. Other nodes notice a removal well within it.
_REST = 4  # times as long as the last erasure took, so that a large store is not read through all the time
_RETRY_STORE = 1.0
_RETRY_FOLDERS = 60.0


class Sweeper:
    def __init__(self, store: Store, data_folder: Path, release: Callable[[Path], Awaitable[bool]]) -> None:
        """`release` deletes a session's checkpoints, given its folder, and returns whether it could."""
        self._store = store
        self._sessions, self._forks = data_folder / "sessions", data_folder / "forks"
        self._checkpoints = data_folder / "checkpoints"
        self._release = release
        # An incarnation goes through these in order.
        self._to_clear: dict[str, None] = {}
        self._to_erase: set[str] = set()
        self._to_forget: set[str] = set()
        self._in_use: set[str] = set()
        self._with_folders: set[str] = set()  # those whose folders could not be deleted yet
        self._reported: set[Path] = set()  # folders whose failed deletion was logged
        self._is_erasing = False
        self._progress = Notifier()
        self._hurry = trio.Event()

    def add(self, incarnation: str, *, in_use: bool = False) -> None:
        """With `in_use`, tasks may still write to the session's folder: add it again when they have ended."""
        (self._in_use.add if in_use else self._in_use.discard)(incarnation)
        self._to_clear[incarnation] = None
        self._progress.notify()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_clearing)
            nursery.start_soon(self._keep_erasing)

    async def finish(self) -> None:
        """Do at once what is left to do, because the server is stopping."""
        self._hurry.set()
        while self._to_clear or self._to_erase or self._is_erasing:
            await self._progress.wait()

    async def _keep_clearing(self) -> None:
        while True:
            while not self._to_clear:
                await self._progress.wait()
            some = list(islice(self._to_clear, _AT_ONCE))
            try:
                await self._clear(some)
            except StoreError:
                await trio.sleep(_RETRY_STORE)

    async def _clear(self, some: list[str]) -> None:
        for name in await self._store.read(partial(staging.with_remains, incarnations=some)):
            await slices.discard(self._store, name)
        # A fork whose commit seemed to fail may have been made after all.
        claimed = await self._store.read(partial(staging.claimed, incarnations=some))
        for name in some:
            if name not in claimed:
                await self._delete_folders(name)
                self._to_erase.add(name)
            del self._to_clear[name]
            self._progress.notify()

    async def _keep_erasing(self) -> None:
        rest = _GATHER
        while True:
            with trio.move_on_after(_RETRY_FOLDERS if self._to_forget else math.inf):
                while not self._to_erase:
                    await self._progress.wait()
            with trio.move_on_after(rest):
                await self._hurry.wait()
            self._is_erasing = True
            if cleared := set(self._to_erase):
                self._to_erase.clear()
                rest = max(_GATHER, _REST * await erasing.erase(self._store))
                self._to_forget |= cleared
            with suppress(StoreError, OSError):
                await self._forget()
            self._is_erasing = False
            self._progress.notify()

    async def _forget(self) -> None:
        for name in sorted(self._with_folders):
            await self._delete_folders(name)
        gone = sorted(self._to_forget - self._with_folders - self._to_erase - self._to_clear.keys())
        if gone and (folders := list(filter(os.path.exists, (self._sessions, self._forks, self._checkpoints)))):
            await trio.to_thread.run_sync(_sync_all, folders)
        for start in range(0, len(gone), _AT_ONCE):
            some = gone[start : start + _AT_ONCE]
            await self._store.write_slice(partial(staging.forget, incarnations=some))
            self._to_forget.difference_update(some)

    async def _delete_folders(self, name: str) -> None:
        folder, workspace = self._sessions / name, self._forks / name
        self._with_folders.add(name)
        if name in self._in_use:
            return
        if os.path.exists(folder) and await self._release(folder):
            await trio.to_thread.run_sync(_remove_tree, folder)
        self._report_if_left(folder)
        # If `forks` is a symlink, journals hold its target's path, so the query would miss a workspace that is in use.
        has_workspace = os.path.exists(workspace) and not os.path.islink(self._forks)
        if has_workspace and not await self._store.read(partial(journal.names_workspace_of, fork=name)):
            await trio.to_thread.run_sync(_remove_tree, workspace)
            self._report_if_left(workspace)
        if not os.path.exists(folder) and not (has_workspace and os.path.exists(workspace)):
            self._with_folders.discard(name)

    def _report_if_left(self, folder: Path) -> None:
        if not os.path.exists(folder):
            self._reported.discard(folder)
        elif folder not in self._reported:
            self._reported.add(folder)
            log.warning("%s belongs to a removed session, and cannot be deleted yet. It is tried again", folder)


def _sync_all(folders: Iterable[Path]) -> None:
    for folder in folders:
        sync_folder(folder)


def _remove_tree(folder: Path) -> None:
    """A command can leave folders that are read-only, or too deep for `shutil`.

    `chmod` is a last resort: it changes a file's hard links elsewhere too, and follows a symlink that it is given.
    """
    run = partial(subprocess.run, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
    with suppress(OSError):
        if run(["/bin/rm", "-rf", folder]).returncode and not folder.is_symlink():
            run(["/bin/chmod", "-Rf", "u+rwX", folder])
            run(["/bin/rm", "-rf", folder])
