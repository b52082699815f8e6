"""`jackline remove`, `jackline prune` and the setting `retention`."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import trio

import jackline
from jackline_protocol._services import SESSIONS
from jackline_server import Server, Settings, StartError
from jackline_server._sessions import pruning, services
from tests.agent.helpers import calling, finish, question, refusal
from tests.own_agent.helpers import Bank
from tests.store_contract.test_upgrade import RELEASE
from tests.support.servers import ServerProcess, running_server

from .helpers import holders, swept

DAY = 86_400
ASKS = [calling("ask_human", question="Which one?"), {"text": "Done.", "repeat": True}]
STALLS = [{"text": "Too late.", "delay": 3600, "repeat": True}]


@pytest.fixture
def later(monkeypatch):
    """Call it, and pruning takes every session for a month older."""
    now_ms = pruning.now_ms
    monkeypatch.setattr(pruning, "_LONGEST_PAUSE", 0.02)
    return lambda: monkeypatch.setattr(pruning, "now_ms", lambda: now_ms() + 31 * DAY * 1000)


async def ids(client):
    return sorted(each.session_id for each in await client.sessions())


def prune(client, session_id, seconds=30 * DAY):
    return client.call(SESSIONS, "prune", session_id, seconds)


async def test_only_an_old_session_is_pruned(club, store, later):
    async with club(**store) as server:
        await finish(await server.operator.create_session("used"))
        await server.operator.create_session("empty")
        assert (await refusal(prune(server.operator, "used"))).code == "session_in_use"
        later()
        for name in ("used", "empty"):
            await prune(server.operator, name)
        assert await ids(server.operator) == []


@pytest.mark.parametrize("script", [STALLS, ASKS, [calling("refund", order="A1")]], ids=["runs", "asks", "wants"])
async def test_a_session_with_work_in_hand_is_spared_also_after_a_restart(folder, store, later, script):
    options = {"approve": "all", "ask_human": True, "idle_timeout": 0.05} | store
    async with running_server(folder, script, **options) as server:
        async with jackline.connect(server.url, tools=[refund := Bank().refund]) as client:
            await client.create_session("s", tools=[refund, "ask_human"])
        async with jackline.connect(server.url) as client:
            session = await client.session("s")
            await session.prompt("First")
            await session.prompt("Queued")
            async for found in client.watch_sessions():
                if found[0].status == ("running" if script is STALLS else "waiting"):
                    break
            later()
            assert "work in hand" in (await refusal(prune(client, "s"))).message
        await server.drain()
    async with running_server(folder, script, **options) as server, jackline.connect(server.url) as client:
        assert "work in hand" in (await refusal(prune(client, "s"))).message


@pytest.mark.parametrize("through", ["the same server", "another node"])
async def test_a_prompt_between_the_look_and_the_commit_saves_its_session(club, later, monkeypatch, request, through):
    shared = {"database": request.getfixturevalue("postgres").new_database()} if through == "another node" else {}

    async def then_a_prompt(*arguments):
        removal = await pruning.removal_if_unused(*arguments)
        await (await (second if shared else server).operator.session("s")).prompt("Just in time")
        return removal

    monkeypatch.setattr(services, "removal_if_unused", then_a_prompt)
    async with club(STALLS, **shared) as server, club(STALLS, "second", **shared) as second:
        await server.operator.call(SESSIONS, "create", {"id": "s"})
        later()
        assert "just now" in (await refusal(prune(server.operator, "s"))).message
        assert await ids(server.operator) == ["s"]


async def test_a_node_leaves_a_session_that_is_open_on_another_until_it_rests(club, postgres, later):
    shared = {"database": postgres.new_database(), "idle_timeout": 0.05}
    async with club(**shared) as first, club(place="second", **shared) as second:
        async with jackline.connect(first.url) as client:
            await finish(await client.create_session("s"))
            later()
            assert "another node" in (await refusal(prune(second.operator, "s"))).message
        with trio.fail_after(60), postgres.connect(shared["database"]) as db:
            while db.execute("SELECT active FROM sessions").fetchone()[0]:
                await trio.sleep(0.01)
        await prune(second.operator, "s")
        assert await ids(first.operator) == []


async def test_a_member_removes_and_prunes_only_its_own_and_viewers_and_guests_nothing(club, later):
    async with club() as server:
        for client in (server.operator, server.ann):
            await client.create_session("s")
        later()
        for name in ("s", "@ann/s"):
            for call in (prune(server.bob, name), server.bob.remove_session(name)):
                assert (await refusal(call)).code == "session_not_found"
        for token in (
            {"role": "viewer"},
            {"role": "operator", "sessionId": "s"},
            {"principal": "eve", "sessionId": "s"},
        ):
            assert (await refusal(prune(await server.join(**token), "s"))).code == "forbidden"
        await prune(server.ann, "s")
        assert await ids(server.operator) == ["s"]


async def test_retention_removes_old_sessions_and_one_that_waited_once_it_is_done(club, store, later):
    async with club(ASKS, retention="30d", ask_human=True, **store) as server:
        client = server.operator
        await server.ann.create_session("idle")
        waiting = await client.create_session("waiting")
        await waiting.prompt("Go")
        asked = await question(waiting)
        assert await ids(client) == ["@ann/idle", "waiting"]
        later()
        with trio.fail_after(60):
            async for found in client.watch_sessions():
                if [each.session_id for each in found] == ["waiting"]:
                    await waiting.answer(asked["questionId"], "reply", "That one")
                    break
            async for found in client.watch_sessions():
                if not found:
                    break


async def test_retention_erases_a_released_stores_old_sessions_and_spares_its_waiting_run(folder, later):
    (data := folder / "data").mkdir(0o700)
    shutil.copy(RELEASE / "jackline.db", data)
    with closing(sqlite3.connect(data / "jackline.db")) as db, db:  # a run ends if its workspace is missing
        db.execute("UPDATE entries SET body = replace(body, '/tmp/jackline-released', ?)", (str(folder),))
    assert await holders(data, "More words")
    later()
    async with running_server(folder, ASKS, retention="30d") as server, jackline.connect(server.url) as client:
        with trio.fail_after(60):
            while len(await ids(client)) > 1:
                await trio.sleep(0.02)
        await swept(data)
        assert (await ids(client), await holders(data, "More words")) == (["waiting"], set())


@pytest.mark.parametrize("text", ["30", "0d", "1w", "-1d", "1.5d", ""])
def test_a_retention_that_could_be_misread_stops_the_start(text):
    with pytest.raises(StartError, match="retention: write a whole number and a unit"):
        Server(Settings(retention=text))


def test_the_commands(folder, user):
    with ServerProcess(folder, "--ask-human", script=ASKS) as server:
        user.env["JACKLINE_SERVER"] = server.url

        async def fill():
            async with jackline.connect(server.url) as client:
                for name in ("a", "b", "old", "new"):
                    await client.create_session(name)
                await (waiting := await client.create_session("waiting")).prompt("Go")
                await question(waiting)

        trio.run(fill)
        with closing(sqlite3.connect(server.data / "jackline.db")) as db, db:
            db.execute("UPDATE sessions SET updated_at = 1000 WHERE id <> 'new'")
        said = user.run("remove", "a", "none", "b", "a", status=1).stderr
        assert [line.split(".")[0] for line in said.splitlines()] == [
            "Removed a",
            "No session has the id none",
            "Removed b",
        ]
        for flags, last in ((["--dry-run"], "Would remove"), ([], "Removed")):
            done = user.run("prune", "--older-than", "30d", *flags)
            assert (done.stdout, done.stderr) == ("old\n", f"Kept waiting: it has work in hand.\n{last} 1 session.\n")
        assert [line.split()[0] for line in user.run("sessions").stdout.splitlines()[1:]] == ["waiting", "new"]
        assert "such as" in user.run("prune", "--older-than", "30", status=2).stderr
        user.run("prune", status=2)
        user.run("remove", status=2)
