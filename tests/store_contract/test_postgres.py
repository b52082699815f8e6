"""What only a shared store meets: other nodes, and a link that fails."""

from contextlib import closing

import pytest

from jackline_server._cluster import leases
from jackline_server._store import journal, postgres_schema, receipts
from jackline_server._store.errors import CommitUnknown, LeaseLost, SessionGone, StoreError
from jackline_server._store.receipts import KeyTaken
from tests.store_contract.jobs import (
    DONE,
    TICKET,
    add_session,
    append,
    entry,
    job,
    page,
    read,
    take,
    uncommitted,
    until_blocked,
    write,
)


def expire(postgres, url, node):
    with postgres.connect(url) as db:
        db.execute("UPDATE nodes SET expires_at = now() WHERE epoch = %s", (node.epoch,))


def test_a_fence_and_a_commit_on_two_nodes_never_both_win(postgres, join, threads):
    one, two = join(), join()
    with uncommitted(threads, one, job(take, TICKET, DONE)):
        fenced = threads.submit(write, two, receipts.fence, TICKET)
        until_blocked(postgres)
    assert fenced.result() == DONE

    three, other = join(), TICKET._replace(key="other")
    with uncommitted(threads, two, job(receipts.fence, other)):
        taken = threads.submit(write, three, take, other, DONE)
        until_blocked(postgres)
    assert isinstance(taken.exception(), KeyTaken)


def test_batches_that_lock_in_opposite_orders_both_commit(join, threads):
    a, b = job(receipts.fence, TICKET), job(receipts.fence, TICKET._replace(key="other"))
    with uncommitted(threads, join(), a, b) as one, uncommitted(threads, join(), b, a) as two:
        pass
    assert [receipt.state for receipt in one.result() + two.result()] == ["fenced"] * 4


def test_a_result_is_erased_with_a_session_that_another_node_is_removing(postgres, join, threads):
    one, two = join(), join()
    add_session(one)
    write(one, take, TICKET, DONE._replace(state="started", result=None, incarnation="s"))
    with uncommitted(threads, two, lambda db: (journal.remove_session(db, "s"), receipts.erase(db, "s"))):
        finished = threads.submit(write, one, receipts.finish, TICKET, "committed", b"private")
        until_blocked(postgres)
    finished.result()
    assert read(one, receipts.look_up, TICKET)[2:4] == ("erased", None)


def test_a_session_has_one_owner_until_it_lets_go_or_its_lease_ends(postgres, url, join):
    old, new = join(), join()
    add_session(new)
    append(new, entry(1))
    assert write(new, leases.renew, new.epoch, 60, "there")
    assert write(old, leases.claim, "s", old.epoch) == (new.epoch, "there", new.secret)
    assert read(old, leases.orphans) == []
    write(new, leases.release, "s", new.epoch)
    assert write(old, leases.claim, "s", old.epoch).epoch == old.epoch
    append(old, entry(2))
    with pytest.raises(SessionGone):
        append(new, entry(3))

    expire(postgres, url, old)
    with pytest.raises(LeaseLost):
        append(old, entry(3))
    assert not read(old, leases.renew, old.epoch, 60, "")
    assert read(new, leases.orphans) == ["s"]
    assert write(new, leases.claim, "s", new.epoch).epoch == new.epoch
    append(new, entry(3))
    write(new, leases.resign, new.epoch)
    assert not read(old, leases.is_live, new.epoch)


def test_a_write_in_flight_delays_its_nodes_death_but_not_its_renewal(postgres, url, join, threads):
    one, two = join(), join()
    with uncommitted(threads, one, job(take, TICKET, DONE)), closing(one.twin()) as twin:
        assert read(twin, leases.renew, one.epoch, 60, "")
        expire(postgres, url, one)
        live = threads.submit(read, two, leases.is_live, one.epoch)
        until_blocked(postgres)
    assert live.result() is False
    assert read(two, receipts.look_up, TICKET) == DONE


