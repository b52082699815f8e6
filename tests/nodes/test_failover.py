"""Nodes on a real primary and its standby, and behind a real PgBouncer. The model is scripted."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import jackline
from jackline_protocol._services import PROBE
from jackline_server._cluster.database import PostgresDatabase
from jackline_server._cluster.term import Term
from jackline_server._hosting.change_runner import ChangeRunner
from jackline_server._store import CommitUnknown, Database, LeaseLost, StoreError, receipts
from jackline_server._store.move import move
from tests.store_contract.jobs import DONE, TICKET, read, take, write
from tests.support.postgres import Postgres
from tests.support.replication import Pair, ask, pgbouncer, wait_for
from tests.support.servers import running_server
from tests.support.wire import open_wire

from .failovers import failover_run
from .test_leases import eventually

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
def _reused_pair(postgres):
    with Pair() as pair:
        yield pair


@pytest.fixture
def pair(_reused_pair):
    """Its standby is asynchronous at first."""
    pair = _reused_pair
    if not ask(pair.primary, "SELECT count(*) FROM pg_stat_replication"):
        pair.rebuild_standby()
    pair.set_synchronous(False)
    ask(pair.primary, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    pair.catch_up()
    return pair


@pytest.fixture
def join(pair, folder):
    url = pair.url("postgres")
    with ExitStack() as nodes:
        yield lambda url=url, data=folder: nodes.enter_context(closing(PostgresDatabase(url, data, 600)))


def fail_over(pair):
    pair.primary.crash()
    pair.promote()


def cancel_the_wait(pair):
    wait_for(lambda: ask(pair.primary, f"SELECT pg_cancel_backend(pid) {WAITING}"))


async def test_a_node_follows_a_synchronous_standby_with_its_id_and_its_receipts(pair, folder):
    pair.set_synchronous()
    async with running_server(folder, database=pair.url("postgres"), probe=True) as server:
        async with jackline.connect(server.url) as client:
            session = await client.create_session("s")
            assert await session.call(PROBE, "increment", key="first") == 1
            async with open_wire(server.path) as wire:
                fail_over(pair)
                await wire.until_closed()
        async with jackline.connect(server.url) as later:
            session = await later.session("s")
            assert later.server_id == client.server_id
            assert await session.call(PROBE, "increment", key="first") == 1
            assert await session.call(PROBE, "increment") == 2


async def test_a_change_that_a_promotion_lost_is_never_called_not_committed(pair, folder):
    async with running_server(folder, database=pair.url("postgres"), probe=True) as server:
        old_id = server.server_id
        async with open_wire(server.path, session="s") as wire:
            pair.cut_off_standby()
            assert await wire.call(PROBE, "increment", id="once:a:key") == 1
            fail_over(pair)
            await wire.until_closed()
        await eventually(lambda: server.server_id != old_id)
        async with jackline.connect(server.url) as client:
            assert await (await client.session("s")).call(PROBE, "increment") == 1
            with pytest.raises(jackline.WrongServer):
                await client.resolve(jackline.UnknownRequest("once:a:key", "key", old_id, "s", PROBE, "increment", []))


@pytest.mark.parametrize(
    "doubt", ["asynchronous", "the primary went on without its standby", "a damaged mark", "another data folder"]
)
def test_a_promotion_that_is_not_proved_whole_gives_a_new_id_once(pair, join, folder, doubt):
    pair.set_synchronous(doubt != "asynchronous")
    before = join()
    write(before, take, TICKET, DONE)
    pair.cut_off_standby()
    if doubt == "the primary went on without its standby":
        pair.set_synchronous(False)
        write(before, take, TICKET._replace(key="lost"), DONE)
    elif doubt == "a damaged mark":
        [mark] = folder.rglob("*.mark")
        mark.write_bytes(mark.read_bytes()[:50])
    fail_over(pair)
    data = folder / "other" if doubt == "another data folder" else folder
    after = join(data=data)
    assert before.server_id != after.server_id == join(data=data).server_id
    assert after.first_epoch == after.epoch
    assert read(after, receipts.look_up, TICKET) == DONE


def test_promoting_another_standby_than_the_synchronous_one_gives_a_new_id(pair, join):
    pair.set_synchronous()
    before = join()
    pair.cut_off_standby()
    with Postgres(standby_of=pair.primary):
        write(before, take, TICKET, DONE)
        fail_over(pair)
    after = join()
    assert read(after, receipts.look_up, TICKET) is None
    assert after.server_id != before.server_id


def test_a_mark_is_synced_while_commits_wait_for_a_standby_and_when_they_cease_to(pair, join, monkeypatch):
    node, syncs, totals = join(), [], []
    monkeypatch.setattr("jackline_server._cluster.witness.sync", syncs.append)
    for synchronous in (False, True, True, False, False):
        pair.set_synchronous(synchronous)
        write(node, lambda db: None)
        totals.append(len(syncs))
    assert totals == [0, 1, 2, 3, 3]


def test_an_operator_can_vouch_for_a_planned_switch_to_an_asynchronous_standby(pair, join):
    before = join()
    pair.catch_up()
    fail_over(pair)
    ask(pair.primary, "UPDATE server SET place = NULL")
    assert join().server_id == before.server_id


def test_a_commit_whose_wait_was_cancelled_is_not_acknowledged(pair, join):
    pair.set_synchronous()
    node = join()
    pair.cut_off_standby()
    with ThreadPoolExecutor() as threads:
        taking = threads.submit(write, node, take, TICKET, DONE)
        cancel_the_wait(pair)
        wait_for(lambda: ask(pair.primary, "SELECT count(*) FROM receipts"))
        fail_over(pair)
    assert isinstance(taking.exception(), CommitUnknown)
    after = join()
    assert after.server_id == node.server_id
    assert write(after, receipts.fence, TICKET).state == "fenced"


async def test_a_receipt_that_only_the_primary_has_is_told_once_the_standby_has_it(pair, join, nursery):
    pair.set_synchronous()
    writer, term, told = join(), Term(join(), 600, ""), []
    nursery.start_soon(term.serve)
    pair.cut_off_standby()

    async def resolve():
        told.append(await ChangeRunner(term, nursery, term.is_live, sweep=None).resolve(TICKET))

    with ThreadPoolExecutor() as threads:
        taking = threads.submit(write, writer, take, TICKET, DONE._replace(result=None))
        cancel_the_wait(pair)
        wait_for(lambda: ask(pair.primary, "SELECT count(*) FROM receipts"))
        nursery.start_soon(resolve)
        await eventually(lambda: told or ask(pair.primary, f"SELECT count(*) {WAITING}") == 2)
        early = (list(told), taking.done())
        pair.reconnect_standby()
    await eventually(lambda: told)
    assert early == ([], False)
    assert (told, taking.exception()) == ([{"status": "committed", "result": None}], None)


def test_an_old_primary_that_is_still_up_acknowledges_nothing_once_a_node_uses_the_new_one(pair, join):
    stale = join()
    write(stale, take, TICKET, DONE)
    pair.catch_up()
    pair.promote()
    current = join(pair.primary.url())
    with pytest.raises(CommitUnknown):
        write(stale, take, TICKET._replace(key="late"), DONE)
    with pytest.raises(LeaseLost):
        write(stale, take, TICKET._replace(key="later"), DONE)
    assert join().server_id == current.server_id  # though its URL names the old primary first
    with pytest.raises(StoreError, match="is an old primary"):
        join(pair.standby.url())


def test_a_new_node_gets_past_an_old_primary_that_waits_for_its_standby(pair, join, monkeypatch):
    pair.set_synchronous()
    before = join()
    pair.promote()
    monkeypatch.setattr("jackline_server._store.postgres_setup._PATIENCE", 1)
    for _ in ("its commit waits", "that commit's locks are in the way"):
        assert join().server_id == before.server_id


def test_a_store_moves_to_the_primary_among_the_hosts_and_never_to_a_standby(pair, join, folder):
    with closing(Database(folder)) as lone:
        write(lone, take, TICKET, DONE)
    with pytest.raises(StoreError, match="read-only"):
        move(folder, pair.standby.url())
    move(folder, pair.standby.url(port=f"{pair.standby.port},127.0.0.1:{pair.primary.port}"))
    node = join()
    assert (node.server_id, read(node, receipts.look_up, TICKET)) == (lone.server_id, DONE)


def test_nothing_is_lost_or_doubled_when_the_primary_goes_silent_under_load(folder, postgres):
    outcome, recoveries = failover_run(folder, ["the primary goes silent"], seed=1, lease=1.5)
    assert outcome.problems == []
    assert len(recoveries["the primary goes silent"]) == 1


async def test_a_node_works_behind_pgbouncer_in_session_mode(postgres, folder):
    name = postgres.new_database().rpartition("/")[2]
    with pgbouncer(postgres, pool_mode="session") as port:
        for runs in (1, 2):  # the second node gets backends that the first has used
            async with running_server(folder, database=postgres.url(name, port=port), probe=True) as server:
                async with open_wire(server.path, session=f"s{runs}") as wire:
                    assert [await wire.call(PROBE, "increment") for _ in range(8)] == list(range(1, 9))


@pytest.mark.parametrize(("mode", "round_robin"), [("transaction", 0), ("transaction", 1), ("statement", 0)])
def test_pgbouncer_is_refused_by_name_when_it_shares_connections(postgres, folder, mode, round_robin):
    with pgbouncer(postgres, pool_mode=mode, server_round_robin=round_robin) as port:
        with ExitStack() as links:  # each transaction makes the pool open a backend
            for _ in range(3 if mode == "transaction" else 0):
                links.enter_context(postgres.connect(postgres.url(port=port))).execute("BEGIN")
        with pytest.raises(StoreError, match=r"PgBouncer.*pool_mode = session"):
            PostgresDatabase(postgres.url(port=port), folder)
