"""Checkpoints must not fill the disk, outlive their sessions, or get in a run's way."""

import fcntl
import random

import pytest
import trio

from jackline_server._agent.checkpoints import stores
from tests.agent.helpers import entries, refusal, until

from .helpers import eventually, fill, kinds, picture, ran, serving, start, stored_bytes

MIB = 2**20


@pytest.mark.parametrize(("setting", "limit"), [("checkpoint_max_files", 10), ("checkpoint_max_bytes", 1000)])
async def test_a_workspace_past_a_limit_gets_one_notice_and_no_checkpoint(work, setting, limit):
    fill(work, {f"data/{n}": "x" * 100 for n in range(11)})
    async with serving(work, **{setting: limit}) as session:
        run = await ran(session, "touch a", "touch b")
        [notice] = await entries(session, "notice")
        assert notice["kind"] == "no_checkpoint" and setting in notice["text"]
        assert (await refusal(run.undo())).code == "no_checkpoint"
        assert (work / "b").exists() and stored_bytes(work) == 0
    fill(work, {".gitignore": "data\n"})
    async with serving(work, **{setting: limit}) as session:
        assert await kinds(await ran(session, "touch c")) == {"c": "added"}


async def test_a_huge_file_is_not_stored_and_stops_only_an_undo_that_needs_it(work):
    with (work / "data.bin").open("wb") as file:
        file.truncate(2**34)
    async with serving(work) as session:
        await (await ran(session, "touch a")).undo()
        run = await ran(session, "echo >> data.bin; touch a")
        assert [(change.path, change.diff is None) for change in await run.changes()] == [
            ("a", False),
            ("data.bin", True),
        ]
        assert (await refusal(run.undo())).message.endswith("not in a checkpoint: data.bin")
        assert (work / "a").exists() and stored_bytes(work) < MIB


async def test_the_oldest_checkpoints_make_room(work):
    async with serving(work, checkpoint_max_stored_bytes=4 * MIB) as session:
        runs = [await ran(session, "head -c 300000 /dev/urandom > noise") for _ in range(8)]
        assert "deleted to make room" in (await refusal(runs[0].undo())).message
        await runs[-1].undo()
        assert stored_bytes(work) < 2 * MIB


async def test_the_workspaces_that_were_used_longest_ago_make_room(work):
    runs = []
    async with serving(work, checkpoint_max_stored_bytes=2 * MIB) as first:
        for n in range(10):
            fill(work, {f"{n}/noise": random.Random(n).randbytes(250_000)})
            runs.append(await ran(await first.client.create_session(workspace=str(n)), "touch a"))
        assert (await refusal(runs[0].changes())).code == "no_checkpoint"
        assert await kinds(runs[-1]) == {"a": "added"}
        assert stored_bytes(work) < 2.5 * MIB


async def test_sessions_share_a_workspaces_copy_and_their_checkpoints_go_with_them(work):
    fill(work, {"noise": random.Random(0).randbytes(MIB)})
    async with serving(work) as session:
        other = await session.client.create_session("other")
        kept = await ran(session, "touch a")
        await ran(other, f"head -c {4 * MIB} /dev/urandom > passing", "rm passing")
        await session.client.remove_session("other")
        await eventually(lambda: len(list(work.parent.glob("data/sessions/*"))) == 1)
        assert MIB < stored_bytes(work) < 1.5 * MIB
        await kept.undo()
        await session.client.remove_session("s")
        await eventually(lambda: not list(work.parent.glob("data/sessions/*")))
        assert list(work.parent.glob("data/checkpoints/*")) == []


async def test_a_damaged_store_fails_no_tool_and_is_replaced(work):
    async with serving(work) as session:
        old = await ran(session, "touch a")
    for file in work.parent.glob("data/checkpoints/*"):
        file.write_bytes(b"not a database" * 1000)
    async with serving(work) as session:
        await ran(session, "touch b")
        assert [notice["kind"] for notice in await entries(session, "notice")] == ["no_checkpoint"]
        assert (await refusal(session.run(old.id).changes())).code == "no_checkpoint"
        assert await kinds(await ran(session, "touch c")) == {"c": "added"}
    assert set(picture(work)) == {"a", "b", "c"}


async def test_a_stuck_checkpoint_holds_up_neither_an_abort_nor_another_workspace(work):
    (work / "other").mkdir()
    async with serving(work) as session:
        await ran(session, "true")
        [lock] = work.parent.glob("data/checkpoints/*-lock")
        with lock.open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            run = await start(session, "touch never")
            await until(session, lambda state: state["entries"][-1]["type"] == "assistant")
            other = await session.client.create_session(workspace="other")
            assert await kinds(await ran(other, "touch a")) == {"a": "added"}
            await run.abort()
            assert (await run.wait()).stop_reason == "aborted"
        assert await run.changes() == [] and not (work / "never").exists()


async def test_a_checkpoint_that_ran_out_of_time_is_not_tried_again_at_each_step(work, monkeypatch):
    async with serving(work) as session:
        await ran(session, "true")
        monkeypatch.setattr(stores, "_SECONDS_FOR_OTHERS", 1)
        [lock] = work.parent.glob("data/checkpoints/*-lock")
        with lock.open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            await ran(session, "touch a")
            monkeypatch.setattr(stores, "_SECONDS_FOR_OTHERS", 600)
            with trio.fail_after(20):
                await ran(session, "touch b")
        [notice] = await entries(session, "notice")
    assert "took over 1 seconds" in notice["text"] and set(picture(work)) == {"a", "b"}


async def test_a_session_that_worked_in_the_data_folder_itself_leaves_nothing(work):
    (data := work.parent / "data").mkdir(0o700)
    async with serving(work, workspace=str(data)) as session:
        await ran(session, "true")
        assert list(data.glob("sessions/*"))
        await session.client.remove_session("s")
        with trio.fail_after(10):
            await eventually(lambda: not list(data.glob("sessions/*")))
