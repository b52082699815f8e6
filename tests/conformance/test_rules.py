"""The cases against docs/protocol.md."""

import re
from pathlib import Path

from jackline_conformance import _client, _server

DOCS = Path(__file__).parents[2] / "docs"
RULES = dict(re.findall(r"^\| (\d+\.\d+) \| (.*)", (DOCS / "protocol.md").read_text(encoding="utf-8"), re.MULTILINE))
CASES = [*_server.CASES, *_client.CASES]


def test_each_case_has_its_own_id_and_demands_no_more_than_its_rule():
    assert len({case.id for case in CASES}) == len(CASES)
    assert [case.id for case in CASES if case.rule not in RULES] == []
    assert [case.id for case in CASES if case.level == "MUST" and "MUST" not in RULES[case.rule]] == []


def test_the_manual_lists_the_rules_that_have_no_case():
    section = (DOCS / "protocol.md").read_text(encoding="utf-8").partition("## Rules with no case")[2]
    listed = re.findall(r"\b\d+\.\d+\b", section.partition("\n## ")[0])
    covered = {case.rule for case in CASES}
    uncovered = [rule for rule in RULES if rule not in covered]
    assert listed == uncovered, f"docs/protocol.md should list: {', '.join(uncovered)}"
