"""Ending the processes of many commands at once."""

import errno
import os
import subprocess
from functools import partial

import psutil
import trio

from jackline_server._agent.tools import reaper
from jackline_server._agent.tools.census import MARK_VARIABLE, Census, Seen
from jackline_server._agent.tools.reaper import end_marked

from .bench import is_alive, until
from .test_bash import pids

DEAF = "trap '' TERM; sleep 100 & echo pid=$!"


def environments_read(monkeypatch):
    read, environ = [], psutil.Process.environ
    monkeypatch.setattr(psutil.Process, "environ", lambda process: read.append(str(process.pid)) or environ(process))
    return read


async def short_run(bench):
    async with trio.open_nursery() as run:
        await bench.call("bash", bench.context(run_nursery=run), command="true")
        run.cancel_scope.cancel()


async def test_commands_that_are_aborted_together_share_their_looks_at_the_processes(bench, monkeypatch):
    looks = []
    monkeypatch.setattr(reaper, "Census", lambda *given: looks.append(1) or Census(*given))
    async with trio.open_nursery() as nursery:
        for _ in range(40):
            nursery.start_soon(partial(bench.call, "bash", command="echo pid=$$; exec sleep 100"))
        await until(lambda: len(pids(bench.live)) == 40)
        nursery.cancel_scope.cancel()
    assert not any(map(is_alive, pids(bench.live)))
    assert 0 < len(looks) < 20


async def test_a_short_run_does_not_read_the_processes_of_other_commands(bench, monkeypatch):
    (other,) = pids((await bench.call("bash", command="sleep 100 & echo pid=$!")).text)
    read = environments_read(monkeypatch)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        await short_run(bench)
    assert str(stranger.pid) in read and other not in read and is_alive(other)


async def test_a_short_run_neither_waits_for_nor_reads_a_process_in_its_grace(bench, monkeypatch):
    context = bench.context()
    (deaf,) = pids((await bench.call("bash", context, command=DEAF)).text)
    keeper = os.getsid(int(deaf))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(end_marked, {context.process_mark}, 30)
        await until(lambda: not psutil.pid_exists(keeper))
        read = environments_read(monkeypatch)
        await short_run(bench)
        assert is_alive(deaf) and deaf not in read
        psutil.Process(int(deaf)).kill()


async def test_a_request_is_carried_on_when_the_one_before_it_is_over(bench):
    first, second = bench.context(), bench.context()
    for context in (first, second):
        await bench.call("bash", context, command=DEAF)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(end_marked, {first.process_mark}, 0.05)
        await trio.lowlevel.checkpoint()
        nursery.start_soon(end_marked, {second.process_mark}, 0.3)
    assert [is_alive(pid) for pid in pids(bench.live)] == [False, False]


async def test_processes_that_another_server_started_are_found_by_their_mark(tmp_path):
    command = ["bash", "-c", 'env -i bash -c "$0"; exec sleep 100', DEAF]
    env = os.environ | {MARK_VARIABLE: f"{tmp_path}:call"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True) as leader:
        (orphan,) = pids(leader.stdout.readline())
        assert await end_marked(lambda mark: mark.startswith(f"{tmp_path}:"), 0.05) >= 2
        assert not is_alive(orphan) and not is_alive(leader.pid)


def test_a_process_that_was_given_the_id_of_an_ended_one_is_spared():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        census, pid = Census({}, {stranger.pid}), stranger.pid
        assert census.family([], [Seen(pid, pid, None)]) == []
        assert census.family([], [Seen(pid, pid, psutil.Process(pid))]) != []


async def test_an_abort_ends_earlier_background_processes_with_the_command_and_a_timeout_does_not(bench):
    (earlier,) = pids((await bench.call("bash", command="sleep 100 & echo pid=$!")).text)
    await bench.call("bash", command="sleep 100", timeout=0.05)
    assert is_alive(earlier)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(partial(bench.call, "bash", command="echo started; sleep 100"))
        await until(lambda: "started" in bench.live)
        nursery.cancel_scope.cancel()
    assert not is_alive(earlier)


async def test_a_command_is_ended_even_if_no_descriptor_is_free_at_first(bench, monkeypatch):
    def listing():
        if shortages:
            raise shortages.pop()
        return real()

    real, shortages = psutil.pids, [OSError(errno.EMFILE, "Too many open files")] * 2
    async with trio.open_nursery() as nursery:
        nursery.start_soon(partial(bench.call, "bash", command="echo pid=$$; exec sleep 100"))
        await until(lambda: pids(bench.live))
        monkeypatch.setattr(psutil, "pids", listing)
        nursery.cancel_scope.cancel()
    assert not shortages and not any(map(is_alive, pids(bench.live)))
