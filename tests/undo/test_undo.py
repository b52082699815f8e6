"""Taking back a run's changes, and the ways in which that could do harm."""

import os
import shutil

import pytest
import trio

from jackline_server import Server
from tests.agent.helpers import entries, question, refusal
from tests.support.programs import needs_git

from .helpers import WAIT_FOR_GO, eventually, fill, git, kinds, picture, ran, serving, start, write
from .test_changes import ODD_NAMES


async def test_an_undo_restores_a_commands_changes_tells_the_model_and_can_be_undone(work):
    fill(work, {"a": "1\n", "folder/b": "2\n"})
    before = picture(work)
    async with serving(work) as session:
        run = await ran(session, "mv folder moved; echo more >> a", write("new/c", "3\n"))
        after = picture(work)
        undo = await run.undo(key="once")
        assert picture(work) == before
        assert (await refusal(run.undo())).code == "nothing_to_undo"
        assert await kinds(undo) == {"a": "modified", "folder/b": "added", "moved/b": "removed", "new/c": "removed"}
        await ran(session)
        told = Server._surroundings.model.requests[-1]["messages"][-2]["text"]
        assert f"took back the changes that run {run.id} made" in told and "removed: new/c" in told
        await undo.undo()
        assert (await run.undo(key="once")).id == undo.id
        assert picture(work) == after
        assert (await refusal((await ran(session, "true")).undo())).code == "nothing_to_undo"
        await session.configure(approve="none")
        assert (await refusal(run.undo())).code == "forbidden"


async def test_modes_symlinks_line_ends_and_odd_names_come_back(work):
    fill(work, dict.fromkeys(ODD_NAMES, "a\r\nb\rc\n") | {"closed/file": "x", "secret": b"\0\xff", "tool": "x"})
    (work / "empty").mkdir(0o750)
    (work / "dangling").symlink_to(os.fsdecode(b"no/\xffwhere"))
    (work / "to-folder").symlink_to("closed")
    for name, mode in {"secret": 0o400, "tool": 0o4751, "closed": 0o555}.items():
        (work / name).chmod(mode)
    before = picture(work)
    async with serving(work) as session:
        await (await ran(session, "chmod -R u+w .; rm -r -- *; mkdir tool; echo x > closed")).undo()
    assert picture(work) == before


async def test_it_touches_only_what_the_run_changed_and_brings_back_no_older_state(work):
    fill(work, {"a": "0", "mine": "0"})
    async with serving(work) as session:
        await ran(session, "printf 1 > a")
        fill(work, {"a": "the user's", "mine": "1"})
        run = await ran(session, "printf 2 > a; mkdir made; touch made/x")
        await ran(await session.client.create_session(), "printf theirs > other")
        await ran(session, "printf later > later")
        fill(work, {"mine": "2", "made/mine": "3"})
        untouched = (work / "mine").stat()
        await run.undo()
    found = {path: content for path, (_, content) in picture(work).items() if content}
    assert found == {"a": b"the user's", "mine": b"2", "made/mine": b"3", "other": b"theirs", "later": b"later"}
    assert (work / "mine").stat().st_ctime_ns == untouched.st_ctime_ns


@pytest.mark.parametrize(
    ("since", "named"),
    [
        ("printf 3 > sub/b", "sub/b"),
        ("chmod +x sub/b", "sub/b"),
        ("rm sub/b", "sub/b"),
        ("echo mine > gone/c", "gone/c"),
        ("rmdir gone", "gone/c"),
        ("touch was-file/mine", "was-file"),
        ("mv sub ../outside; ln -s ../outside sub", "sub/b"),
    ],
)
async def test_a_file_that_has_changed_since_is_named_and_nothing_is_changed(work, since, named):
    fill(work, {"a": "1", "sub/b": "1", "gone/c": "1", "was-file": "1"})
    async with serving(work) as session:
        run = await ran(session, "printf 2 | tee a sub/b; rm gone/c was-file; mkdir was-file")
        await ran(await session.client.create_session(), since)
        before, journal = (picture(work), picture(work.parent / "outside")), await entries(session)
        refused = await refusal(run.undo())
        assert (refused.code, refused.message.rpartition(": ")[2]) == ("undo_conflict", named)
        assert await entries(session) == journal
    assert (picture(work), picture(work.parent / "outside")) == before


@pytest.mark.parametrize("edited", ["other", "a"])
async def test_an_edit_between_two_steps_is_not_the_runs(work, edited):
    async with serving(work, approve="ask") as session:
        run = await start(session, "echo 1 > a", "echo 2 >> a")
        await session.answer((await question(session))["questionId"], "allow")
        second = await question(session)
        fill(work, {edited: "mine\n"})
        await session.answer(second["questionId"], "allow")
        await run.wait()
        assert await kinds(run) == {"a": "added"}
        if edited == "a":
            assert (await refusal(run.undo())).message.endswith("by someone else during the run: a")
        else:
            await run.undo()
    assert list(picture(work)) == [edited]


