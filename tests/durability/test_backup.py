import shutil
import sqlite3
import stat
from contextlib import closing

import pytest
import trio
from click.testing import CliRunner

import jackline
from jackline_cli._main import _jackline
from jackline_protocol._services import PROBE
from jackline_server._store.database import Database
from tests.support.servers import running_server

STALLS = [{"text": "Done.", "failures": [{"kind": "stall", "text": "Half"}]}]


def backup(folder, target="copy"):
    arguments = ["backup", str(folder / target), "--data", str(folder / "data")]
    return CliRunner().invoke(_jackline, arguments, catch_exceptions=False)


def restore(folder):
    shutil.rmtree(folder / "data")
    shutil.copytree(folder / "copy", folder / "data")


def rows(data):
    with closing(sqlite3.connect(data / "jackline.db")) as db:
        return [line for line in db.iterdump() if not line.startswith('INSERT INTO "server"')]


async def test_a_restored_store_differs_only_in_its_id(folder):
    async with running_server(folder, probe=True) as server, jackline.connect(server.url) as client:
        session = await client.create_session("s", name="Kept")
        await session.call(PROBE, "increment", key="k")
        output = folder / "data" / "sessions" / (await client.sessions())[0].incarnation / "output" / "1.txt"
        output.parent.mkdir(parents=True)
        output.write_text("long output")
        assert "Copied 1 session " in backup(folder).output
        assert rows(folder / "copy") == rows(folder / "data")
        await session.call(PROBE, "increment")
    assert stat.S_IMODE((folder / "copy").stat().st_mode) == 0o700
    ids = {server.server_id}
    for _ in range(2):
        restore(folder)
        async with running_server(folder, probe=True) as server, jackline.connect(server.url) as client:
            ids.add(server.server_id)
            session = await client.session("s")
            assert [await session.call(PROBE, "increment", key=key) for key in ("k", "new")] == [1, 2]
            assert output.read_text() == "long output"
    assert len(ids) == 3


async def test_a_backup_under_writes_is_of_one_moment(folder):
    async with running_server(folder, probe=True) as server, jackline.connect(server.url) as client:
        session = await client.create_session()
        told = await session.call(PROBE, "increment")

        async def keep_writing():
            while True:
                await session.call(PROBE, "increment")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_writing)
            assert (await trio.to_thread.run_sync(backup, folder)).exit_code == 0
            nursery.cancel_scope.cancel()
    with closing(sqlite3.connect(folder / "copy" / "jackline.db")) as db:
        counts = "SELECT last_entry, (SELECT count(*) FROM entries), (SELECT count(*) FROM receipts) FROM sessions"
        last, entries, receipts = db.execute(counts).fetchone()
    assert last == entries == receipts > told


async def test_a_restored_store_resumes_no_run(folder):
    async with running_server(folder, STALLS) as server, jackline.connect(server.url) as client:
        session = await client.create_session("s")
        runs = [await session.prompt(text) for text in ("Under way", "Queued")]
        backup(folder)
    restore(folder)
    async with running_server(folder, [{"text": "New."}]) as server, jackline.connect(server.url) as client:
        session = await client.session("s")
        assert [(await session.run(run.id).wait()).stop_reason for run in runs] == ["interrupted"] * 2
        assert (await (await session.prompt("Again")).wait()).text == "New."


async def test_a_client_settles_nothing_with_a_restored_store(folder):
    outbox = folder / "outbox"
    async with running_server(folder) as server, jackline.connect(server.url, outbox=outbox) as client:
        backup(folder)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.create_session, "later")
            while not (folder / "copy-of-outbox").exists():
                if "later" in outbox.read_text():  # as a client that died before its answer leaves it
                    shutil.copy(outbox, folder / "copy-of-outbox")
                await trio.lowlevel.checkpoint()
    restore(folder)
    async with running_server(folder) as server:
        async with jackline.connect(server.url, outbox=folder / "copy-of-outbox", on_unknown="resolve") as client:
            [request] = client.unknown_requests
            with pytest.raises(jackline.WrongServer):
                await client.resolve(request)
            assert client.unknown_requests == [request]
            assert await client.sessions() == []


@pytest.mark.parametrize(
    ("target", "spoil", "words"),
    [
        ("copy", lambda store: store.unlink(), "no store"),
        ("copy", lambda store: store.write_bytes(store.read_bytes()[:8192]), "damaged"),
        ("mine", lambda store: None, "replaces nothing"),
        ("mine/copy", lambda store: None, "No backup was made"),
        ("data/copy", lambda store: None, "inside"),
    ],
)
def test_a_refused_backup_leaves_nothing(folder, target, spoil, words):
    Database(folder / "data").close()
    (folder / "mine").write_text("mine")
    spoil(folder / "data" / "jackline.db")
    result = backup(folder, target)
    assert (result.exit_code, words in result.output) == (1, True), result.output
    assert sorted(path.name for path in folder.iterdir()) == ["data", "mine"]
    assert (folder / "mine").read_text() == "mine"
