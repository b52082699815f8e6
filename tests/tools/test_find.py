import os
import random
import subprocess
from contextlib import suppress

import pytest

from jackline_server import ToolError
from jackline_server._agent.tools import find
from tests.support.programs import needs_git


async def lines(bench, name, **arguments):
    return (await bench.call(name, **arguments)).text.splitlines()


@pytest.fixture
def tree(bench):
    for name in (
        "a.py",
        "a.log",
        "top",
        "build/x.py",
        "src/top",
        "src/keep.log",
        "src/b.log",
        "src/deep/c.tmp",
        "c.tmp",
    ):
        bench.file(name, b"needle\n")
    bench.file(".gitignore", b"\xef\xbb\xbf*.log\r\nbuild/\r\n/top\r\n!\r\n")
    bench.file("src/.gitignore", b"!keep.log\n*.tmp\n")
    return bench


@needs_git
async def test_nested_gitignore_files_mean_what_they_do_to_git(tree):
    tree.file("lib/.gitignore", b"!build/\n")
    tree.file("lib/build/back.py", b"")
    tree.file("lib/build/out.log", b"")
    tree.file("only/.gitignore", b"*\n!*/\n!*.py\n")
    tree.file("only/a/b/in.py", b"")
    tree.file("only/a/b/out.txt", b"")
    subprocess.run(["git", "init", "-q"], cwd=tree.workspace, check=True)
    command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    expected = subprocess.check_output(command, cwd=tree.workspace, text=True).split()
    assert sorted(name for name in await lines(tree, "list") if name[-1] != "/") == expected


async def test_a_path_keeps_the_outer_rules_unless_it_is_itself_ignored(tree):
    assert await lines(tree, "search", pattern="needle", path="src") == ["src/keep.log:1:needle", "src/top:1:needle"]
    assert await lines(tree, "list", path="build") == ["build/x.py"]


async def test_glob_depth_and_limit(tree):
    assert await lines(tree, "list", glob="*.py") == ["a.py"]
    assert await lines(tree, "list", depth=1) == [".gitignore", "a.py", "c.tmp", "src/"]
    assert "Only the first 2" in (await lines(tree, "list", limit=2))[2]


async def test_search_reads_text_as_saved_and_nothing_else(bench):
    bench.file("wide", "x\r\nNeedle\r\n".encode("utf-16"))
    bench.file("binary", b"\0needle")
    bench.file("long", b"x" * 100_000 + b"needle")
    os.mkfifo(bench.workspace / "pipe")
    (bench.root / "secret").write_text("needle")
    (bench.workspace / "link").symlink_to(bench.root / "secret")
    (bench.workspace / "up").symlink_to(bench.root)
    found = await lines(bench, "search", pattern="needle$", ignoreCase=True)
    assert found == ["long:1:..." + "x" * 294 + "needle", "wide:2:Needle"]


async def test_a_pattern_that_never_ends_is_stopped(bench, monkeypatch):
    monkeypatch.setattr(find, "SECONDS", 0.1)
    bench.file("a", b"a" * 100 + b"!")
    with pytest.raises(ToolError, match=r"Stopped after 0\.1 s"):
        await bench.call("search", pattern="(a+)+$")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"path": "../*"}, "outside"), ({"path": ".."}, "outside"), ({"path": "b"}, "no such file: b")],
)
async def test_refusals(bench, arguments, message):
    with pytest.raises(ToolError, match=message):
        await bench.call("search", **{"pattern": "x"} | arguments)


async def test_a_glob_may_list_choices_in_braces(tree):
    assert await lines(tree, "list", glob="{a,c}.{py,tmp}") == ["a.py", "c.tmp"]


@pytest.mark.parametrize("seed", range(6))
@needs_git
async def test_random_ignore_rules_leave_out_what_git_leaves_out(bench, seed):
    chance = random.Random(seed)
    names = ["ab", "abc", "b.c", "x.log", "a b", "[a]", "!a"]
    parts = [*names[:5], "*", "a*", "*.c", "?b", "[ab]b*", "**", r"\[a\]", r"\!a"]
    for _ in range(150):
        with suppress(OSError):  # a file has the name of one of the folders
            bench.file("/".join(chance.choices(names, k=chance.randint(1, 4))), b"")
    for folder in [bench.workspace, *(each for each in sorted(bench.workspace.iterdir()) if each.is_dir())]:
        paths = ("/".join(chance.choices(parts, k=chance.randint(1, 3))) for _ in range(4))
        rules = (chance.choice(["", "", "/", "!"]) + path + chance.choice(["", "", " "]) for path in paths)
        (folder / ".gitignore").write_text("\n".join(rules))
    subprocess.run(["git", "init", "-q"], cwd=bench.workspace, check=True)
    kept = subprocess.check_output(
        ["git", "ls-files", "-zo", "-X", "/dev/null", "--exclude-per-directory=.gitignore"],
        cwd=bench.workspace,
        text=True,
    )
    listed = (await bench.call("list", limit=5000)).text.splitlines()
    assert {name for name in listed if not name.endswith(("/", "found.]"))} == set(kept.split("\0")[:-1])
