"""`jackline replay`. The recordings are made with the scripted model."""

import json
from contextlib import contextmanager

from click.testing import CliRunner

import jackline.sync
from jackline_cli._commands.replay import command
from jackline_journal import Tracer, read_entries
from jackline_journal._recording import Recorder
from jackline_testing import ServerThread
from tests.agent.helpers import calling
from tests.support.mock_model import MockModel, answer, call


@contextmanager
def recording(script, answers=(), prompts=1, **options):
    with ServerThread(script, **{"approve": "all"} | options) as server, jackline.sync.connect(server.url) as client:
        (server.workspace / "a.txt").write_text("old\n")
        session = server.session = client.create_session("s")
        runs = [session.prompt("Go") for _ in range(prompts)]
        for decision in answers:
            with session.transcript() as transcript:
                asked = next(state for state in transcript if state["questions"])["questions"][0]
            session.answer(asked["questionId"], *decision)
        server.runs = [run.wait() for run in runs]
        yield server


def invoke(server, *arguments):
    return CliRunner().invoke(command, ["s", "--server", server.url, *map(str, arguments)], catch_exceptions=False)


def replay(server, *arguments):
    result = invoke(server, "--json", *arguments)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["same"] else 1)
    return report["runs"]


def test_a_symptom_follows_the_layer_that_changed():
    with recording([calling("read", path="a.txt"), {"text": "Done"}]) as server:
        (server.workspace / "a.txt").write_text("new\n")
        (run,) = replay(server)
        assert (run["stopReason"], run["text"], run["differences"]) == ("complete", "Done", [])
        (found,) = replay(server, "--live", server.workspace)[0]["differences"]
        assert found["step"] == 1 and "old" in found["recorded"] and "new" in found["replayed"]
        assert "Step 1 differs: the result of read" in invoke(server, "--live", server.workspace).stdout
        calls = [call("read", {"path": "a.txt"}), call("bash", {"command": "echo ran"})]
        with MockModel(answer(calls=calls), answer("Other")) as model:
            (run,) = replay(server, "--model", "openai:mock", "--base-url", model.url)
        assert [each["what"] for each in run["differences"]] == ["a new call"]
        read, bash = (message["content"] for message in model.requests[1].messages[-2:])
        assert "old" in read and "was not run" in bash


def test_a_replaced_run_leaves_the_context_in_a_replay_too():
    with recording([{"text": "Done", "repeat": True}], prompts=2) as server:
        server.session.prompt("Edited", replaces=server.runs[1].run_id).wait()
        with MockModel(answer("One"), answer("Two"), answer("Three")) as model:
            replay(server, "--model", "openai:mock", "--base-url", model.url)
        said = [message["content"] for message in model.requests[2].messages if message["role"] != "system"]
        assert said == ["Go", "One", "Edited"]


def test_live_tools_leave_the_original_alone_and_skip_what_was_denied(tmp_path):
    denied, log = tmp_path / "denied", tmp_path / "work/log"
    log.parent.mkdir()
    (log.parent / "link").symlink_to(log)
    script = [calling("bash", command=f"echo 1 >> {log}; echo 2 >> link"), calling("bash", command=f"touch {denied}")]
    script += [calling("ask_human", question="Why?"), {"text": "Done"}]
    answers = [("allow",), ("deny",), ("reply", "Because")]
    with recording(script, answers, approve="ask", workspace=str(log.parent)) as server:
        assert replay(server, "--live", log.parent)[0]["differences"] == []
    assert log.read_text() == "1\n2\n" and not denied.exists()


def test_a_kept_replay_can_be_served(tmp_path):
    with recording([calling("write", path="b", content="new"), {"text": "Done"}]) as server:
        result = invoke(server, "--live", server.workspace, "--keep", tmp_path / "kept", "--json")
    [kept] = (tmp_path / "kept").iterdir()
    assert json.loads(result.stdout)["folder"] == str(kept) and (kept / "work/a.txt").read_text() == "old\n"
    with ServerThread(data=str(kept / "data")) as again, jackline.sync.connect(again.url) as client:
        assert client.session("replay").history().entries[-1]["stopReason"] == "complete"


def test_runs_end_as_they_did_and_steps_are_those_of_the_trace():
    two = {"toolCalls": [{"name": "read", "arguments": {"path": "absent"}}, {"name": "nope", "arguments": "{bad"}]}
    script = [two | {"failures": [{"kind": "transient", "retryAfter": 0}]}, calling("read", path="a.txt")]
    with recording([*script, {"text": "Done"}, {"failures": [{"kind": "blocked"}]}], prompts=3, max_turns=2) as server:
        runs = replay(server)
        assert [(run["stopReason"], run["differences"]) for run in runs] == [
            (reason, []) for reason in ("max_turns", "complete", "blocked")
        ]
        (cut,) = replay(server, "--steps", 2)
        assert (cut["stopReason"], cut["toolCalls"]) == ("end_of_recording", 1)
        assert invoke(server, "--print-script", "--run", runs[1]["runId"]).stdout == '{"text": "Done"}\n'
        assert "no model call" in invoke(server, "--run", "absent").stderr
        entries = server.session.history(after=0, whole=True).entries
        printed = [json.loads(line) for line in invoke(server, "--print-script").stdout.splitlines()]
    recorder = Recorder()
    recorder.feed(read_entries(entries))
    tracer = Tracer()
    steps = [step for entry in read_entries(entries) for step in tracer.feed(entry)] + tracer.finish()
    assert [each.step for each in recorder.takes[0].exchanges] == [step.number for step in steps if step.tool]
    with recording(printed, prompts=3, max_turns=2) as again:
        assert [run.stop_reason for run in again.runs] == ["max_turns", "complete", "blocked"]
