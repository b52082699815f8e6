"""What both stores do alike."""

import random
from contextlib import closing

import pytest

from jackline_server._store import journal, receipts, staging, tokens
from jackline_server._store.database import Database
from jackline_server._store.errors import SessionExists, SessionGone
from jackline_server._store.journal import Checkpoint
from jackline_server._store.receipts import KeyTaken
from jackline_server._store.tokens import TokenRow
from tests.store_contract.jobs import DONE, TICKET, add_session, append, entry, job, page, read, stage, take, write


@pytest.fixture(params=["sqlite", "postgres"])
def reopen(request, tmp_path):
    return (lambda: Database(tmp_path)) if request.param == "sqlite" else request.getfixturevalue("join")


@pytest.fixture
def store(reopen):
    with closing(reopen()) as store:
        yield store


def test_the_id_and_the_data_outlast_an_epoch(reopen):
    with closing(reopen()) as first:
        add_session(first)
        append(first, entry(1))
    with closing(reopen()) as second:
        assert (second.server_id, second.first_epoch, second.epoch) == (first.server_id, first.epoch, first.epoch + 1)
        assert read(second, journal.active_sessions) == ["s"]
        write(second, journal.set_inactive, "s", journal.Summary())
        assert read(second, journal.active_sessions) == []
        assert page(second) == ([1], False)


def test_any_text_comes_back_as_it_went_in(store):
    texts = ["a\0b", "a", "a\1\3b", "\1", "\1\2", "\0\1\0", "%s ? ' \\ $1", "é😀\uffff"]
    for text in texts:
        add_session(store, text, name=text)
        append(store, entry(1, text, text, text), session=text)
        assert page(store, text, types=[text], run=text) == ([1], False)
    assert [(row.id, row.name) for row in read(store, journal.latest_sessions, 99)] == [(t, t) for t in texts[::-1]]


def test_a_job_that_fails_is_undone_alone(store):
    def rename_and_fail(db):
        journal.rename_session(db, "s", "undone")
        raise ValueError

    def fence(attempt):
        return job(receipts.fence, TICKET._replace(attempt=attempt))

    def break_a_constraint(db):
        db.execute("INSERT INTO removed VALUES ('x'), ('x')")

    add_session(store, name="kept")
    jobs = [rename_and_fail, fence("a"), rename_and_fail, break_a_constraint, fence("b")]
    assert [isinstance(outcome, Exception) for outcome in store.run([], jobs)] == [True, False, True, True, False]
    assert read(store, journal.find_session, "s").name == "kept"
    assert all(read(store, receipts.look_up, TICKET._replace(attempt=attempt)) for attempt in "ab")
    with pytest.raises(SessionExists):
        add_session(store)


def test_a_journal_grows_only_at_its_end_and_is_read_in_pages(store):
    long = random.Random(1).randbytes(4000).hex()
    add_session(store)
    append(store, entry(1, "a", long, "é" * 100), entry(2, "b", long + "x"), entry(3, "a"), entry(4, "b", long))
    for misplaced in (4, 6):
        with pytest.raises(SessionGone):
            append(store, entry(misplaced))
    assert page(store, after=1, before=4) == ([2, 3], False)
    assert page(store, newest_first=True, limit=2) == ([4, 3], True)
    assert page(store, run=long) == ([1, 4], False)
    assert page(store, types=["b"]) == ([2, 4], False)
    assert page(store, types=[]) == ([], False)
    two = 200 + 2 * len(entry(1).body)
    assert [page(store, max_bytes=size) for size in (0, two - 1, two)] == [([1], True), ([1], True), ([1, 2], True)]
    write(store, staging.copy, "s", "fork", store.epoch, 0, 2)
    assert page(store, "fork") == ([1, 2], False)


def test_a_key_is_taken_once_and_never_by_a_fenced_attempt(store):
    assert write(store, receipts.fence, TICKET).state == "fenced"
    with pytest.raises(KeyTaken):
        write(store, take, TICKET, DONE)
    second, third = TICKET._replace(attempt="second"), TICKET._replace(attempt="third")
    write(store, take, second, DONE._replace(attempt="second", state="started", result=None))
    write(store, receipts.release, second)
    assert read(store, receipts.look_up, second).state == "fenced"
    write(store, take, third, DONE._replace(attempt="third"))
    assert write(store, receipts.fence, third) == DONE._replace(attempt="third")
    with pytest.raises(KeyTaken):
        write(store, take, TICKET._replace(attempt="fourth"), DONE)
    write(store, take, TICKET._replace(principal="you"), DONE)


def test_a_removed_session_leaves_nothing(store):
    token = TokenRow("t", "hash", "me", "viewer", "s", "s", 2**41, None, store.epoch)
    add_session(store)
    append(store, entry(1))
    for number in (1, 2):
        write(store, journal.write_checkpoint, "s", Checkpoint(number, "{}"))
    write(store, tokens.add, token)
    write(store, take, TICKET, DONE._replace(state="started", result=None, incarnation="s"))
    assert read(store, journal.read_checkpoint, "s") == (2, "{}")
    assert read(store, tokens.since, store.first_epoch) == [token]
    for step in (journal.remove_session, receipts.erase, tokens.remove_of_session):
        write(store, step, "s")
    write(store, receipts.finish, TICKET, "committed", b"late")
    assert read(store, receipts.look_up, TICKET)[2:4] == ("erased", None)
    assert (page(store), read(store, journal.read_checkpoint, "s")) == (([], False), None)
    assert (read(store, tokens.since, 0), read(store, staging.removed)) == ([], ["s"])
    with pytest.raises(SessionGone):
        write(store, tokens.add, token)


def test_only_unclaimed_uploads_are_discarded(store, monkeypatch):
    monkeypatch.setattr(staging, "SLICE_ROWS", 2)
    for name in ("kept", "left"):
        write(store, stage, name, store.epoch, [entry(1), entry(2), entry(3)])
    write(store, staging.claim, "kept", 3)
    assert [write(store, staging.discard_slice, name) for name in ("kept", "left")] == [False, True]
    assert (page(store, "kept")[0], page(store, "left")[0]) == ([1, 2, 3], [3])
    with pytest.raises(SessionGone):
        write(store, staging.claim, "left", 3)
