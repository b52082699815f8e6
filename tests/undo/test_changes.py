"""What a run is said to have changed."""

import os
import shutil

import psutil
import pytest
import trio

from jackline import tool
from tests.agent.helpers import entries, question, refusal
from tests.support.programs import needs_git

from .helpers import WAIT_FOR_GO, eventually, fill, git, kinds, picture, ran, read, serving, start, write

ODD_NAMES = ["a b", 'q"uote', "back\\slash", "new\nline", "tab\t", "-dash", "é", "*", os.fsdecode(b"\xff"), "end "]


async def test_tools_and_commands_are_listed_with_diffs(work):
    fill(work, {"kept": "same\n", "old": "one\ntwo\n", "gone/file": "x", "private": "x"})
    async with serving(work) as session:
        commands = "sed -i s/two/2/ old; rm -r gone; mkdir empty; chmod 600 private; touch kept passing"
        run = await ran(session, write("new/file", "fresh\n"), commands, "rm passing")
        changes = {change.path: change for change in await run.changes()}
        assert {change.diff for change in await run.changes(diffs=False)} == {None}
        assert await kinds(await ran(session, "true")) == {}
        assert (await refusal(session.run("nonesuch").changes())).code == "run_not_found"
    assert [(path, change.kind) for path, change in changes.items()] == [
        ("empty/", "added"), ("gone/file", "removed"), ("new/file", "added"), ("old", "modified"),
        ("private", "modified"),
    ]  # fmt: skip
    assert changes["old"].diff.endswith("--- a/old\n+++ b/old\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n")
    assert changes["private"].diff == changes["empty/"].diff == ""


@needs_git
async def test_git_applies_the_diffs_in_both_directions(work):
    long = "".join(f"line {n}\n" for n in range(100))
    files = {"crlf": "a\r\nb\r\n", "unended": "a\nb", "binary": bytes(range(256)), "latin": b"caf\xe9\n", "long": long}
    fill(work, files | {"to-link": "x", "to-folder": "x", "to-file/x": "x", "emptied": "x", "empty": "", "run": "x"})
    fill(work, {f"odd/{name}": "before\n" for name in ODD_NAMES})
    (work / "link").symlink_to("crlf")
    shutil.copytree(work, copy := work.with_name("copy"), symlinks=True)
    before = picture(work)
    command = r"""set -e; printf 'c\rd\r\n' >> crlf; printf c >> unended; printf '\0' >> binary; echo >> latin
        sed -i '3d; 50s/$/!/; 98a more' long; ln -sf long to-link; ln -sfn $'\xff' link; chmod +x run; : > emptied
        rm -r to-folder to-file empty; mkdir to-folder; echo x > to-folder/x; echo x > to-file; : > 'new empty'
        for name in odd/*; do echo after >> "$name"; done"""
    async with serving(work) as session:
        changes = await (await ran(session, command)).changes()
    assert "odd/\\xff" in [change.path for change in changes]
    patch = "".join(change.diff for change in changes).encode()
    git(copy, "apply", input=patch)
    assert picture(copy) == picture(work) != before
    git(copy, "apply", "--reverse", "--exclude=to-*", input=patch)  # git cannot reverse a change of type
    assert all(picture(copy)[path] == was for path, was in before.items() if not path.startswith("to-"))


async def test_many_changes_come_in_pages(work):
    async with serving(work) as session:
        changes = await (await ran(session, "for n in 1 2 3 4 5; do seq $n 100000 > $n; done")).changes()
    assert [(change.path, change.diff.count("\n+")) for change in changes] == [
        (f"{n}", 100002 - n) for n in range(1, 6)
    ]


async def test_ignored_files_are_left_out_unless_a_file_tool_touched_them(work):
    fill(
        work, {".gitignore": "build/\n*.log\n", ".env.log": "mine\n", "build/a": "old\n", "sub/.gitignore": "!*.log\n"}
    )
    async with serving(work) as session:
        assert await kinds(await ran(session, "echo x | tee build/a b.log sub/c.log")) == {"sub/c.log": "added"}
        run = await ran(session, write("build/a", "new\n"), write("build/deep/b", "new\n"))
        assert await kinds(run) == {"build/a": "modified", "build/deep/b": "added"}
        later = await ran(session, "rm build/a; touch build/other")
        assert await kinds(later) == {"build/a": "removed"}
        await later.undo()
        await run.undo()
    assert {path.name: path.read_text() for path in (work / "build").iterdir()} == {"a": "x\n", "other": ""}


