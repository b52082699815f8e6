import trio

from tests.durability.accounts import TOOK_EFFECT

from .faults import fault_run


def test_nothing_is_lost_or_doubled_through_each_kind_of_fault(folder, postgres):
    kinds = ["cut in a change's COMMIT", "kill -9", "SIGSTOP", "link silent", "database"]
    outcome = trio.run(fault_run, folder, postgres, kinds, 1)
    assert outcome.problems == []
    assert outcome.handovers > 0
    assert {"increment", "create", "prompt"} <= {each.kind for each in outcome.requests if each.fate in TOOK_EFFECT}
    assert any(each.fate == "unknown, then committed" for each in outcome.requests)
