"""Whatever an adapter does, the kit ends, says why and leaves no process."""

import sys

import psutil
import pytest
import trio

from jackline_conformance import _client
from jackline_conformance._results import Unreachable

GREET = """echo '{"adapter": 1}'; """


async def judge(command, count, **options):
    results = []
    chosen = [case for case in _client.CASES if case.profile == "core"][:count]
    await _client.run(command, wanted=chosen.__contains__, report=results.append, **options)
    assert [result.case for result in results] == chosen
    return results


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ([], "give the command"),
        (["/no/such/adapter"], "cannot start /no/such/adapter"),
        (["sh", "-c", "echo no module >&2; exit 3"], "exited with 3, saying 'no module'"),
        (["sh", "-c", "echo Welcome; sleep 60"], "Welcome.*not its greeting"),
        (["sh", "-c", """echo '{"adapter": 2}'; sleep 60"""], "not its greeting"),
    ],
)
async def test_an_adapter_that_never_greets_is_unreachable(command, complaint):
    with pytest.raises(Unreachable, match=complaint):
        await judge(command, 1)


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("read order; echo crashed >&2; exit 7", "exited with 7, saying 'crashed'"),
        ("read order; yes", "not a reply"),
        ("read order; printf '\\377\\n'; sleep 60", "not a reply"),
        ("read order; cat /dev/zero", "a line of over"),
        ("""read order; echo '{"id": 99, "outcome": "done"}'; sleep 60""", "order 99, which is not open"),
    ],
)
async def test_an_adapter_that_dies_or_babbles_fails_three_cases_and_ends_the_run(script, complaint):
    results, command = [], ["sh", "-c", GREET + script]
    with pytest.raises(Unreachable, match="3 adapters in a row"):
        await _client.run(command, wanted=lambda case: case.profile == "core", report=results.append)
    assert all(result.status == "failed" and complaint in result.message for result in results)
    assert len(results) == 3


async def test_a_hanging_adapter_is_ended_with_its_children(tmp_path):
    script = f"sleep 60 & echo $! >> {tmp_path}/children; {GREET} wait"
    results = await judge(["sh", "-c", script], 2, patience=0.1)
    assert all(result.status == "failed" and "still waiting for" in result.message for result in results)
    children = [int(pid) for pid in (tmp_path / "children").read_text().split()]
    assert len(children) == 2
    while any(map(is_running, children)):
        await trio.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_the_run_goes_on_with_a_new_process_after_a_crash(tmp_path):
    script = f'if mkdir {tmp_path}/crashed; then {GREET} read order; exit 1; fi; exec "$0" -m jackline_testing.adapter'
    results = await judge(["sh", "-c", script, sys.executable], 3)
    assert [result.status for result in results] == ["failed", "passed", "passed"]
