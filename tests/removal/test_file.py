"""SQLite's file: the copies that its rearranged pages keep, its size, and the rewriting of a released store."""

import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

from jackline_disk import pages
from jackline_server._store import Store, erasing, journal
from jackline_server._store.database import Database
from tests.store_contract.jobs import add_session, entry, job, page, write
from tests.store_contract.test_upgrade import RELEASE

SESSIONS = 100


def interleaved(database, seed):
    """Sessions whose entries share pages. Each entry repeats its session's name."""
    chance, names, ends = random.Random(seed), [f"mark{number:03}" for number in range(SESSIONS)], {}
    for name in names:
        add_session(database, name)

    def fill(db):
        for name in chance.choices(names, k=60 * SESSIONS):
            ends[name] = ends.get(name, 0) + 1
            journal.insert_entries(db, name, 1, [entry(ends[name], text=f"<{name}>" * chance.randrange(5, 60))])

    write(database, fill)
    return names


def marks_in(database):
    content = os.pread(database.descriptor, 2**30, 0) + database.path.with_name("jackline.db-wal").read_bytes()
    return {mark.decode() for mark in re.findall(rb"<(mark\d+)>", content)}


def is_sound(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("wipes", [True, False])
async def test_rearranged_pages_keep_no_copy_of_a_deleted_row(tmp_path, monkeypatch, wipes):
    """Without the wiping some do, which shows that the search can find them."""
    monkeypatch.setattr(erasing, "_WIPED_AT_ONCE", 16)
    if not wipes:
        monkeypatch.setattr(pages, "wipe", lambda *_: None)
    with closing(Database(tmp_path)) as database:
        names, store = interleaved(database, 1), Store(database)
        for name in names[:70]:
            write(database, journal.remove_session, name)
        kept = [page(database, name) for name in names[85:]]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(store.serve)
            async with trio.open_nursery() as meanwhile:
                meanwhile.start_soon(erasing.erase, store)
                for name in names[70:85]:  # these rearrange pages between the slices
                    await store.write_slice(job(journal.remove_session, name))
            nursery.cancel_scope.cancel()
        assert marks_in(database).isdisjoint(names[:70]) == wipes
        assert [page(database, name) for name in names[85:]] == kept
    assert is_sound(tmp_path / "jackline.db")


async def test_other_sessions_commit_between_the_slices_of_an_erasure(tmp_path, monkeypatch):
    monkeypatch.setattr(erasing, "_WIPED_AT_ONCE", 16)
    monkeypatch.setattr(erasing, "_RETURNED_AT_ONCE", 16)
    with closing(Database(tmp_path)) as database:
        names, store, sizes = interleaved(database, 1), Store(database), []
        for name in names[:50]:
            write(database, journal.remove_session, name)

        def rename(db):
            journal.rename_session(db, names[-1], str(len(sizes)))
            return db.execute("PRAGMA page_count").fetchone()[0]

        async def keep_writing():
            while True:
                sizes.append(await store.write(rename))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(store.serve)
            nursery.start_soon(keep_writing)
            await erasing.erase(store)
            nursery.cancel_scope.cancel()
    assert len(set(sizes)) > 3, "it commits while the file shrinks"
    assert sizes.count(min(sizes)) > 10, "and while the file is wiped"


def test_wiping_changes_no_row_of_any_kind_of_page(tmp_path):
    chance, path = random.Random(2), tmp_path / "any.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript("PRAGMA auto_vacuum = 2; CREATE TABLE t (k, v); CREATE INDEX i ON t (k)")
        # A long value's pages look like a table's pages from their fifth byte on.
        rows = [(chance.randbytes(90), b"\x0d\0\0\0\0\x0f\0" * chance.choice([3, 40, 2000])) for _ in range(1500)]
        db.executemany("INSERT INTO t VALUES (?, ?)", rows)
        db.execute("DELETE FROM t WHERE rowid % 3 = 0")
        db.commit()
        expected = list(db.iterdump())
    before = path.read_bytes()
    pages.wipe_whole(path)
    assert len(before) > 1000 * pages.PAGE and path.read_bytes() != before and is_sound(path)
    with closing(sqlite3.connect(path)) as db:
        assert list(db.iterdump()) == expected


@pytest.fixture
def released(tmp_path):
    """A released store with some more entries, and with the text of a removed session in its free pages."""
    shutil.copy(RELEASE / "jackline.db", tmp_path)
    with closing(sqlite3.connect(tmp_path / "jackline.db", isolation_level=None)) as db:
        db.executescript("PRAGMA secure_delete = OFF; BEGIN")
        for name, text in (("kept", "k" * 3000), ("gone", "<mark000>" * 300)):
            db.executemany(
                "INSERT INTO entries VALUES (?, ?, 1, ?, ?, ?)", [(name, *entry(n, text=text)) for n in range(1, 1001)]
            )
        db.commit()
        db.execute("DELETE FROM entries WHERE incarnation = 'gone'")
    return tmp_path


def can_shrink(folder):
    with closing(sqlite3.connect(folder / "jackline.db")) as db:
        assert db.execute("SELECT count(*) FROM entries WHERE incarnation = 'kept'").fetchone() == (1000,)
        return is_sound(folder / "jackline.db") and db.execute("PRAGMA auto_vacuum").fetchone() == (2,)


def test_a_released_store_loses_what_was_removed_from_it_and_can_shrink(released):
    size = (released / "jackline.db").stat().st_size
    with closing(Database(released)) as database:
        assert marks_in(database) == set()
        assert sum(path.stat().st_size for path in released.iterdir()) < 0.6 * size
    assert can_shrink(released)


# A limit on the size of files stands for the disk. A write past it fails, or with `kill` ends the process there.
LIMITED = """
import logging, pathlib, resource, signal, sys
from jackline_server._store import database

def let_shrink(db, path, really=database.let_shrink):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if sys.argv[3] == "kill" else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    really(db, path)

database.let_shrink = let_shrink
database.Database(pathlib.Path(sys.argv[1]))
"""


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("limit", [1_000_000, 4_280_000], ids=["in the copy", "in the log"])
def test_a_rewriting_that_is_cut_short_loses_nothing_and_is_done_at_the_next_start(released, fault, limit):
    done = subprocess.run([sys.executable, "-c", LIMITED, released, str(limit), fault], capture_output=True, text=True)
    assert done.returncode == (-signal.SIGXFSZ if fault == "kill" else 0), done.stderr
    assert ("the store cannot be rewritten" in done.stderr) == (fault == "full")
    if fault == "kill":
        assert ((released / "jackline.db-wal").stat().st_size == limit) == (limit > 1_000_000)
    assert not can_shrink(released)
    Database(released).close()
    assert can_shrink(released)


async def test_a_store_with_no_room_to_be_rewritten_is_served_as_it_is(released, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda path, usage=shutil.disk_usage: usage(path)._replace(free=2**20))
    with closing(Database(released)) as database:
        add_session(database, "new")
        write(database, journal.remove_session, "new")
        async with trio.open_nursery() as nursery:
            nursery.start_soon((store := Store(database)).serve)
            await erasing.erase(store)
            nursery.cancel_scope.cancel()
    assert "it needs 9 MiB of free space" in caplog.text
    assert not can_shrink(released)


def test_the_search_for_a_forks_workspace_reads_only_its_index(tmp_path):
    with closing(Database(tmp_path)) as database:
        interleaved(database, 1)
        steps = []
        database._db.set_progress_handler(lambda: steps.append(1), 100)
        assert not write(database, journal.names_workspace_of, "abc")
    assert len(steps) < 3
