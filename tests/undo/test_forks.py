"""Forks that have a workspace of their own."""

from pathlib import Path

from tests.agent.helpers import entries, refusal

from .helpers import fill, kinds, picture, ran, serving


async def forked(session, at=None):
    fork = await session.fork(at=at, own_workspace=True)
    return fork, Path((await fork.configure())["workspace"])


async def test_a_fork_gets_the_workspace_as_it_was_at_each_entry(work):
    fill(work, {"log": "0"})
    async with serving(work) as session:
        await ran(session, "printf 1 >> log", "printf 2 >> log")
        fill(work, {"log": "user"})
        await (await ran(session, "printf 3 >> log")).undo()
        fill(work, {"log": "now"})
        found = [
            (entry["type"], (await forked(session, entry["id"]))[1].joinpath("log").read_text())
            for entry in await entries(session, "user", "tool_start", "tool_result", "run_end")
        ]
        assert (await forked(session))[1].joinpath("log").read_text() == "now"
    assert found == [
        ("user", "0"), ("tool_start", "0"), ("tool_result", "01"), ("tool_start", "01"), ("tool_result", "012"),
        ("run_end", "012"), ("user", "user"), ("tool_start", "user"), ("tool_result", "user3"), ("run_end", "user3"),
        ("run_end", "user"),
    ]  # fmt: skip


async def test_a_fork_works_apart_from_its_source(work):
    fill(work, {".gitignore": "cache\n", "sub/tool": "x"})
    (work / "sub/tool").chmod(0o750)
    (work / "link").symlink_to("sub")
    async with serving(work) as session:
        run = await ran(session, "echo 1 > a")
        expected = picture(work)
        fill(work, {"cache/x": "x", ".git/config": "x"})
        fork, own = await forked(session)
        assert picture(own) == expected
        assert str(own) in (await entries(fork, "fork"))[0]["text"]
        assert await kinds(fork.run(run.id)) == {"a": "added"}
        assert "another workspace" in (await refusal(fork.run(run.id).undo())).message
        await session.client.remove_session("s")
        changed = await ran(fork, "echo 2 > a")
        assert ((work / "a").read_text(), (own / "a").read_text()) == ("1\n", "2\n")
        await changed.undo()
        assert picture((await forked(fork, at=2))[1]).keys() == expected.keys() - {"a"}
    assert picture(own) == expected


async def test_a_fork_is_refused_where_there_is_no_checkpoint(work):
    async with serving(work, checkpoints="off") as session:
        await ran(session, "touch a")
        assert (await refusal(session.fork("f", at=3, own_workspace=True))).code == "no_checkpoint"
        assert [info.session_id for info in await session.client.sessions()] == ["s"]
    assert not (work.parent / "data/forks").exists()
