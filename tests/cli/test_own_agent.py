"""`ask` and `serve` with instructions, chosen tools and a typed result. The model is scripted."""

import json

import pytest

import jackline.sync
from jackline_testing import ServerThread
from tests.cli.user import call, finish, read_until
from tests.support.lent import TICKET, refund
from tests.support.servers import ServerProcess

DONE = {"text": "Done.", "repeat": True}


def told(server, session="s"):
    """The system prompt and the tools' names that the model was last given."""
    with jackline.sync.connect(server.url) as client:
        entries = client.session(session).history(whole=True).entries
    preamble = [entry for entry in entries if entry["type"] == "preamble"][-1]
    return preamble["system"], [tool["name"] for tool in preamble["tools"]]


def test_ask_sets_a_sessions_instructions_and_tools(user):
    with ServerThread([DONE]) as server:
        ask = ("ask", "--server", server.url, "--session", "s", "Go")
        user.run(*ask, "--instructions", "Be brief.\nSay why.", "--tools", "read, search", "--tools", "list,read")
        system, tools = told(server)
        assert (system, sorted(tools)) == ("Be brief.\nSay why.", ["list", "read", "search"])
        user.env["JACKLINE_TOOLS"] = "bash,read"
        user.run(*ask)
        assert sorted(told(server)[1]) == ["bash", "read"]
        user.run(*ask, "--tools", "none")
        assert told(server) == (system, [])
        user.run(*ask, "--tools", "all")
        assert {"write", "ask_human"} < set(told(server)[1])
        for flag, value, said in [
            ("--tools", "", "Expected names"),
            ("--tools", "none,read", "stand alone"),
            ("--tools", "raed", "Did you mean read"),
            ("--instructions", "", "instructions"),
        ]:
            assert said in user.run(*ask, flag, value, status=2).stderr


@pytest.mark.parametrize(("names", "tools"), [("read,search", ["read", "search"]), ("none", [])])
def test_serve_limits_every_session(user, folder, names, tools):
    with ServerProcess(folder, "--tools", names, "--instructions", "Be brief.", script=[DONE]) as server:
        ask = ("ask", "--server", server.url, "--session", "s", "Go")
        user.run(*ask)
        assert told(server) == ("Be brief.", tools)
        assert "offers no tool 'bash'" in user.run(*ask, "--tools", "bash", status=2).stderr


def test_stdout_holds_only_the_typed_result(user):
    (user.project / "ticket.json").write_text(json.dumps(TICKET), encoding="utf-16")
    script = [
        call("final_answer", cents="many") | {"text": "Let me see."},
        call("final_answer", cents=5),
        call("ask_human", question="How much?"),
        call("final_answer", cents=7),
        DONE,
    ]
    with ServerThread(script) as server:
        ask = ("ask", "--server", server.url, "--output-schema", "ticket.json", "Go")
        assert user.run(*ask, "--session", "s").stdout == '{"cents": 5}\n'
        assert json.loads(user.run(*ask, "--json").stdout)["output"] == {"cents": 5}
        assert json.loads(user.run(*ask, "--session", "s", "--json", status=4).stdout)["output"] is None
        assert user.run("answer", "--server", server.url, "s", "reply", "Seven").stdout == '{"cents": 7}\n'
        failed = user.run(*ask, "--session", "s", status=1)
        assert failed.stdout == "" and "no valid output" in failed.stderr


def test_a_schema_that_cannot_be_used_leaves_no_session(user):
    with ServerThread([DONE]) as server, jackline.sync.connect(server.url) as client:
        ask = ("ask", "--server", server.url, "--output-schema", "schema.json", "Go")
        assert "No such file" in user.run(*ask, status=2).stderr
        for text, said in [
            ("", "the file is empty"),
            ("{\n\u201ctype\u201d: 1}", "line 2, column 1: found a left double quotation mark"),
            ("[]", "is an object"),
            ('{"required": ["a"], "required": ["b"]}', "'required' appears twice"),
            ('{"maximum": NaN}', "schema.json: a number is not finite"),
            ('{"type": "objcet"}', "objcet"),
        ]:
            (user.project / "schema.json").write_text(text)
            assert said in user.run(*ask, status=2).stderr
        assert client.sessions() == []


def test_ask_says_that_a_run_waits_for_a_client_and_goes_on_when_one_comes(user):
    script = [call("refund", order="A1"), DONE]
    with ServerThread(script, approve="all") as server, jackline.sync.connect(server.url) as client:
        client.create_session("s", tools=[refund])
        ask = ("ask", "--server", server.url, "--session", "s", "Go")
        first = user.start(*ask)
        assert "waits for a client that serves refund" in read_until(first.stderr, "jackline abort")
        second = user.start(*ask)
        read_until(second.stderr, "The run ahead waits for a client")
        with jackline.sync.connect(server.url, tools=[refund]):
            assert [finish(each).stdout for each in (first, second)] == ["Done.\n"] * 2
