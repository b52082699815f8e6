"""A benchmark fails when it misses a goal. The goals here are ones that no machine can meet, or miss."""

import math

import pytest

from benchmarks import store, streaming


@pytest.mark.parametrize(("goal_ms", "status"), [(-1, 1), (math.inf, 0)])
def test_streaming_reports_a_miss_in_its_exit_status(monkeypatch, capsys, goal_ms, status):
    small = {"SESSIONS": 1, "MOST": 0, "RATE": 400, "SECONDS": 1, "ROUNDS": 1, "GOAL_OVER_FLOOR": math.inf}
    for name, value in (small | {"GOAL_MS": goal_ms}).items():
        monkeypatch.setattr(streaming, name, value)
    assert streaming.main() == status
    assert capsys.readouterr().out.count("**missed**") == status


def test_the_floor_the_skeleton_and_the_server_all_answer_stored_changes(monkeypatch):
    monkeypatch.setattr(store, "SECONDS", 0.05)
    monkeypatch.setattr(store, "ROUNDS", 1)
    assert [figures.rate > 0 for figures in store.on_sqlite(clients=3)] == [True] * 3  # each answer is checked
