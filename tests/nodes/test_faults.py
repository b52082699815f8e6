import trio

from tests.durability.accounts import TOOK_EFFECT

from .faults import fault_run


def test_nothing_is_lost_or_doubled_through_each_kind_of_fault(folder, postgres):
    kinds = ["kill -9", "SIGSTOP", "link lost in COMMIT", "link silent", "database"]
    outcome = trio.run(fault_run, folder, postgres, kinds, 1)
    assert outcome.problems == []
    assert outcome.faults.total() == len(kinds)
    assert outcome.handovers > 0
    assert {"increment", "create", "prompt"} <= {each.kind for each in outcome.requests if each.fate in TOOK_EFFECT}
    assert any(each.fate.startswith("unknown, then") for each in outcome.requests)
