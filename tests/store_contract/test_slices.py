"""Long jobs go in slices on both stores, and are still all or nothing."""

import sqlite3
from contextlib import asynccontextmanager, closing
from itertools import product

import pytest
import trio

from jackline_protocol._services import MANAGEMENT, PROBE, SESSIONS
from jackline_server._cluster import leases
from jackline_server._store import Store, journal, receipts, slices, staging
from jackline_server._store.backup import back_up
from jackline_server._store.database import Database
from jackline_server._store.move import move
from jackline_server._store.sql import SLICE_BYTES
from tests.store_contract.jobs import DONE, TICKET, add_session, append, entry, page, read, take, write
from tests.support.servers import running_server
from tests.support.wire import open_wire, refusal

FORK = {"sessionId": "s", "id": "fork"}
ENTRIES = 10  # of the session "s"


@pytest.fixture(autouse=True)
def _slices_of_three(monkeypatch):
    monkeypatch.setattr(staging, "SLICE_ROWS", 3)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return None if request.param == "sqlite" else request.getfixturevalue("url")


@pytest.fixture
def store(database, request, tmp_path):
    with closing(Database(tmp_path) if database is None else request.getfixturevalue("join")()) as store:
        add_session(store)
        yield store


class Place:
    """Servers on one store, whose next slice can be held back."""

    def __init__(self, folder, database):
        self.folder, self.database = folder, database
        self.passes, self.held, self.go_on = None, trio.Event(), trio.Event()

    @asynccontextmanager
    async def serve(self, name="s"):
        path = self.folder / f"{name}.sock"
        options = {"database": self.database, "lease": 600, "listen": [str(path)], "grace_period": 0.01}
        async with running_server(self.folder, probe=True, **options) as server, open_wire(path) as wire:
            self.store = server._serving.built.store
            yield wire

    def connect(self, **options):
        return open_wire(self.folder / "s.sock", **options)

    async def fill(self):
        async with self.connect(session="s") as wire:
            for number in range(1, ENTRIES):
                await wire.call(PROBE, "increment", id=f"once:a:{number}")

    async def hold(self, wire, *call, passes=1, **options):
        self.passes = passes
        request = await wire.start(*call, **options)
        await self.held.wait()
        return request

    async def rows(self, query):
        return await self.store.read(lambda db: list(db.execute(query)))

    async def strays(self):
        return len(await self.rows("SELECT 1 FROM entries WHERE incarnation NOT IN (SELECT incarnation FROM sessions)"))

    async def until_tidy(self):
        with trio.fail_after(30):
            while await self.strays():
                pass

    async def journal(self, session_id):
        joined = "entries JOIN sessions USING (incarnation)"
        return await self.rows(f"SELECT body FROM {joined} WHERE sessions.id = '{session_id}' ORDER BY entries.id")


@pytest.fixture
def place(folder, database, monkeypatch):
    place, write_slice = Place(folder, database), Store.write_slice

    async def held_slice(store, job):
        if place.passes is not None:
            place.passes -= 1
            if place.passes == -1:
                place.held.set()
                await place.go_on.wait()
        return await write_slice(store, job)

    monkeypatch.setattr(Store, "write_slice", held_slice)
    return place


async def test_a_fork_is_unseen_until_it_is_whole_and_its_source_goes_on(place):
    async with place.serve() as wire:
        await place.fill()
        source = await place.journal("s")
        forking = await place.hold(wire, SESSIONS, "fork", FORK)
        assert await place.strays() == 3
        assert await refusal(wire.call(SESSIONS, "get", "fork")) == "session_not_found"
        async with place.connect(session="s") as other:
            await other.call(PROBE, "increment")
        place.go_on.set()
        await wire.result(forking)
        assert (await place.journal("fork"))[:-1] == source and len(source) == ENTRIES
        assert await place.rows("SELECT * FROM removed") == []


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ((MANAGEMENT, "remove", "s"), "session_not_found"),
        ((SESSIONS, "create", {"id": "fork"}), "session_exists"),
        (None, "attempt_fenced"),
    ],
    ids=["source removed", "id taken", "fenced"],
)
async def test_a_fork_that_is_overtaken_is_refused_and_leaves_nothing(place, call, code):
    async with place.serve() as wire, place.connect() as other:
        await place.fill()
        forking = await place.hold(wire, SESSIONS, "fork", FORK, id="once:a:k")
        await (other.call(*call) if call else other.resolve("once:a:k"))
        place.go_on.set()
        assert await refusal(wire.result(forking)) == code
        await place.until_tidy()
        assert len(await place.journal("fork")) <= 1


@pytest.mark.parametrize("source_removed", [False, True])
async def test_two_attempts_at_one_key_make_one_fork(place, source_removed):
    async with place.serve() as wire, place.connect() as other:
        await place.fill()
        first = await place.hold(wire, SESSIONS, "fork", {"sessionId": "s"}, id="once:a:k")
        made = await other.call(SESSIONS, "fork", {"sessionId": "s"}, id="once:b:k")
        if source_removed:
            await other.call(MANAGEMENT, "remove", "s")
        place.go_on.set()
        assert await wire.result(first) == made
        await place.until_tidy()
        assert await place.rows("SELECT id FROM sessions WHERE id != 's'") == [(made["sessionId"],)]


