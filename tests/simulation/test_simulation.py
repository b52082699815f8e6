import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from . import machine, network, tool_hosts
from .planted import PLANTED
from .simulation import simulator

_PRINT_DIGESTS = """
from tests.simulation.simulation import simulator
with simulator() as simulate:
    print(*[simulate(seed).digest for seed in reversed(range(20))])
"""


@pytest.fixture
def simulate():
    with simulator() as simulate:
        yield simulate


def test_promises_1_to_7_hold_through_crashes_and_bad_links(simulate):
    seen = Counter()
    for seed in range(120):
        history = simulate(seed)
        assert history.violation is None, f"see: python -m tests.simulation --trace {seed}"
        seen += history.counts
    faults = [network.CUT, network.SILENCE, network.STALL, network.LATE, machine.BEFORE, machine.AFTER]
    faults += [tool_hosts.DIES, tool_hosts.CUT_OFF]
    wanted = {f"fault: {fault}" for fault in faults}
    wanted |= {f"resolved: {status}" for status in ("committed", "not_committed", "unknown")}
    wanted |= {f"client tool: {event}" for event in ("client_lost", "no_client")}
    assert wanted | {"run ended: complete", "run ended: aborted"} <= seen.keys()


def test_a_seed_gives_the_same_trace_in_another_process_and_order(simulate):
    here = [simulate(seed).digest for seed in range(20)]
    there = subprocess.check_output(
        [sys.executable, "-c", _PRINT_DIGESTS],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        text=True,
    )
    assert there.split()[::-1] == here
    assert len(set(here)) == len(here)


@pytest.mark.parametrize("plant", PLANTED, ids=lambda plant: plant.__name__)
def test_a_planted_bug_is_caught_and_its_seed_reproduces_it(simulate, monkeypatch, plant):
    promises, kind, first = PLANTED[plant]
    plant(monkeypatch.setattr)
    for seed in range(first, first + 1000):
        caught = simulate(seed, **kind)
        if caught.violation and caught.violation.promise in promises:
            break
    else:
        pytest.fail("no seed caught it")
    again = simulate(seed, **kind)
    assert (str(again.violation), again.digest) == (str(caught.violation), caught.digest)
    monkeypatch.undo()
    assert simulate(seed, **kind).violation is None
