"""After a removal, no byte of the data folder holds the session's text."""

import errno
from contextlib import closing
from pathlib import Path

import pytest
import trio
from PIL.PngImagePlugin import PngInfo

import jackline
from jackline_disk import pages
from jackline_server._sessions import sweeper
from jackline_server._store import erasing, staging
from jackline_server._store.backup import back_up
from jackline_server._store.database import read_only
from tests.agent.helpers import finish, refusal
from tests.support.pictures import picture
from tests.support.servers import ServerProcess, running_server
from tests.undo.helpers import eventually, ran, serving, write

from .helpers import ANSWERS, holders, pending, store_bytes, swept

SECRET = "hush-4711"


async def with_secrets(client, name="secret"):
    session = await client.create_session(name, name=SECRET, labels={SECRET: SECRET}, instructions=SECRET)
    await finish(session, f"{SECRET} " * 3000)
    return session


async def test_nothing_is_left_in_any_file_while_another_session_works(work):
    data, note = work.parent / "data", PngInfo()
    note.add_text("note", f"image-{SECRET}")
    async with serving(work, capture_events=True) as other, trio.open_nursery() as nursery:
        await ran(other, "echo kept > kept")
        session = await other.client.create_session("x", name=SECRET, labels={SECRET: SECRET}, instructions=SECRET)
        await (await session.prompt("[]", images=[picture(pnginfo=note)], labels={"about": SECRET})).wait()
        await ran(session, f"yes {SECRET} | head -20000", write(f"{SECRET}.txt", "x"))
        await ran(session, write("notes", f"file-{SECRET}"))
        (work / "notes").unlink()
        (work / f"{SECRET}.txt").unlink()
        fork = await session.fork("fork", at=None, own_workspace=True)
        await ran(fork, write("own", SECRET))
        places = {path.partition("/")[0].removesuffix("-wal") for path in await holders(data, SECRET)}
        assert places == {"jackline.db", "sessions", "checkpoints", "forks"}
        assert await holders(data, f"image-{SECRET}") and await holders(data, f"file-{SECRET}")

        async def keep_busy():
            while True:
                await finish(other, "[]")

        nursery.start_soon(keep_busy)
        for name in ("x", "fork"):
            await other.client.remove_session(name)
        await swept(data)
        assert await holders(data, SECRET) == set()
        assert list((data / "forks").iterdir()) == []
        nursery.cancel_scope.cancel()
    async with serving(work) as other:
        await (await ran(other, "echo changed > kept")).undo()
    assert (work / "kept").read_text() == "kept\n"


async def test_nodes_keep_no_row_and_no_file_of_a_session_that_was_open_on_another(work, postgres):
    data, database, second = work.parent / "data", postgres.new_database(), work.parent / "second"
    second.mkdir(0o700)

    def rows_with_secret():
        with postgres.connect(database) as db:
            tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()").fetchall()
            text = "".join(str(db.execute(f"SELECT * FROM {table}").fetchall()) for (table,) in tables)
            return SECRET in text or bool(db.execute("SELECT 1 FROM removed").fetchone())

    async with (
        serving(work, database=database) as session,
        running_server(second, database=database, data=str(data)) as other,
        jackline.connect(other.url) as client,
    ):
        await client.label_session("s", {SECRET: SECRET})
        await ran(session, f"yes {SECRET} | head -20000", write("notes", SECRET))
        assert rows_with_secret() and await holders(data, SECRET)
        await client.remove_session("s")
        with trio.fail_after(60):
            while rows_with_secret() or await holders(data, SECRET):
                await trio.sleep(0.02)


async def test_a_backup_that_is_reading_delays_the_erasure_and_nothing_else(folder):
    data = folder / "data"
    async with running_server(folder, ANSWERS) as server, jackline.connect(server.url) as client:
        await with_secrets(client)
        with closing(read_only(data / "jackline.db")) as reader:
            reader.execute("BEGIN")
            assert reader.execute("SELECT name FROM sessions").fetchall() == [(SECRET,)]
            await client.remove_session("secret")
            other = await client.create_session()
            for _ in range(20):
                await finish(other)
            assert await holders(data, SECRET) and pending(data) == 1
            assert reader.execute("SELECT name FROM sessions").fetchall() == [(SECRET,)]
            back_up(data, folder / "copy")
            assert await holders(folder / "copy", SECRET) == set()
        await swept(data)
        assert await holders(data, SECRET) == set()


async def test_a_removal_that_a_kill_cut_short_is_finished_at_the_next_start(folder):
    with ServerProcess(folder, "--capture-events", script=ANSWERS) as server:
        async with jackline.connect(server.url) as client:
            session = await with_secrets(client)
            for _ in range(20):  # more than a slice
                await finish(session, f"{SECRET} " * 3000)
            await client.remove_session("secret")
            server.kill()
    assert await holders(server.data, SECRET)
    async with running_server(folder):
        await swept(server.data)
        assert await holders(server.data, SECRET) == set()


async def test_removed_sessions_leave_under_a_tenth_of_the_store(folder):
    data = folder / "data"
    async with running_server(folder, ANSWERS) as server, jackline.connect(server.url) as client:
        for number in range(50):
            async with await client.create_session(str(number)) as session:
                await finish(session, "Ten chars." * 10_000)
        peak = (data / "jackline.db").stat().st_size
        for number in range(50):
            await client.remove_session(str(number))
        await swept(data)
        assert store_bytes(data) < peak / 10