async def test_an_edit_while_the_server_is_down_is_not_wiped(work):
    async with serving(work) as session:
        run = await start(session, "sleep 2.2; touch ours; sleep 600")
        await eventually((work / "ours").exists)
    await trio.sleep(2.1)  # the server's death is known only to within two seconds
    fill(work, {"mine": "x"})
    async with serving(work) as session:
        await session.answer((await question(session))["questionId"], "go_on")
        await (run := session.run(run.id)).wait()
        assert (await refusal(run.undo())).message.endswith("during the run: mine")
        (work / "mine").unlink()
        await run.undo()
    assert picture(work) == {}


@pytest.mark.parametrize("other_writer", ["file tool", "command"])
async def test_two_sessions_write_during_one_step(work, other_writer):
    async with serving(work) as session:
        run = await start(session, f"touch ours; {WAIT_FOR_GO.format(work.parent)}")
        await eventually((work / "ours").exists)
        other = await session.client.create_session()
        theirs = await ran(other, write("theirs", "x") if other_writer == "file tool" else "touch theirs")
        (work.parent / "go").touch()
        await run.wait()
        assert await kinds(theirs) == {"theirs": "added"}
        if other_writer == "file tool":
            assert await kinds(run) == {"ours": "added"}
            await run.undo()
        else:
            assert (await refusal(run.undo())).message.endswith("during the run: theirs")
    assert (work / "theirs").exists()


@needs_git
async def test_no_repository_is_touched_and_none_of_its_settings_is_run(work):
    fill(work, {"a": "1\n", "staged": "1\n", "nested/b": "1\r\n", ".gitattributes": "* filter=trap text eol=lf\n"})
    for repository in (work / "nested", work):
        git(repository, "init", "-q")
        git(repository, "add", ".")
        git(repository, "commit", "-qm", "First")
    fill(work, {"a": "stashed\n"})
    git(work, "stash", "-q")
    fill(work, {"staged": "2\n"})
    git(work, "add", "staged")
    fill(work.parent, {"trap": f"#!/bin/sh\ntouch {work.parent}/sprung\ncat\n"})
    (trap := work.parent / "trap").chmod(0o755)
    for hook in ("pre-commit", "post-checkout", "post-index-change", "reference-transaction"):
        shutil.copy(trap, work / ".git/hooks" / hook)
    for setting in ("filter.trap.clean", "filter.trap.smudge", "core.fsmonitor", "diff.external"):
        git(work, "config", setting, str(trap))

    def git_files():
        return {path: path.lstat().st_ctime_ns for path in work.rglob("*") if ".git" in path.parts}

    before, times = picture(work), git_files()
    async with serving(work) as session:
        run = await ran(session, "echo 3 | tee a staged nested/b")
        assert await kinds(run) == dict.fromkeys(("a", "nested/b", "staged"), "modified")
        await run.undo()
    assert (picture(work), git_files()) == (before, times)
    assert not (work.parent / "sprung").exists()
    git(work, "status")
    assert (work.parent / "sprung").exists()


async def test_the_servers_own_files_in_a_workspace_are_neither_stored_nor_restored(work):
    async with serving(work, workspace=str(work.parent)) as session:
        run = await ran(session, "echo x | tee data/planted work/a")
        assert await kinds(run) == {"work/a": "added"}
        await run.undo()
    assert (work.parent / "data/planted").exists()


async def test_a_symlink_is_stored_and_never_followed(work):
    fill(work.parent, {"outside/secret": "secret\n", "work/folder/secret": "plain\n"})
    before = picture(work), picture(work.parent / "outside")
    async with serving(work) as session:
        run = await ran(session, "rm -r folder; ln -s ../outside folder; ln -s ../outside/secret file; mkfifo pipe")
        assert "+secret" not in "".join(change.diff for change in await run.changes())
        await run.undo()
    (work / "pipe").unlink()
    assert (picture(work), picture(work.parent / "outside")) == before


async def test_a_fork_shares_the_runs_before_it_and_an_import_does_not(work):
    async with serving(work) as session:
        run = await ran(session, "touch a")
        await (await run.undo()).undo()
        fork = await session.fork()
        part = {"entries": await entries(session), "id": "imported"}
        await session.client.call("jackline.sessions", "import", part)
        imported = await session.client.session("imported")
        assert (await refusal(imported.run(run.id).undo())).code == "no_checkpoint"
        await session.client.remove_session("s")
        await fork.run(run.id).undo()
    assert picture(work) == {}


@pytest.mark.parametrize(
    ("commands", "named"),
    [
        (["mv .env settings"], "settings"),
        (["mv .env a"], "a"),
        (["mv .env b", "mv b c"], "c"),
        (["mv results kept"], "kept/table"),
        (["rm .env; mv a b; echo new > c"], None),
        (["cp -p .env b"], None),
    ],
)
async def test_an_ignored_file_that_the_run_moved_into_view_is_not_deleted(work, commands, named):
    fill(work, {".gitignore": ".env\nresults\n", ".env": "the only copy", "results/table": "this too", "a": "1"})
    for name in (".env", "results/table", "a"):
        os.utime(work / name, (1, 1))
    async with serving(work) as session:
        run = await ran(session, *commands)
        after = picture(work)
        if named is None:
            await run.undo()
            assert (work / "a").exists() and not (work / "b").exists()
        else:
            refused = await refusal(run.undo())
            assert refused.code == "undo_conflict" and refused.message.endswith(f"only copy: {named}")
            assert picture(work) == after