async def test_a_change_of_the_ignore_rules_neither_adds_nor_loses_a_file(work):
    fill(work, {".gitignore": ".env\ncache/\n", ".env": "secret\n", "cache/a": "a\n", "notes": "1\n", "src/a": "1\n"})
    before = picture(work)
    async with serving(work) as session:
        run = await ran(session, r"echo 2 | tee -a notes src/a; printf 'notes\nsrc\n' > .gitignore")
        assert await kinds(run) == dict.fromkeys((".gitignore", "notes", "src/a"), "modified")
        await run.undo()
    assert picture(work) == before


async def test_a_run_that_only_reads_starts_no_process_and_stores_nothing(work):
    fill(work, {"a": "a"})
    async with serving(work) as session:
        assert await (await ran(session, read("a"))).changes() == []
        assert not any("jackline_checkpoints" in child.cmdline() for child in psutil.Process().children())
        assert not (work.parent / "data/checkpoints").exists()
        await ran(session, "true")
        assert any("jackline_checkpoints" in child.cmdline() for child in psutil.Process().children())
    assert not any("jackline_checkpoints" in child.cmdline() for child in psutil.Process().children())


@pytest.mark.parametrize("where", ["server", "session"])
async def test_the_setting_turns_checkpoints_off(work, where):
    async with serving(work, checkpoints="off" if where == "server" else "on") as session:
        await session.configure(checkpoints="off" if where == "session" else None)
        run = await ran(session, "touch a")
        assert {(await refusal(call)).code for call in (run.changes(), run.undo())} == {"no_checkpoint"}
        assert await entries(session, "notice") == []
    assert not (work.parent / "data/checkpoints").exists()


async def test_a_run_under_way_shows_its_finished_steps_and_an_aborted_one_all(work):
    async with serving(work) as session:
        run = await start(session, "touch first", f"touch second; {WAIT_FOR_GO.format(work.parent)}")
        await eventually((work / "second").exists)
        assert await kinds(run) == {"first": "added"}
        assert (await refusal(run.undo())).code == "session_busy"
        await run.abort()
        await run.wait()
        await run.undo()
    assert picture(work) == {}


async def test_runs_that_are_aborted_together_each_keep_their_changes_and_get_no_later_ones(work):
    def checkpointers():
        return {each.pid for each in psutil.Process().children() if "jackline_checkpoints" in each.cmdline()}

    async with serving(work) as session:
        runs = []
        for number in range(12):
            runs.append(await start(await session.client.create_session(), f"touch {number}; sleep 600"))
            await eventually((work / str(number)).exists)
        before = checkpointers()
        async with trio.open_nursery() as nursery:
            for run in runs:
                nursery.start_soon(run.abort)
        for run in runs:
            await run.wait()
        await ran(session, "touch later")
        for number, run in enumerate(runs):  # a step is given all that changed while it ran
            assert await kinds(run) == {str(each): "added" for each in range(number, 12)}
        assert checkpointers() == before != set()


async def test_the_servers_own_tools_and_other_agents_get_checkpoints(work):
    @tool
    def stamp() -> str:
        """Leave a file."""
        return str((work / "stamp").write_text("x"))

    async def engine(turn):
        (turn.workspace / "unreported").write_text("x")

    async with serving(work, tools=[stamp]) as session:
        assert await kinds(await ran(session, {"name": "stamp"})) == {"stamp": "added"}
    async with serving(work, engine=engine) as session:
        run = await ran(session)
        assert await kinds(run) == {"unreported": "added"}
        await run.undo()
    assert list(picture(work)) == ["stamp"]


async def test_the_verdict_question_shows_the_changed_files(work):
    fill(work, {".gitignore": "*.log\n", "old.log": "", "same.log": "", "a": ""})
    async with serving(work) as session:
        run = await start(session, "echo x | tee a old.log new.log; touch z; sleep 600")
        await eventually((work / "z").exists)
    async with serving(work) as session:
        asked = await question(session)
        assert asked["text"].split("\n")[2:] == ["modified: a", "added: new.log", "modified: old.log", "added: z"]
        await session.answer(asked["questionId"], "go_on")
        await session.run(run.id).wait()
        assert await kinds(session.run(run.id)) == {"a": "modified", "z": "added"}


async def test_two_small_edits_far_apart_in_a_long_file_give_a_small_diff(work):
    fill(work, {"long": "".join(f"{n}\n" for n in range(30_000))})
    async with serving(work) as session:
        [change] = await (await ran(session, "sed -i -e '2s/$/x/' -e '29999s/$/x/' long")).changes()
    assert change.diff.count("\n") < 30
