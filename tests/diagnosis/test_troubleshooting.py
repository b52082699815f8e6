import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "troubleshooting"
EVIDENCE = {
    "request_failed": ["Step 1: provider failure", "HTTP 529", "Step 1: cancelled"],
    "lost_edits": ["Step 2: stale overwrite", "repeated decision", "loop runaway", "-timeout = 30"],
    "bad_compaction": ["compaction (overflow)", "Step 3: context degradation"],
    "after_restore": ["Step 1: interrupted", "Step 1: unknown effect", "the workspace has: report.txt"],
    "ui_out_of_step": ["Link down: stale is True", "Link up: stale is False"],
    "input_rejected": ["1 frame, 1 refused", "hello_error"],
    "runaway_cost": ["huge output", "Step 1 (read)"],
    "cache_never_hit": ["cache misses", "first differs in the system prompt", "Last build: 102"],
}


@pytest.mark.parametrize("name", EVIDENCE)
def test_a_reproduction_shows_its_evidence(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    output = "".join(capsys.readouterr())
    assert [words for words in EVIDENCE[name] if words not in output] == [], output


def test_the_page_links_every_reproduction():
    linked = re.findall(r"examples/troubleshooting/(\w+)\.py\)", (ROOT / "docs" / "diagnosis.md").read_text())
    assert set(linked) == {path.stem for path in EXAMPLES.glob("[!_]*.py")} == set(EVIDENCE)
