"""The metrics that a scrape reads from the store, on each database. The model is scripted."""

import random
import sqlite3
import time
from contextlib import closing
from functools import partial

import pytest
import trio

import jackline
from jackline import events
from tests.agent.helpers import until
from tests.own_agent.helpers import Bank, shop
from tests.support.servers import running_server

from .test_telemetry import samples, scrape

SCRIPT = [{"toolCalls": [{"name": "write", "arguments": {"path": "a", "content": "1"}}]}, {"text": "Written."}]


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None


@pytest.fixture
def serving(folder, database):
    return partial(running_server, folder, SCRIPT, database=database, metrics_port=0, approve="ask")


@pytest.fixture
def levels(caplog):
    caplog.set_level("INFO", "jackline")

    async def read():
        latest = [message for message in caplog.messages if "/metrics" in message][-1]
        found = samples(await trio.to_thread.run_sync(scrape, latest))
        return {name.removeprefix("jackline_"): value for (name, *_), value in found.items()}

    return read


async def ask(client, name):
    """Returns when the question was asked, in seconds."""
    session = await client.create_session(name)
    async for event in (await session.prompt("Write")).events():
        if isinstance(event, events.Question):
            return (await question_in(session))["time"] / 1000


async def question_in(session):
    return next(entry for entry in (await session.history()).entries if entry["type"] == "question")


async def test_waiting_runs_are_counted_and_aged_in_memory_and_out_of_it(serving, levels):
    async def expect(count, asked):
        before, found, after = time.time(), await levels(), time.time()
        assert found["waiting_runs"] == count
        assert before - asked - 0.002 <= found["oldest_waiting_run_seconds"] <= after - asked

    async with serving() as server:
        assert (await levels()).items() >= {"waiting_runs": 0, "oldest_waiting_run_seconds": 0}.items()
        async with jackline.connect(server.url) as client:
            first, second, third = [await ask(client, name) for name in "abc"]
            await (await client.session("a")).prompt("A later entry does not make the wait younger")
            await expect(3, first)
        await server.drain()
    async with serving() as server, jackline.connect(server.url) as client:
        await expect(3, first)
        await client.remove_session("a")
        await expect(2, second)
        session = await client.session("b")
        question = await question_in(session)
        await session.answer(question["questionId"], "allow")
        await session.run(question["runId"]).wait()
        await expect(1, third)


async def test_a_run_that_waits_for_a_client_is_aged_from_its_offer(folder, levels):
    async with shop(folder, [Bank().refund], metrics_port=0) as session:
        await session.prompt("Go")
        state = await until(session, lambda state: state["status"] == "waiting")
        journal = (await session.history(whole=True)).entries
        offered = next(entry["time"] for entry in journal if entry["type"] == "tool_offer")
        found = await levels()
    assert found["waiting_runs"] == 1
    assert found["oldest_waiting_run_seconds"] >= (state["entries"][-1]["time"] - offered) / 1000 > 0


async def test_no_run_of_a_restored_backup_waits(serving, levels, folder, database, request):
    async with serving() as server:
        async with jackline.connect(server.url) as client:
            await ask(client, "a")
        await server.drain()
    if database is None:
        db = sqlite3.connect(folder / "data/jackline.db", isolation_level=None)
    else:
        db = request.getfixturevalue("postgres").connect(database)
    with closing(db):
        assert db.execute("SELECT count(waiting_since) FROM sessions").fetchone() == (1,)
        db.execute("UPDATE server SET id = NULL")
    async with serving():
        assert (await levels())["waiting_runs"] == 0


async def test_the_size_and_the_commits_follow_what_is_stored(serving, levels):
    async with serving() as server, jackline.connect(server.url) as client:
        before = await levels()
        await (await client.create_session()).prompt(random.Random(0).randbytes(100_000).hex())
        after = await levels()
        assert 100_000 < after["store_bytes"] - before["store_bytes"] < 2_000_000
        assert after["commit_seconds_count"] - before["commit_seconds_count"] >= 2
        assert after["commit_seconds_sum"] > before["commit_seconds_sum"]


async def test_a_scrape_is_answered_while_the_database_is_away(folder, postgres, levels):
    async with running_server(folder, database=postgres.new_database(), metrics_port=0):
        await trio.to_thread.run_sync(postgres.stop)
        try:
            found = await levels()
        finally:
            await trio.to_thread.run_sync(postgres.start)
    assert "connections" in found and not {"waiting_runs", "store_bytes"} & found.keys()
