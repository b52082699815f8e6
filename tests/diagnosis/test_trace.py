import hashlib
import tracemalloc

import pytest

import jackline.sync
from jackline_journal import CostMeter, Diagnoser, Tracer, read_entries
from jackline_server import Verification, tool
from jackline_testing import ServerThread

from .traced import DONE, Played, call, playing, used


@tool(verify=lambda: Verification(source="the board", answer="present", confirmed=True))
def post(text: str) -> str:
    """Post a note."""
    return text


def test_a_step_has_its_decision_its_result_and_what_followed():
    both = {"toolCalls": [{"name": "post", "arguments": {"text": text}, "id": "same"} for text in ("a", "bc")]}
    script = [used(both, 900, 100), DONE | {"failures": [{"kind": "transient", "retryAfter": 0}]}]
    with playing(script, tools=[post]) as played:
        first, second, failed, last = steps = played.prompt().json("trace")
        assert played.json("trace", "--step", "2") == [second]
        missing = played.run("trace", "--step", "5")
    assert (missing.exit_code, "this session has 4" in missing.output) == (2, True)
    assert [(step["number"], step["turn"], step["kind"], step["next"]) for step in steps] == [
        (1, 1, "tool", "answer"),
        (2, 1, "tool", "answer"),
        (3, 2, "failed_attempt", "answer"),
        (4, 2, "answer", "stop"),
    ]
    assert (first["prompt"], first["usage"]["cacheRead"], second["usage"]) == ("Do the job", 100, None)
    assert (second["input"], second["outputSize"]) == ({"text": "bc"}, 2)
    assert second["outputHash"] == hashlib.sha256(b"bc").hexdigest()
    assert first["inputDigest"] != second["inputDigest"]
    assert second["verification"] == {"source": "the board", "answer": "present", "confirmed": True}
    assert first["time"] <= first["startedAt"] <= first["endedAt"]
    assert (failed["finish"], last["rawStopReason"], last["stopReason"]) == ("transient", "stop", "complete")


def test_an_undo_is_a_step_of_its_own_and_takes_no_turn():
    with playing([call("write", path="a.txt", content="new"), DONE, DONE]) as played:
        run = played.session.prompt("Write")
        run.wait()
        run.undo()
        steps, lines = played.prompt().json("trace"), played.run("trace").output.splitlines()
    assert [(step["kind"], step["turn"]) for step in steps] == [("tool", 1), ("answer", 2), ("undo", 2), ("answer", 3)]
    assert lines[4].startswith(f"    3  undo     The user took back the changes that run {run.id} made")
    assert "removed: a.txt | 0.0 s | END complete" in lines[4]


@pytest.mark.parametrize("kinds", [["recovered"], ["paused", "resumed"]])
@pytest.mark.parametrize(("finished", "marked"), [("", "a"), ("a", "b"), ("abc", "c")])
def test_a_restart_is_noted_on_the_call_that_the_run_had_reached(kinds, finished, marked):
    calls = [{"id": name, "name": "t", "arguments": {}} for name in "abc"]
    journal = [
        {"type": "run_start"},
        {"type": "assistant", "finish": "tool_calls", "toolCalls": calls},
        *({"type": "tool_result", "callId": name, "tool": "t", "text": "fine"} for name in finished),
        *({"type": "notice", "kind": kind, "text": ""} for kind in kinds),
    ]
    tracer = Tracer()
    for entry in read_entries([fields | {"id": n, "runId": "r"} for n, fields in enumerate(journal, 1)]):
        tracer.feed(entry)
    assert {step.call_id: list(step.notices) for step in tracer.finish() if step.notices} == {marked: kinds}


def test_a_step_is_one_line_and_text_stays_text():
    nasty = "a\nb\x1b[2J\u202e"
    with playing([call("post", text=nasty), {"text": nasty}], tools=[post]) as played:
        lines, whole = played.prompt().run("trace").output, played.run("trace", "--step", "2").output
    heading, posted, answered = lines.splitlines()
    assert "scripted" in heading
    assert "verified by the board" in posted
    assert "END complete" in answered
    assert "\\x1b[2J" in whole
    assert not {"\x1b", "\u202e"} & set(lines + whole)


def test_memory_stops_growing_in_a_long_run():
    tracer, meter, diagnoser = Tracer(), CostMeter(), Diagnoser()

    def feed(**fields):
        (entry,) = read_entries([fields | {"runId": "r"}])
        assert diagnoser.feed(entry) == []
        for step in tracer.feed(entry):
            meter.feed(step)

    def held_after(numbers):
        for n in numbers:
            feed(type="assistant", finish="tool_calls", toolCalls=[{"id": f"{n}", "name": "t", "arguments": {"n": n}}])
            feed(type="tool_result", id=n + 1, callId=f"{n}", tool="t", text="fine")
        return tracemalloc.get_traced_memory()[0]

    feed(type="run_start")
    tracemalloc.start()
    try:
        early, late = held_after(range(700)), held_after(range(700, 1700))
    finally:
        tracemalloc.stop()
    assert late < 1.3 * early


def test_a_viewer_can_trace_and_diagnose(monkeypatch):
    with (
        ServerThread([DONE | {"finish": "length"}]) as server,
        jackline.sync.connect(server.url) as client,
    ):
        played = Played(server, client.create_session("s")).prompt()
        monkeypatch.setenv("JACKLINE_TOKEN", client.call("jackline.access", "create", {"role": "viewer"})["token"])
        assert [step["stopReason"] for step in played.json("trace")] == ["length"]
        assert [found["kind"] for found in played.json("diagnose")] == ["answer_cut_short"]
