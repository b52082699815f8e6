"""The checkpoints' program by itself, where a test can choose the very system call at which something happens."""

import errno
import itertools
import os
import subprocess
import time
from contextlib import closing

import pytest

from jackline_checkpoints import _scan
from jackline_checkpoints._jobs import Jobs
from jackline_checkpoints._scan import Limits
from jackline_checkpoints._store import Store

from .helpers import fill, picture

LIMITS = Limits(files=1000, bytes=2**20, stored_bytes=2**30, hidden=[], lists_ignored=True)
CHANGING_CALLS = ("rename", "unlink", "rmdir", "mkdir", "symlink", "fchmod", "fsync")
NOBODY = 65534
UNDO = {"run": "run", "steps": ["step"], "step": "undo", "entry": 2}


def do(work, job, **arguments):
    store = Store(str(work.parent / "checkpoints/store.db"))
    try:
        with store.locked():
            return getattr(Jobs(store, str(work), "session", LIMITS), job)(**arguments)
    finally:
        store.close()


def step(work, change, name="step", run="run"):
    do(work, "begin", step=name, run=run, entry=1)
    change()
    do(work, "end", step=name)
    return {
        each["path"]: each["kind"]
        for each in do(work, "changes", run=run, steps=[name], start=0, diffs=False)["changes"]
    }


def changed_workspace(folder):
    """Returns it, with pictures from before and after its run."""
    fill(work := folder / "work", {"a": "1", "closed/b": "1", "file": "1", "folder/c": "1", "z": "1"})
    (work / "closed").chmod(0o555)
    before = picture(work)
    command = "echo 2 | tee a z closed/b; rm -r file folder; mkdir file; touch file/d; ln -s a folder; chmod 500 file"
    step(work, lambda: subprocess.run(command, shell=True, cwd=work, check=True, stdout=subprocess.DEVNULL))
    return work, before, picture(work)


