"""A small part of `make power`."""

import fcntl
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

import jackline.sync
from tests.support.servers import running_server

from .audit import RELEASED
from .losses import SYNCS, Recording
from .trace import History, record, snapshot

needs_strace = pytest.mark.skipif(shutil.which("strace") is None, reason="needs strace")


@needs_strace
@pytest.mark.parametrize("seed", [0, 1], ids=["a new store", "a released store"])
def test_nothing_that_was_acknowledged_is_lost(folder, seed):
    assert list(Recording(folder, seed).faults(20)) == [None] * 20


@needs_strace
def test_a_missing_sync_is_caught(folder):
    assert any(Recording(folder, 0).faults(100, SYNCS["the store's log"]))


@needs_strace
def test_a_recording_holds_the_copy_of_a_file_that_was_deleted_meanwhile(folder):
    """A backup can meet the removal of a session in this way."""
    (disk := folder / "disk").mkdir()
    (disk / "source").write_text("words")
    first_state = snapshot(disk)
    program = """import os, shutil
opened = os.open("source", os.O_RDONLY)
os.unlink(os.path.abspath("source"))
shutil.copyfile(f"/proc/self/fd/{opened}", "copy")"""
    record([sys.executable, "-c", program], folder / "trace", cwd=disk)
    history = History(folder / "trace", disk, first_state, folder / "notebook")
    assert history.disk.now.files() == {"copy": (0o644, b"words")}


async def test_a_store_with_an_unfinished_rollback_journal_opens(folder):
    """So it is when the first start is cut off while SQLite changes to a write-ahead log."""
    shutil.copy(RELEASED / "jackline.db", folder)
    with closing(sqlite3.connect(folder / "jackline.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = DELETE; PRAGMA cache_size = 1; BEGIN; DELETE FROM entries")
        db.execute("CREATE TABLE spilled AS SELECT zeroblob(1000000)")
        (folder / "cut").mkdir()
        for name in ("jackline.db", "jackline.db-journal"):
            shutil.copy(folder / name, folder / "cut")
    async with running_server(folder, data=str(folder / "cut")) as server, jackline.connect(server.url) as client:
        assert (await (await client.session("notes")).history()).entries


def test_on_macos_the_drive_is_asked_to_empty_its_cache(folder, jackline_serve, monkeypatch):
    url, commands = jackline_serve().url, []
    with jackline.sync.connect(url, outbox=folder / "outbox.jsonl") as client, monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        macos.setattr(fcntl, "fcntl", lambda descriptor, command: commands.append(command))
        client.call("pi.session-management", "create", {})
    assert commands == [51]


def test_an_outbox_with_zeros_among_its_last_lines_keeps_the_requests_before_them(folder, jackline_serve):
    header, *sent = (RELEASED / "outbox.jsonl").read_bytes().splitlines(keepends=True)
    (folder / "outbox.jsonl").write_bytes(header + b"".join(sent) + sent[0][:20] + bytes(512) + sent[0][40:])
    with jackline.sync.connect(jackline_serve().url, outbox=folder / "outbox.jsonl") as client:
        assert [each.args[0]["text"] for each in client.unknown_requests] == ["This arrived", "This did not"]
