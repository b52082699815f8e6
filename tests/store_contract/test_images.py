"""Images are stored once, outside their entries, and nobody who reads a journal can tell."""

import base64
import hashlib
import json
from contextlib import closing

import pytest

from jackline_server._store import journal, staging
from jackline_server._store.backup import back_up
from jackline_server._store.database import Database
from jackline_server._store.errors import SessionGone
from jackline_server._store.journal import EntryRow
from jackline_server._store.move import move
from tests.store_contract.jobs import add_session, append, job, page, read, stage, uncommitted, until_blocked, write

CAT, DOG = b"cat\0\1\xff" * 1000, b"dog\0\1\xff" * 1000


@pytest.fixture
def store(store):
    add_session(store)
    return store


def image(data):
    return {"data": base64.b64encode(data).decode(), "mimeType": "image/png"}


def row(number, images):
    fields = {"id": number, "images": images, "text": "é"}
    return EntryRow(number, "user", None, json.dumps(fields, ensure_ascii=False, separators=(",", ":")))


def showing(number, *files):
    return row(number, [image(data) for data in files])


def entries(db, session="s"):
    bounds = {"after": 0, "before": 999, "limit": 999, "max_bytes": 2**30}
    return journal.read_entries(db, session, **bounds, newest_first=False, types=None, run=None)[0].entries


def holds(store, rows, session="s"):
    """Whether the journal is exactly these rows, down to the order of their fields."""
    return json.dumps(read(store, entries, session)) == json.dumps([json.loads(each.body) for each in rows])


def stored(store):
    return sorted(data for (data,) in read(store, lambda db: list(db.execute("SELECT data FROM images"))))


def test_an_image_in_many_entries_and_sessions_is_stored_once(store):
    rows = [showing(number, DOG, CAT, DOG) for number in range(1, 41)]
    append(store, *rows)
    add_session(store, "other")
    append(store, rows[0], session="other")
    assert holds(store, rows) and holds(store, rows[:1], "other")
    assert stored(store) == [CAT, DOG]
    assert read(store, lambda db: db.execute("SELECT max(length(body)) FROM entries").fetchone())[0] < 200


def test_images_of_any_other_shape_come_back_untouched(store):
    odd = ["", "QQ", "QR==", "QQ==\n", "QQ==QQ==", "é", "-_-_", 7, None, hashlib.sha256(CAT).hexdigest() + "!"]
    others = [*({"data": data, "mimeType": "image/png"} for data in odd), {"mimeType": 1}, "mimeType", [image(DOG)]]
    shapes = [*([each] for each in others), image(DOG), "mimeType", [*others, {"more": 1.0} | image(CAT), *others]]
    rows = [row(number, images) for number, images in enumerate(shapes, 1)]
    append(store, *rows)
    assert holds(store, rows)
    assert stored(store) == [CAT]


def test_an_entry_that_copies_a_stored_body_gains_no_image(store):
    append(store, showing(1, CAT))
    (body,) = read(store, lambda db: db.execute("SELECT body FROM entries").fetchone())
    copy = EntryRow(2, "user", None, body)
    append(store, copy)
    assert holds(store, [showing(1, CAT), copy])


@pytest.mark.parametrize(("newest_first", "order"), [(False, [1, 2, 3]), (True, [3, 2, 1])])
def test_the_size_of_a_page_counts_its_images(store, newest_first, order):
    append(store, *(showing(number, CAT) for number in (1, 2, 3)))
    two = 2 * len(showing(1, CAT).body.encode())
    for max_bytes, count in [(0, 1), (two - 1, 1), (two, 2)]:
        assert page(store, max_bytes=max_bytes, newest_first=newest_first) == (order[:count], True)


def test_an_image_lasts_as_long_as_a_session_or_a_fork_has_it(store):
    append(store, showing(1, CAT), showing(2, DOG, *(b"%d" % number for number in range(600))))
    add_session(store, "fork")
    write(store, staging.copy, "s", "fork", store.epoch, 0, 1)
    write(store, journal.remove_session, "s")
    assert holds(store, [showing(1, CAT)], "fork")
    assert stored(store) == [CAT]
    write(store, journal.remove_session, "fork")
    assert stored(store) == read(store, lambda db: list(db.execute("SELECT * FROM image_uses"))) == []


