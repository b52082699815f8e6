"""The commands that read a session, on one with a client's tools and a typed result. The model is scripted."""

import json
import time
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

import jackline.sync
from jackline_cli._main import _jackline
from jackline_journal import Diagnoser, read_entries
from jackline_testing import ServerThread
from tests.diagnosis.traced import DONE, Played, call
from tests.support import mock_model
from tests.support.lent import TICKET, refund, until_waiting

SCRIPT = [call("refund", order="A1"), call("final_answer", cents="many"), call("final_answer", cents=5)]


@contextmanager
def support_bot(script=SCRIPT, tools=(refund,), *, serving=True):
    with ServerThread(script, approve="all") as server:
        with jackline.sync.connect(server.url, tools=tools if serving else ()) as client:
            played = Played(server, client.create_session("s", instructions="You give refunds.", tools=list(tools)))
            played.client = client
            yield played


@pytest.fixture(scope="module")
def played():
    with support_bot([*SCRIPT, *SCRIPT]) as played:
        played.result = played.session.prompt("My lamp is broken", output=TICKET).wait()
        yield played


def copy_of(played):
    exported = played.run("export").stdout
    imported = CliRunner().invoke(_jackline, ["import", "-", "--json", "--server", played.server.url], input=exported)
    assert imported.exit_code == 0, imported.output
    report = json.loads(imported.stdout)
    return played.client.session(report["sessionId"]), report["warnings"]


def test_trace_diagnose_and_context(played):
    steps = played.json("trace")
    assert [(step["tool"], step["client"], step["isError"]) for step in steps] == [
        ("refund", "claimed", False),
        ("final_answer", None, True),
        ("final_answer", None, False),
    ]
    assert played.json("diagnose") == []
    (context,) = played.json("context", "--turn", "3")
    assert context["exact"] and context["difference"] is None
    assert "Tools: refund, final_answer" in played.run("context", "--turn", "1").stdout


def test_the_page_shows_the_claim_and_the_result(played):
    page = played.run("export", "--format", "html").stdout
    assert "A client took the call" in page and "Schema of the result" in page and "tool_offer" not in page
    assert "&quot;cents&quot;: 5" in page.partition("Run ended: complete")[2]


def test_an_import_keeps_the_result_and_warns_of_the_tools(played):
    copy, (warning,) = copy_of(played)
    assert "client's tools are not imported" in warning
    assert copy.run(played.result.run_id).wait().output == {"cents": 5}
    settings = copy.configure()
    assert (settings["instructions"], settings["tools"]) == ("You give refunds.", [])
    copy.configure(tools=[refund])
    assert copy.prompt("Again", output=TICKET).wait().output == {"cents": 5}


def test_a_large_schema_and_result_can_be_imported():
    output = {f"field number {number}": number for number in range(5000)}
    with support_bot([call("final_answer", **output)]) as played:
        result = played.session.prompt("Go", output={"type": "object"}).wait()
        assert copy_of(played)[0].run(result.run_id).wait().output == output


def test_a_fork_keeps_its_clients_tools_and_a_call_under_way_stays_with_the_original(played):
    for kind in ("tool_offer", "tool_claim"):
        fork = played.session.fork(at=next(entry["id"] for entry in played.entries() if entry["type"] == kind))
        assert fork.run(played.result.run_id).wait().stop_reason == "interrupted"
        (result,) = [entry for entry in fork.history().entries if entry["type"] == "tool_result"]
        assert result["effectUnknown"]
    fork = played.session.fork()
    assert fork.prompt("Again", output=TICKET).wait().output == {"cents": 5}
    assert [entry.get("text") for entry in fork.history().entries].count("Refunded A1.") == 2


def test_a_replay_needs_no_client_and_gives_the_result(played):
    (run,) = played.json("replay")[0]["runs"]
    assert (run["stopReason"], run["output"], run["differences"]) == ("complete", {"cents": 5}, [])


def test_a_live_replay_does_not_take_a_clients_tool_for_the_built_in_one_of_its_name():
    @jackline.tool(name="bash")
    def remote_shell(command: str) -> str:
        """Run a command elsewhere."""
        return "elsewhere"

    with support_bot([call("bash", command="echo here"), DONE], [remote_shell]) as played:
        played.prompt()
        assert played.json("replay", "--live", str(played.server.workspace))[0]["same"]


@pytest.mark.parametrize(
    ("settings", "system", "tools"),
    [({"instructions": "You give refunds.", "tools": []}, "You give refunds.", 0), ({}, "You are a coding agent.", 7)],
)
def test_another_model_is_told_what_the_recorded_one_was(settings, system, tools):
    with support_bot([DONE], []) as played, mock_model.MockModel(mock_model.answer("Hi")) as model:
        played.session.configure(**{"instructions": None, "tools": None} | settings)
        played.prompt().json("replay", "--model", "openai:mock", "--base-url", model.url)
        body = model.requests[-1].json
    assert body["messages"][0]["content"].startswith(system) and len(body.get("tools", [])) == tools


@pytest.mark.parametrize("turn", [DONE, call("final_answer", cents="many")])
def test_a_run_that_gave_no_valid_result_has_that_one_finding(turn):
    with support_bot([turn | {"repeat": True}]) as played:
        played.session.prompt("Go", output=TICKET).wait()
        assert [finding["kind"] for finding in played.json("diagnose")] == ["invalid_output"]
        assert played.json("replay")[0]["same"]


def test_a_call_that_waits_for_a_client_is_shown_as_such():
    both = {"toolCalls": [*call("refund", order="A1")["toolCalls"], *call("refund", order="A2")["toolCalls"]]}
    with support_bot([both], serving=False) as played:
        run = played.session.prompt("Go")
        until_waiting(played.session)
        first, second = played.run("trace").stdout.splitlines()[1:3]
        assert "waits for a client | no_client" in first and "no result yet" in second
        diagnoser = Diagnoser()
        for entry in read_entries(played.entries()):
            diagnoser.feed(entry)
        (stall,) = diagnoser.finish(int(time.time() + 3600) * 1000)
        assert stall.evidence.endswith("it waits for a client that serves refund.")
        assert copy_of(played)[0].run(run.id).wait().stop_reason == "interrupted"
