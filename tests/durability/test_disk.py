import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

import jackline
from jackline_protocol._services import PROBE
from jackline_server import StartError
from jackline_server._sessions import Sweeper
from jackline_server._store import database
from tests.support.servers import ServerProcess, running_server

needs_prlimit = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's files")
WAITS = "echo line >> lines; while [ ! -e go ]; do sleep 0.01; done"
SCRIPT = [{"toolCalls": [{"name": "bash", "arguments": {"command": WAITS}}]}, {"text": "Done."}]


async def until(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.01)


def limit_files(server, size):
    """The kernel then refuses the server's writes past that offset."""
    _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (hard if size is None else size, hard))


def log_size(server):
    return (server.data / "jackline.db-wal").stat().st_size


@needs_prlimit
async def test_a_commit_cut_at_any_point_is_refused_truly_and_stays_so_after_a_kill(folder):
    with ServerProcess(folder, "--probe") as server:
        async with jackline.connect(server.url) as client:
            session = await client.create_session("s")
            assert await session.call(PROBE, "increment") == 1
            counter, refused = 1, []
            for room in range(0, 48_000, 1030):  # a quarter of a log record, so that some cuts fall between two
                limit_files(server, log_size(server) + room)
                try:
                    assert await session.call(PROBE, "increment", key=f"k{room}") == counter + 1
                    counter += 1
                except jackline.ServerError as error:
                    assert error.code == "store_unavailable"
                    refused.append(f"k{room}")
                    limit_files(server, None)
                    assert await session.call(PROBE, "increment") == counter + 1
                    counter += 1
            assert 10 < len(refused) < 40
            limit_files(server, log_size(server) + 10_000)
            with pytest.raises(jackline.ServerError, match="nothing was done"):
                await session.call(PROBE, "increment", key="last")
        server.kill()
        server.start()
        async with jackline.connect(server.url) as client:
            session = await client.session("s")
            for more, key in enumerate(["last", *refused], 1):
                assert await session.call(PROBE, "increment", key=key) == counter + more


@needs_prlimit
async def test_a_run_waits_out_a_full_disk(folder):
    with ServerProcess(folder, "--approve", "all", script=SCRIPT) as server:
        async with jackline.connect(server.url) as client:
            session = await client.create_session()
            run = await session.prompt("Go")
            await until((server.work / "lines").exists)
            limit_files(server, log_size(server))
            (server.work / "go").touch()
            await until(lambda: "changes are refused" in server.log)
            assert (await session.history()).entries[-1]["type"] != "run_end"
            limit_files(server, None)
            result = await run.wait()
        assert (result.stop_reason, result.text) == ("complete", "Done.")
        assert (server.work / "lines").read_text() == "line\n"
        assert "accepts changes again" in server.log


@needs_prlimit
def test_a_backup_that_does_not_fit_leaves_nothing(folder):
    database.Database(folder / "data").close()
    command = [sys.executable, "-m", "jackline_cli", "backup", folder / "copy", "--data", folder / "data"]
    done = subprocess.run(["prlimit", "--fsize=40000", *command], capture_output=True, text=True)
    assert (done.returncode, "No backup was made" in done.stderr) == (1, True), done.stderr
    assert os.listdir(folder) == ["data"]


@pytest.fixture
async def crashed(folder):
    """A data folder as a kill leaves it: an old session in the file, and a newer change in the log."""
    async with running_server(folder) as server, jackline.connect(server.url) as client:
        await client.create_session("s")
    async with running_server(folder):
        shutil.copytree(folder / "data", folder / "crashed")
    assert (folder / "crashed" / "jackline.db-wal").stat().st_size
    return folder / "crashed"


def spoil_table(folder, data, table):
    with closing(sqlite3.connect(folder / "data" / "jackline.db")) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,))
    with (data / "jackline.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


def contents(data):
    return {path.name: path.read_bytes() for path in data.iterdir() if not path.name.endswith("-shm")}


@pytest.mark.parametrize("words", ["damaged", "missing"])
async def test_a_damaged_store_and_its_log_are_left_byte_for_byte(folder, crashed, words):
    if words == "damaged":
        spoil_table(folder, crashed, "entries")
    else:
        (crashed / "jackline.db").unlink()
    before = contents(crashed)
    with pytest.raises(StartError, match=f"{crashed}/jackline.db is {words}"):
        async with running_server(folder, data=str(crashed)):
            pass
    assert contents(crashed) == before


@pytest.mark.parametrize("table", ["server", "sessions", "entries"])
async def test_damage_in_a_store_too_large_to_check_is_named_when_it_is_read(folder, crashed, monkeypatch, table):
    monkeypatch.setattr(database, "_CHECKED_AT_START", 0)
    if table == "server":  # the log holds a good copy of that page
        (crashed / "jackline.db-wal").unlink()
    spoil_table(folder, crashed, table)
    before = (crashed / "jackline.db").read_bytes()
    with pytest.raises(StartError if table in ("server", "sessions") else jackline.ServerError, match="damaged"):
        async with running_server(folder, data=str(crashed)) as server, jackline.connect(server.url) as client:
            await client.create_session()
    assert (crashed / "jackline.db").read_bytes() == before


async def test_the_folder_of_a_removed_session_goes_after_a_crash(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Sweeper, "_delete_folders", lambda *_: trio.sleep_forever())
        async with running_server(folder) as server, jackline.connect(server.url) as client:
            for name in ("kept", "removed"):
                await client.create_session(name)
            removed, kept = (folder / "data" / "sessions" / each.incarnation for each in await client.sessions())
            strangers = kept.with_name("of-no-known-session")
            for each in (removed, kept, strangers):
                (each / "output").mkdir(parents=True)
            await client.remove_session("removed")
    assert removed.exists()
    async with running_server(folder):
        await until(lambda: not removed.exists())
    assert kept.exists() and strangers.exists()
