"""`jackline migrate`."""

from contextlib import closing

import pytest
from click.testing import CliRunner

from jackline_cli._commands.migrate import command
from jackline_server._cluster import leases
from jackline_server._store import journal, receipts, staging, tokens
from jackline_server._store.backup import back_up
from jackline_server._store.database import Database
from jackline_server._store.errors import StoreError
from jackline_server._store.tokens import TokenRow
from tests.store_contract.jobs import DONE, TICKET, add_session, append, entry, page, read, take, write

FENCED = TICKET._replace(key="fenced")


def contents(store):
    return [
        (store.server_id, store.first_epoch, page(store, run="r\0")),
        read(store, journal.latest_sessions, 10),
        read(store, lambda db: list(db.execute("SELECT * FROM entries ORDER BY id"))),
        read(store, journal.read_checkpoint, "s"),
        read(store, staging.removed),
        [read(store, receipts.look_up, ticket) for ticket in (TICKET, FENCED)],
        read(store, tokens.since, store.first_epoch),
    ]


@pytest.fixture
def before(folder):
    with closing(Database(folder)) as store:
        add_session(store, name="a\0\t\\N")
        add_session(store, "gone")
        append(store, entry(1, run="r\0", text="é\n\0"), entry(2))
        write(store, journal.remove_session, "gone")
        write(store, journal.write_checkpoint, "s", journal.Checkpoint(1, "{}"))
        write(store, take, TICKET, DONE)
        write(store, receipts.fence, FENCED)
        write(store, tokens.add, TokenRow("t", "hash", "me", "viewer", None, None, 2**41, None, store.epoch))
        return contents(store)


def migrate(folder, url):
    return CliRunner().invoke(command, ["--data", str(folder), "--database", url])


def test_everything_moves_and_the_id_is_never_served_from_sqlite_again(postgres, folder, before, url, join, tmp_path):
    assert "Moved 1 session and 1 receipt" in migrate(folder, url).output
    node = join()
    assert contents(node) == before
    assert not read(node, leases.is_live, 1)
    assert read(node, leases.orphans) == ["s"]
    add_session(node, "new")
    assert migrate(folder, url).exit_code == 0
    assert [(row.id, row.position) for row in read(node, journal.latest_sessions, 9)] == [("new", 3), ("s", 1)]

    with pytest.raises(StoreError, match="moved into PostgreSQL"):
        Database(folder)
    assert "moved into another database" in migrate(folder, postgres.new_database()).output
    back_up(folder, tmp_path / "copy")
    with closing(Database(tmp_path / "copy")) as copy:
        assert copy.server_id != node.server_id
        assert page(copy) == ([1, 2], False)


@pytest.mark.parametrize("fault", ["request lost", "answer lost"])
def test_a_move_cut_at_its_commit_is_finished_by_running_it_again(folder, before, relay, join, monkeypatch, fault):
    from jackline_server._store.move import _Source

    def give_up_id(*args, really=_Source.give_up_id):
        really(*args)
        relay.word, relay.fault = b"COMMIT", fault

    with monkeypatch.context() as patch:
        patch.setattr(_Source, "give_up_id", give_up_id)
        assert "Run this command again" in migrate(folder, relay.url).output
    with pytest.raises(StoreError, match="moved into PostgreSQL"):
        Database(folder)
    assert migrate(folder, relay.url).exit_code == 0
    assert contents(join()) == before


def test_a_refused_move_leaves_the_store_as_it_was(folder, before, url, join):
    assert "there is no store" in migrate(folder / "elsewhere", url).output
    join()
    assert "holds a store already" in migrate(folder, url).output
    with closing(Database(folder)) as store:
        assert "in use by another server" in migrate(folder, url).output
        assert contents(store) == before