async def test_a_fork_that_a_stop_cuts_short_is_swept_and_can_be_sent_again(place):
    async with place.serve() as wire:
        await place.fill()
        await place.hold(wire, SESSIONS, "fork", FORK, id="once:a:k")
    async with place.serve() as wire:
        await place.until_tidy()
        assert await wire.resolve("once:a:k") == {"status": "not_committed"}
        await wire.call(SESSIONS, "fork", FORK, id="once:b:k")
        assert len(await place.journal("fork")) == ENTRIES + 1


async def test_a_removal_is_answered_at_once_and_finished_after_a_restart(place):
    async with place.serve() as wire:
        await place.fill()
        await wire.result(await place.hold(wire, MANAGEMENT, "remove", "s", passes=0))
        assert await place.strays() == ENTRIES - 3
    async with place.serve():
        await place.until_tidy()


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
async def test_a_node_finishes_the_removal_that_another_left(place, monkeypatch):
    monkeypatch.setattr("jackline_server._cluster.sharing._SWEEP_POLL", 0.01)
    async with place.serve():
        survivor = place.store
        await place.fill()
        async with place.serve("other") as wire:
            await wire.result(await place.hold(wire, MANAGEMENT, "remove", "s", passes=0))
        place.store = survivor
        await place.until_tidy()


def test_a_live_nodes_fork_is_not_swept_though_a_dead_node_wrote_its_source(join):
    old, new = join(), join()
    add_session(old)
    append(old, *map(entry, range(1, 9)))
    read(old, leases.resign, old.epoch)
    write(new, staging.copy_slice, "s", "fork", new.epoch, 0, 8)
    assert (read(new, staging.removed), read(new, leases.abandoned)) == (["fork"], [])


def test_a_backup_holds_nothing_of_a_half_removed_session_and_a_move_keeps_it_to_be_swept(tmp_path, url, join):
    with closing(Database(tmp_path / "data")) as store:
        add_session(store)
        append(store, *map(entry, range(1, 4)), *(entry(number, text="private") for number in range(4, 9)))
        write(store, staging.copy_slice, "s", "fork", store.epoch, 0, 8)
        write(store, journal.remove_session, "s")
        back_up(tmp_path / "data", tmp_path / "copy")
    with closing(sqlite3.connect(tmp_path / "copy" / "jackline.db")) as copy:
        assert copy.execute("SELECT * FROM entries").fetchall() == []
    assert b"private" not in (tmp_path / "copy" / "jackline.db").read_bytes()
    move(tmp_path / "data", url)
    assert sorted(read(join(), leases.abandoned)) == ["fork", "s"]


def test_a_slice_ends_at_its_bytes(store):
    append(store, *(entry(number, text="é" * (SLICE_BYTES // 4)) for number in range(1, 6)))
    assert write(store, staging.copy_slice, "s", "fork", store.epoch, 0, 5) == 2
    write(store, journal.remove_session, "s")
    assert page(store, max_bytes=2**30)[0] == [3, 4, 5]


def test_results_read_as_erased_at_once_and_are_deleted_in_slices(store):
    tickets = [TICKET._replace(key=key) for key in "abc"]
    for ticket in tickets:
        write(store, take, ticket, DONE._replace(result=bytes(SLICE_BYTES), incarnation="s"))
    write(store, journal.remove_session, "s")
    assert [read(store, receipts.look_up, ticket)[2:4] for ticket in tickets] == [("erased", None)] * 3
    for kept in (2, 1, 0):
        assert read(store, lambda db: db.execute("SELECT count(result) FROM receipts").fetchone()) == (kept,)
        assert read(store, staging.with_remains, ["s"]) == ["s"] * bool(kept)
        assert write(store, staging.discard_slice, "s") == bool(kept)


async def test_a_search_by_type_gives_the_same_pages_in_stretches(store, monkeypatch):
    append(
        store, *(entry(n, "rare" if n in (2, 4, 5, 13, 20) else "note", "r" if n % 3 else None) for n in range(1, 21))
    )
    whole, spans = journal.read_entries, []

    def noting(db, **query):
        spans.append(query["before"] - query["after"] - 1)
        return whole(db, **query)

    monkeypatch.setattr(slices, "_SCANNED", 4)
    monkeypatch.setattr(journal, "read_entries", noting)
    served = Store(store)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(served.serve)
        for newest_first, limit, max_bytes, run in product([False, True], [1, 3, 5], [0, 70, 999], [None, "r"]):
            query = {"newest_first": newest_first, "limit": limit, "max_bytes": max_bytes, "run": run}
            query |= {"after": 0, "before": 21, "types": ["rare"]}
            assert await slices.read_page(served, "s", **query) == read(store, whole, "s", **query)[0]
        nursery.cancel_scope.cancel()
    assert max(spans) <= 6  # four entries of the run, and those between them