def test_a_stopped_node_loses_its_locks_and_its_write(join, threads):
    stopped, other = join(lease=1), join()
    read(stopped, lambda db: db.execute("UPDATE nodes SET expires_at = 'infinity'"))
    with uncommitted(threads, stopped, job(take, TICKET, DONE)) as outcomes:
        assert write(other, receipts.fence, TICKET).state == "fenced"
    assert isinstance(outcomes.result()[0], StoreError)
    assert read(stopped, receipts.look_up, TICKET).state == "fenced"


@pytest.mark.parametrize(
    ("word", "fault", "outcome", "state"),
    [
        (b"COMMIT", "answer lost", type(None), "committed"),
        (b"COMMIT", "request lost", StoreError, "fenced"),
        (b"INSERT", "answer lost", StoreError, "fenced"),
    ],
)
def test_a_lost_link_is_told_truly_and_a_fence_agrees(join, relay, word, fault, outcome, state):
    node = join(relay.url)
    relay.word, relay.fault = word, fault
    assert [type(each) for each in node.run([], [job(take, TICKET, DONE)])] == [outcome]
    assert write(node, receipts.fence, TICKET).state == state


def test_a_lost_commit_is_unknown_while_the_database_stays_out_of_reach(join, relay):
    node = join(relay.url, lease=2)
    read(node, lambda db: db.execute("UPDATE nodes SET expires_at = 'infinity'"))
    relay.word, relay.fault = b"COMMIT", "answer lost"
    relay.refuse_new_links()
    assert [type(each) for each in node.run([], [job(take, TICKET, DONE)])] == [CommitUnknown]
    assert write(join(), receipts.fence, TICKET).state == "committed"


def test_a_database_that_falls_silent_fails_the_whole_batch(join, relay):
    with closing(join(relay.url).twin(patience=0.2)) as node:
        relay.word, relay.fault = b"sessions", "silence"
        outcomes = node.run([journal.active_sessions], [job(receipts.fence, TICKET)])
    assert [str(outcome) for outcome in outcomes] == ["the database cannot be reached"] * 2


def test_nodes_carry_on_after_the_database_crashes(postgres, join):
    busy, idle = join(), join()
    add_session(busy)
    append(busy, entry(1))
    assert page(idle) == ([1], False)
    postgres.crash()
    try:
        with pytest.raises(StoreError, match="cannot be reached"):
            append(busy, entry(2))
    finally:
        postgres.start()
    append(busy, entry(2))
    assert page(idle) == ([1, 2], False)


def test_nodes_that_start_together_migrate_once_and_an_older_one_is_refused(join, threads, monkeypatch):
    def start_four():
        return list(threads.map(lambda _: join(), range(4)))

    nodes = start_four()
    with monkeypatch.context() as newer:
        newer.setattr(postgres_schema, "MIGRATIONS", (*postgres_schema.MIGRATIONS, "CREATE TABLE later ()"))
        nodes += start_four()
    assert sorted(node.epoch for node in nodes) == list(range(1, 9))
    assert len({node.server_id for node in nodes}) == 1
    with pytest.raises(StoreError, match="newer Jackline"):
        join()


def test_another_programs_tables_are_left_alone(postgres, url, join):
    with postgres.connect(url) as db:
        db.execute("CREATE TABLE sessions ()")
        with pytest.raises(StoreError, match="a database of its own"):
            join()
        assert db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall() == [("sessions",)]


@pytest.mark.parametrize("password", ["hidden", "hidden%zz", "x@hidden", "hidden/x"])
def test_no_error_quotes_the_password(postgres, join, password):
    with pytest.raises(StoreError, match=r"authentication failed|not of the form") as refusal:
        join(f"postgresql://jackline:{password}@127.0.0.1:{postgres.port}/postgres")
    assert "hidden" not in str(refusal.value)


def test_text_in_an_array_may_hold_nul(join):
    query = "SELECT ?::text = ANY(?)"
    assert read(join(), lambda db: db.execute(query, ("a\0", ["a\0"])).fetchone()) == (True,)
