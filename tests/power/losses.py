"""One recording, and the disks that a loss of power during it could have left."""

import json
import random
import shutil
import sys
from pathlib import Path

import trio

from .audit import RELEASED, Told, audit_backup, audit_server
from .disk import State
from .trace import History, record, snapshot
from .workload import OLD_FILES, SESSIONS

ROOT = Path(__file__).parents[2]
# For each kind of sync, a pattern for the paths that get it.
SYNCS = {
    "the store's log": r"jackline\.db-wal$",
    "a new store": r"data/jackline\.new$",
    "a file tool's bytes": r"\.jackline-\w+\.tmp$",
    "a file tool's new folder": r"/new$",
    "a long output": r"data/sessions/.*\.txt$",
    "a checkpoint": r"checkpoints/.*-wal$",
    "a fork's files": r"/workspace/",
    "an outbox": r"outbox\.jsonl$",
    "a backup": r"unfinished-backup",
}


class Recording:
    """With an odd seed, the server starts on a store that a release wrote."""

    def __init__(self, folder, seed):
        self._folder, self._disk, self._seed = folder, folder / "disk", seed
        self._was_released = seed % 2 == 1
        for session in sum(SESSIONS, []):  # noqa: RUF017
            (self._disk / "work" / session).mkdir(parents=True)
            for name, content in OLD_FILES.items():
                (self._disk / "work" / session / name).write_bytes(content)
        if self._was_released:
            (self._disk / "state/data").mkdir(parents=True)
            shutil.copy(RELEASED / "jackline.db", self._disk / "state/data")
        self._first_state = snapshot(self._disk)
        record([sys.executable, "-m", f"{__package__}.workload", folder, str(seed)], folder / "trace", cwd=ROOT)
        self._good_backups = []
        self._check_reading()

    def _history(self, unsynced=None):
        return History(self._folder / "trace", self._disk, self._first_state, self._folder / "notebook", unsynced)

    def _check_reading(self):
        """A call that the reader missed or misread shows as a difference from the real folder."""
        read, real = self._history().disk.now, State(snapshot(self._disk))
        differing = {path for path, _ in read.files().items() ^ real.files().items()}
        assert not {path for path in differing if not path.endswith("-shm")}, differing  # SQLite maps those in memory

    def faults(self, states, unsynced=None):
        """Yields None for each good state, and words for each bad one. Power fails just before a sync would end."""
        history, dice = self._history(unsynced), random.Random(self._seed)
        moments = [*history.disk.syncs, *(time + 1 for time, _ in history.notes)]
        for number in range(states):
            time, kept = dice.choice(moments), (0, 0.2, 0.5, 0.8)[number % 4]
            told = Told([json.loads(note) for when, note in history.notes if when < time])
            try:
                self._audit(history.disk.after_loss(time, dice, kept), history.disk.after_loss(time, dice, 1), told)
            except Exception as error:
                yield f"seed {self._seed}, line {time + 1} of the trace: {_words(error)}"
            else:
                yield None

    def _audit(self, files, intact, told):
        self._rebuild(files)
        backup = {path: file for path, file in files.items() if path.startswith("backups/monday")}
        assert backup or not told("backup ended"), "the backup is lost"

        async def audit():
            with trio.fail_after(60):
                await audit_server(self._folder, told, intact, was_released=self._was_released)
                if backup and backup not in self._good_backups:
                    await audit_backup(self._folder, told)
                    self._good_backups.append(backup)

        trio.run(audit)

    def _rebuild(self, files):
        """In the same place, since journals name files by their whole paths."""
        shutil.rmtree(self._disk)
        self._disk.mkdir()
        for name, (mode, content) in files.items():
            path = self._disk / name
            if isinstance(content, str):
                path.symlink_to(content)
            else:
                path.mkdir() if content is None else path.write_bytes(content)
                path.chmod(mode)


def _words(error):
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"
