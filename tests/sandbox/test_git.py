"""Git's hooks and settings in each shape of repository. A command and a file tool each try to change them."""

import shutil

import pytest

from tests.agent.helpers import calling

from .helpers import bash, git, needs_bubblewrap, repository, results

pytestmark = needs_bubblewrap


def without_hooks(work):
    shutil.rmtree(repository(work) / ".git/hooks")
    return [".git/hooks/pre-commit"]


def with_a_separate_git_folder(work):
    git(work, "init", "-q", "--separate-git-dir", "store")
    return [".git", "store/config", "store/hooks/pre-commit"]


def with_a_checkout_named_worktrees(work):
    repository(work / "worktrees")
    return ["worktrees/.git/config", "worktrees/.git/hooks/pre-commit"]


def with_a_submodule(work):
    git(repository(work), "submodule", "add", "-q", repository(work.parent / "library"), "deep/in/lib")
    return ["deep/in/lib/.git", ".git/modules/deep/in/lib/config", ".git/modules/deep/in/lib/hooks/pre-commit"]


def with_a_linked_worktree(work):
    git(repository(work), "worktree", "add", "-q", "side")
    git(work, "config", "extensions.worktreeConfig", "true")
    return ["side/.git", ".git/worktrees/side/commondir", ".git/worktrees/side/config.worktree", ".git/config.worktree"]


def with_hooks_and_settings_elsewhere(work):
    git(repository(work), "config", "core.hooksPath", "tools/hooks")
    git(work, "config", "include.path", "../shared.gitconfig")
    return ["tools/hooks/pre-commit", "shared.gitconfig"]


def with_a_linked_hook(work):
    (repository(work) / "check.sh").write_text("true")
    (work / ".git/hooks/pre-commit").symlink_to("../../check.sh")
    return ["check.sh", ".git/hooks/pre-commit"]


def with_a_linked_hooks_folder(work):
    without_hooks(work)
    (work / "hooks").mkdir()
    (work / ".git/hooks").symlink_to("../hooks")
    return ["hooks/pre-commit", ".git/hooks/pre-commit"]


def with_repositories_side_by_side(work):
    repository(work / "one")
    return ["one/.git/config", "one/.git/hooks/pre-commit"]


@pytest.mark.parametrize("shape", [value for name, value in list(globals().items()) if name.startswith("with")])
async def test_hooks_and_settings_cannot_be_changed_or_replaced(folder, shape):
    (work := folder / "work").mkdir()
    names, turns = shape(work), []
    for name in names:
        moves = f"p={name}; while [ $p != . ]; do mv -T $p $p.old; p=$(dirname $p); done"
        turns += [bash(f"{moves}; mkdir -p $(dirname {name}); echo planted >> {name}")]
        turns += [calling("write", path=name, content="planted")]
    *refused, allowed = await results(folder, *turns, bash("echo fine > free"))
    assert all(each["isError"] for each in refused) and not allowed["isError"]
    assert all("Read-only file system" in each["text"] for each in refused[::2])
    assert not [name for name in names if (work / name).exists() and "planted" in (work / name).read_text()]


async def test_a_new_repository_works_and_is_guarded_from_the_next_command(folder):
    made, changed = await results(
        folder, bash("git init -q && git commit -q --allow-empty -m New"), bash("touch .git/hooks/pre-commit")
    )
    assert not made["isError"] and git(folder / "work", "log", "--format=%an") == "Jackline agent\n"
    assert changed["isError"] and not (folder / "work/.git/hooks/pre-commit").exists()


async def test_settings_without_end_stop_commands_and_not_the_server(folder):
    with (repository(folder / "work") / ".git/config").open("a") as settings:
        settings.write("[include]\n" + "path = more\n" * 3000)
    ran, written = await results(folder, bash("touch a"), calling("write", path="a", content=""))
    assert "nothing was run" in ran["text"] and all("too many places" in each["text"] for each in (ran, written))
    assert written["isError"] and not (folder / "work/a").exists()


async def test_a_pointer_to_other_settings_does_not_outlast_its_command(folder):
    work = repository(folder / "work")
    later = (
        "(trap 'echo ../other > .git/commondir; exit' TERM; touch set; sleep 60 & wait) & until [ -e set ]; do :; done"
    )
    first, _ = await results(folder, bash("echo ../other > .git/commondir"), bash(later))
    assert "so it was renamed" in first["text"] and len(list(work.glob(".git/commondir.refused-*"))) == 2
    assert git(work, "rev-parse", "--git-common-dir") == ".git\n"


async def test_a_git_file_opens_no_folder_but_the_operator_can(folder):
    git(main := repository(folder / "main"), "worktree", "add", "-q", folder / "work")
    [hidden] = await results(folder, bash("git status"))
    assert "is outside what commands can see" in hidden["text"]
    shutil.rmtree(folder / "data")
    commit, hook = bash("git commit -q --allow-empty -m Side"), bash(f"touch {main}/.git/hooks/pre-commit")
    assert [each["isError"] for each in await results(folder, commit, hook, sandbox_write=[main / ".git"])] == [
        False,
        True,
    ]
