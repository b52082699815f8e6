"""One session cannot use up the threads or the scanners."""

import threading

import pytest
import trio
import trio.testing

from jackline_server import tool
from jackline_server._agent.tools.function import LocalFunction
from jackline_server._agent.tools.pools import FUNCTION_THREADS, Pool, Share
from jackline_server._agent.tools.workspace import Workspace
from tests.tools.bench import until


def as_session(bench, name):
    return bench.context(workspace=Workspace(bench.workspace, bench.root / name))


async def test_a_search_does_not_wait_for_another_sessions_endless_ones(bench):
    async def endless():
        try:
            await bench.call("search", as_session(bench, "greedy"), pattern="(a+)+$")
        finally:
            ended.append(True)

    bench.file("a.txt", b"a" * 60 + b"b\n")
    ended = []
    async with trio.open_nursery() as nursery:
        for _ in range(24):
            nursery.start_soon(endless)
        await trio.testing.wait_all_tasks_blocked()
        assert "a.txt:1" in (await bench.call("search", as_session(bench, "quiet"), pattern="b")).text
        assert not ended
        nursery.cancel_scope.cancel()


async def test_threads_that_a_session_abandoned_count_against_that_session_alone(bench):
    @tool
    def work(stuck: bool) -> str:
        """Works."""
        started.append(stuck)
        return "freed" if stuck and freed.wait(60) else "quick"

    started, freed, bench.tools["work"] = [], threading.Event(), LocalFunction(work)
    try:
        for _ in range(2):
            async with trio.open_nursery() as nursery:
                for _ in range(FUNCTION_THREADS.places):
                    nursery.start_soon(lambda: bench.call("work", as_session(bench, "greedy"), stuck=True))
                await until(lambda: len(started) > FUNCTION_THREADS.extra)
                await trio.testing.wait_all_tasks_blocked()
                nursery.cancel_scope.cancel()
        assert (await bench.call("work", as_session(bench, "quiet"), stuck=False)).text == "quick"
        assert started.count(True) == 1 + FUNCTION_THREADS.extra
    finally:
        freed.set()


@pytest.mark.parametrize("leaves", [False, True])
async def test_sessions_take_turns_at_a_full_pool(autojump_clock, leaves):
    async def use(session, patience):
        with trio.move_on_after(patience):
            async with Share(Pool("test", places=1, extra=0), session).place():
                order.append(session)
                await trio.sleep(1)

    order = []
    async with trio.open_nursery() as nursery:
        for session in "aaabbc":
            nursery.start_soon(use, session, 0.5 if leaves and session == "b" else 100)
            await trio.testing.wait_all_tasks_blocked()
    assert "".join(order) == ("aaca" if leaves else "aabcab")