def test_a_discarded_import_takes_only_its_own_images_with_it(store, monkeypatch):
    monkeypatch.setattr(staging, "SLICE_ROWS", 1)
    write(store, stage, "kept", store.epoch, [showing(1, CAT)])
    write(store, staging.claim, "kept", 1)
    write(store, stage, "left", store.epoch, [showing(1, DOG, b"bird"), showing(2, CAT, DOG)])
    write(store, staging.discard_slice, "kept")
    write(store, staging.discard_slice, "left")
    assert stored(store) == [CAT, DOG]
    write(store, staging.discard_slice, "left")
    assert stored(store) == [CAT] and holds(store, [showing(1, CAT)], "kept")


def test_a_change_that_fails_leaves_no_image(store):
    def append_and_fail(db):
        journal.append(db, store.epoch, [journal.AppendEntries("s", [showing(1, CAT)], 0)])
        raise ValueError

    with pytest.raises(ValueError):
        write(store, append_and_fail)
    assert stored(store) == []


def test_images_are_in_a_backup_and_move_to_postgres(tmp_path, url, join):
    rows = [showing(1, CAT), showing(2, DOG, CAT)]
    with closing(Database(tmp_path / "data")) as original:
        add_session(original)
        append(original, *rows)
        back_up(tmp_path / "data", tmp_path / "copy")
    with closing(Database(tmp_path / "copy")) as copy:
        assert holds(copy, rows)
    move(tmp_path / "data", url)
    node = join()
    assert holds(node, rows) and stored(node) == [CAT, DOG]
    write(node, journal.remove_session, "s")
    assert stored(node) == []


@pytest.fixture
def race(postgres, join, threads):
    """Runs two jobs on two nodes. The second must wait for the first. Session "s" has the cat, and "t" is empty."""
    one, two = join(), join()
    add_session(one)
    append(one, showing(1, CAT))
    add_session(one, "t")

    def run(first, second):
        with uncommitted(threads, one, first) as earlier:
            later = threads.submit(write, two, second)
            until_blocked(postgres)
        assert earlier.result() == [None]
        later.result()

    run.node = one
    return run


def adding(session, number, data):
    return job(journal.insert_entries, session, 1, [showing(number, data)])


@pytest.mark.parametrize("step", [1, -1], ids=["add first", "remove first"])
def test_an_image_that_one_node_adds_while_another_removes_it_is_kept(race, step):
    race(*[adding("t", 1, CAT), job(journal.remove_session, "s")][::step])
    assert holds(race.node, [showing(1, CAT)], "t")


def test_two_nodes_that_add_the_same_new_image_both_succeed(race):
    race(adding("t", 1, DOG), adding("s", 2, DOG))
    assert holds(race.node, [showing(1, CAT), showing(2, DOG)]) and stored(race.node) == [CAT, DOG]


def test_an_image_is_deleted_when_two_nodes_remove_its_last_two_sessions(race):
    write(race.node, adding("t", 1, CAT))
    race(job(journal.remove_session, "s"), job(journal.remove_session, "t"))
    assert stored(race.node) == []


def test_a_fork_keeps_its_images_while_another_node_removes_its_source(race):
    race(job(staging.copy, "s", "t", 1, 0, 1), job(journal.remove_session, "s"))
    assert holds(race.node, [showing(1, CAT)], "t")


def test_a_removal_in_the_middle_of_a_read_gives_no_entry_without_its_image(join):
    reader, remover = join(), join()
    add_session(reader)
    append(reader, showing(1, CAT))

    class Overtaken:
        def __init__(self, db):
            self.db, self.page_body = db, db.page_body

        def execute(self, query, values):
            if "image_uses" in query:
                write(remover, journal.remove_session, "s")
            return self.db.execute(query, values)

    with pytest.raises(SessionGone):
        read(reader, lambda db: entries(Overtaken(db)))
