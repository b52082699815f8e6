import copy

import pytest
import trio

from tests.sandbox.helpers import needs_bubblewrap
from tests.support.scratch import scratch_folder

from .accounts import TOOK_EFFECT, audit
from .storm import storm


@pytest.fixture(scope="module")
def outcome():
    with scratch_folder() as folder:
        return trio.run(storm, folder, 6, 1)


def test_every_request_is_accounted_for_and_the_audit_can_fail(outcome):
    requests, found = outcome
    assert audit(requests, found) == []
    assert {"increment", "create", "prompt"} <= {each.kind for each in requests if each.fate in TOOK_EFFECT}
    assert any(each.fate.startswith("unknown, then") for each in requests)

    # In the same test, so that parallel workers do not each raise a storm.
    for word, spoil in SPOILS:
        spoilt = copy.deepcopy(outcome)
        spoil(*spoilt)
        assert any(fault.startswith(word) for fault in audit(*spoilt)), spoil.__name__


@needs_bubblewrap
async def test_under_auto_no_command_needs_a_verdict_and_the_audit_can_fail(folder):
    requests, found = await storm(folder, 2, 1, approve="auto")
    assert audit(requests, found, confined=True) == []
    name, rows = journal_with(found, "tool_result")
    found.lines[name] = 1
    result = next(row for row in rows if row["type"] == "tool_result")
    result.update(text="It was cut off. No file in the workspace changed.")
    rows.append(result | {"id": len(rows) + 1, "type": "question", "kind": "verdict"})
    assert {fault.partition(":")[0] for fault in audit(requests, found, confined=True)} == {"untrue", "unknown"}


def journal_with(found, kind):
    return next((name, rows) for name, rows in found.journals.items() if any(row["type"] == kind for row in rows))


def lose_the_last_increment(requests, found):
    journal_with(found, "probe.increment")[1].pop()


def double_the_last_increment(requests, found):
    _, rows = journal_with(found, "probe.increment")
    rows.append(rows[-1] | {"id": rows[-1]["id"] + 1, "counter": rows[-1]["counter"] + 1})


def lose_a_session(requests, found):
    found.names.pop()


def double_a_session(requests, found):
    found.names.append(("another id", found.names[0][1]))


def double_a_line(requests, found):
    found.lines[journal_with(found, "user")[0]] = 2


def lose_a_line(requests, found):
    name, rows = journal_with(found, "tool_result")
    next(row for row in rows if row["type"] == "tool_result").update(isError=False, effectUnknown=False)
    found.lines[name], found.notes[name] = 0, []


def start_a_client_tool_unclaimed(requests, found):
    name, rows = journal_with(found, "tool_claim")
    found.notes[name] = [["start", "key"]] * (1 + sum(row["type"] == "tool_claim" for row in rows))


def claim_a_call_without_cause(requests, found):
    _, rows = journal_with(found, "tool_claim")
    claim = next(row for row in rows if row["type"] == "tool_claim")
    rows += [claim | {"claimId": str(n), "id": len(rows) + n} for n in range(1, 20)]


def deny_a_client_tools_effect(requests, found):
    name, rows = journal_with(found, "tool_claim")
    next(row for row in rows if row["type"] == "tool_result").update(isError=True, effectUnknown=False)
    found.notes.setdefault(name, []).append(["effect", "key"])


def deny_a_commit(requests, found):
    requests[0].fate = "unknown, then not committed"


def leave_a_request_unknown(requests, found):
    requests[-1].fate = "unknown"


def leave_a_run_open(requests, found):
    journal_with(found, "run_end")[1].pop()


SPOILS = [
    ("lost", lose_the_last_increment),
    ("lost", lose_a_session),
    ("lost", lose_a_line),
    ("doubled", double_the_last_increment),
    ("doubled", double_a_session),
    ("doubled", double_a_line),
    ("doubled", deny_a_commit),
    ("doubled", start_a_client_tool_unclaimed),
    ("doubled", claim_a_call_without_cause),
    ("untrue", deny_a_client_tools_effect),
    ("unaccounted", leave_a_request_unknown),
    ("stuck", leave_a_run_open),
]