def in_a_child(function):
    """Returns its exit status."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            function()
            status = 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def at_call(number, happen, patch=setattr):
    """Have something happen just before the system call with that number, among those that change files."""
    count = itertools.count()

    def watched(call):
        def first_count(*arguments, **options):
            if next(count) == number:
                happen()
            return call(*arguments, **options)

        return first_count

    for name in CHANGING_CALLS:
        patch(os, name, watched(getattr(os, name)))


def killed_in_undo(work, number):
    return in_a_child(lambda: (at_call(number, lambda: os._exit(9)), do(work, "undo", **UNDO))) == 9


def test_an_undo_that_is_killed_at_any_point_is_finished_by_its_repeat(folder):
    half_done = 0
    for number in itertools.count():
        work, before, after = changed_workspace(folder / str(number))
        if not killed_in_undo(work, number):
            break
        half_done += picture(work) not in (before, after)
        assert do(work, "undo", **UNDO)["failure"] is None
        assert picture(work) == before, number
        do(work, "undo", run="undo", steps=["undo"], step="redo", entry=3)
        assert picture(work) == after, number
    assert half_done > 10 and picture(work) == before


def test_an_undo_that_fails_at_any_point_leaves_all_or_nothing(folder, monkeypatch):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    outcomes = set()
    for number in range(40):
        work, before, after = changed_workspace(folder / str(number))
        with monkeypatch.context() as patches:
            at_call(number, fail, patches.setattr)
            done = do(work, "undo", **UNDO)
        assert picture(work) == (after if done["failure"] else before), number
        outcomes.add(done["failure"])
    # When making a read-only folder writable fails, the write into it is refused too, for anyone but root.
    refusals = set() if os.getuid() == 0 else {"Permission denied"}
    assert outcomes == {None, "No space left on device"} | refusals


def test_a_file_that_is_edited_while_an_undo_is_cut_off_is_kept_and_the_rest_put_back(folder):
    for number in itertools.count():
        work, before, after = changed_workspace(folder / str(number))
        assert killed_in_undo(work, number)
        if picture(work)["a"] == before["a"]:
            break
    fill(work, {"z": "mine"})
    assert do(work, "undo", **UNDO)["failure"] == "Changed since the run: z"
    assert picture(work) == after | {"z": (after["z"][0], b"mine")}


def test_a_folder_that_becomes_a_symlink_during_an_undo_leads_nowhere(folder, monkeypatch):
    fill(folder, {"outside/b": "2\n"})
    outside = picture(folder / "outside")
    for number in range(1, 40, 2):
        work, _, _ = changed_workspace(folder / str(number))

        def swap(work=work):
            subprocess.run(f"mv closed moved; ln -s {folder}/outside closed", shell=True, cwd=work, check=True)

        with monkeypatch.context() as patches:
            at_call(number, swap, patches.setattr)
            do(work, "undo", **UNDO)
        assert picture(folder / "outside") == outside


@pytest.mark.parametrize("swapped", ["sub", "sub/secret"])
def test_a_name_that_becomes_a_symlink_during_a_checkpoint_is_not_followed(folder, monkeypatch, swapped):
    fill(folder, {"outside/sub/secret": "hidden", "work/sub/secret": "plain"})
    work, real_open = folder / "work", os.open

    def swap_and_open(name, *arguments, **options):
        if name == os.path.basename(swapped) and not (work / swapped).is_symlink():
            (work / swapped).rename(folder / "aside")
            (work / swapped).symlink_to(folder / "outside" / swapped)
        return real_open(name, *arguments, **options)

    with monkeypatch.context() as patches:
        patches.setattr(os, "open", swap_and_open)
        do(work, "copy_out", folder=str(folder / "copy"))
    assert (work / swapped).is_symlink()
    assert b"hidden" not in [content for _, content in picture(folder / "copy").values()]


def test_without_root_read_only_and_unreadable_folders_are_handled(folder):
    def as_an_ordinary_user():
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        fill(folder, {"work/locked/x": "x"})
        work, before, _ = changed_workspace(folder)
        (work / "locked").chmod(0)
        assert do(work, "undo", **UNDO)["failure"] is None
        assert step(work, lambda: (work / "locked").chmod(0o755), "next", "next") == {"locked/": "modified"}
        assert picture(work) == before

    assert in_a_child(as_an_ordinary_user) == 0


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(folder, monkeypatch):
    fill(work := folder / "work", {"a": "1"})
    was = (work / "a").stat()

    def edit(text):
        fill(work, {"a": text})
        os.utime(work / "a", ns=(was.st_atime_ns, was.st_mtime_ns))

    with monkeypatch.context() as patches:  # a clock so coarse that not even the change time moves
        patches.setattr(_scan, "_STAMP", lambda found: (found.st_size, found.st_ino))
        assert step(work, lambda: edit("2"), "1", "1") == {"a": "modified"}
    monkeypatch.setattr(_scan, "_RECENT", 0)
    time.sleep(0.02)  # a tick of the kernel's clock
    assert step(work, lambda: edit("3"), "2", "2") == {"a": "modified"}


def test_remembered_folders_are_not_read_again_and_still_show_each_change(folder, monkeypatch):
    fill(work := folder / "work", {"a/b/file": "1", "a/other": "1", "a/x.log": "1", ".gitignore": "*.log\n"})
    monkeypatch.setattr(_scan, "_RECENT", 0)
    read, real_read = [], _scan.read
    monkeypatch.setattr(_scan, "read", lambda folder, name: (read.append(name), real_read(folder, name))[1])

    def after(command):
        def change():
            read.clear()
            subprocess.run(command, shell=True, cwd=work, check=True)
            time.sleep(0.02)

        time.sleep(0.02)
        return step(work, change, command, command)

    assert after("echo 2 > a/b/file") == {"a/b/file": "modified"}
    assert set(read) == {".gitignore", "file"}
    assert after("mv a/b a/c") == {"a/b/file": "removed", "a/c/file": "added"}
    assert after("echo 2 > a/x.log") == {}
    assert after(": > .gitignore") == {".gitignore": "modified"}
    assert after("echo 3 > a/x.log") == {"a/x.log": "modified"}
    assert after("chmod 700 a/c") == {"a/c/": "modified"}


def test_steps_that_had_ended_share_a_checkpoint_and_a_later_one_gets_its_own(folder):
    fill(work := folder / "work", {"a": "1"})
    with closing(Store(str(folder / "checkpoints/store.db"))) as store, store.locked():
        first, second, late = (Jobs(store, str(work), name, LIMITS) for name in ("first", "second", "late"))
        for jobs in (first, second, late):
            jobs.begin("step", "run", 1)
        ended = time.monotonic()
        first.end("step", ended)
        fill(work, {"a": "2"})
        second.end("step", ended)
        late.end("step", time.monotonic())
        assert [len(jobs.changes("run", ["step"], 0, False)["changes"]) for jobs in (first, second, late)] == [0, 0, 1]


def test_one_job_ends_the_other_steps_that_its_checkpoint_serves(folder, monkeypatch):
    monkeypatch.setattr("jackline_checkpoints._jobs._FOR_OTHER_STEPS", 600)
    fill(work := folder / "work", {"a": "1"})
    with closing(Store(str(folder / "checkpoints/store.db"))) as store, store.locked():
        jobs = {name: Jobs(store, str(work), name, LIMITS) for name in ("first", "second", "writer", "late")}
        for name, each in jobs.items():
            each.begin("step", "run", 1, "new/file" if name == "writer" else None)
        fill(work, {"a": "2"})
        now = time.monotonic()
        others = [(name, "step", now) for name in ("gone", "second", "writer")] + [("late", "step", now + 600)]
        assert jobs["first"].end_together("step", now, others) == [False, True, False, False]
        assert len(jobs["second"].changes("run", ["step"], 0, False)["changes"]) == 1