async def test_an_orderly_stop_erases_without_waiting(folder, monkeypatch):
    monkeypatch.setattr(sweeper, "_GATHER", 3600)
    async with running_server(folder, ANSWERS) as server, jackline.connect(server.url) as client:
        await with_secrets(client)
        await client.remove_session("secret")
        await server.drain()
    assert (pending(folder / "data"), await holders(folder / "data", SECRET)) == (0, set())


async def test_a_folders_deletion_is_synced_before_the_store_forgets_it(work, monkeypatch):
    data, events, forget = work.parent / "data", [], staging.forget
    monkeypatch.setattr(sweeper, "sync_folder", lambda path: events.append((path.name, list(path.iterdir()))))
    monkeypatch.setattr(staging, "forget", lambda db, incarnations: events.append("forget") or forget(db, incarnations))
    async with serving(work) as session:
        await ran(session, "seq 20000")
        await session.client.remove_session("s")
        await swept(data)
    assert events == [("sessions", []), ("checkpoints", []), "forget"]


@pytest.mark.parametrize("user_of_it", ["fork", "configured"])
async def test_a_forks_workspace_stays_until_no_session_names_it(work, user_of_it):
    data = work.parent / "data"
    async with serving(work) as session:
        fork = await session.fork("fork", own_workspace=True)
        own = Path((await fork.configure())["workspace"])
        (own / "made").write_text("by the agent")
        await (fork.fork("last") if user_of_it == "fork" else session.client.create_session("last", workspace=str(own)))
        await session.client.remove_session("fork")
        await session.server.drain()
    assert (own / "made").exists()
    async with serving(work) as session:
        await session.client.remove_session("last")
        await swept(data)
        assert not own.exists()


@pytest.mark.parametrize("link", ["symbolic", "hard"])
async def test_deleting_a_forks_workspace_changes_nothing_that_it_links_to(work, link):
    (kept := work.parent / "kept").mkdir()
    (kept / "file").touch(0o400)
    async with serving(work) as session:
        fork = await session.fork("fork", own_workspace=True)
        own = Path((await fork.configure())["workspace"])
        if link == "hard":
            (own / "file").hardlink_to(kept / "file")
        else:
            own.rmdir()
            own.symlink_to(kept)
        await session.client.remove_session("fork")
        await swept(work.parent / "data")
    assert not own.exists()
    assert (kept / "file").stat().st_mode & 0o777 == 0o400


async def test_a_folder_that_cannot_be_deleted_is_named_once_and_tried_again(work, monkeypatch, caplog):
    data, tries = work.parent / "data", []
    monkeypatch.setattr(sweeper, "_RETRY_FOLDERS", 0.02)
    async with serving(work) as session:
        await ran(session, "seq 20000")
        with monkeypatch.context() as stuck:
            stuck.setattr(sweeper, "_remove_tree", tries.append)
            await session.client.remove_session("s")
            await eventually(lambda: len(tries) > 2)
        await swept(data)
    assert caplog.text.count(f"{tries[0]} belongs to a removed session") == 1
    assert not tries[0].exists()


async def test_an_erasure_outlasts_a_lack_of_descriptors(folder, monkeypatch, caplog):
    failures, in_log = [OSError(errno.EMFILE, "Too many open files")] * 2, pages.in_log

    def fail_at_first(path):
        if failures:
            raise failures.pop()
        return in_log(path)

    monkeypatch.setattr(pages, "in_log", fail_at_first)
    monkeypatch.setattr(erasing, "_WIPED_AT_ONCE", 4)
    monkeypatch.setattr(erasing, "_RETRY", 0.01)
    async with running_server(folder, ANSWERS) as server, jackline.connect(server.url) as client:
        await with_secrets(client)
        await client.remove_session("secret")
        await swept(folder / "data")
        assert await holders(folder / "data", SECRET) == set()
    assert caplog.text.count("cannot be erased") == 1


async def test_a_fork_keeps_the_text_that_it_shares(folder):
    async with running_server(folder, ANSWERS) as server, jackline.connect(server.url) as client:
        fork = await (await with_secrets(client)).fork("fork")
        await client.remove_session("secret")
        await swept(folder / "data")
        assert any(SECRET in entry.get("text", "") for entry in (await fork.history()).entries)


async def test_a_fork_that_fails_leaves_no_copy_of_its_sources_files(work):
    data = work.parent / "data"
    async with serving(work, checkpoints="off") as session:
        await ran(session, f"yes {SECRET} | head -20000")
        assert (await refusal(session.fork(at=7, own_workspace=True))).code == "no_checkpoint"
        await session.client.remove_session("s")
        await swept(data)
        assert await holders(data, SECRET) == set()


async def test_a_receipt_keeps_proving_its_change(folder):
    async with running_server(folder, ANSWERS) as server, jackline.connect(server.url) as client:
        await client.create_session("s", name=SECRET, key="made")
        await client.remove_session("s")
        await swept(folder / "data")
        assert (await refusal(client.create_session("s", name=SECRET, key="made"))).code == "session_not_found"
        assert (await refusal(client.create_session("t", key="made"))).code == "key_conflict"
        assert await client.sessions() == []
