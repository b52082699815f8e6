"""`ask` as a CI job uses it. The model is scripted."""

import json
import os
import signal

import pytest

import jackline.sync
from jackline_cli._local.session_settings import SETTINGS
from jackline_testing import ServerThread
from tests.cli.user import STALLS, call, finish, read_until

HI = {"text": "Hi.", "repeat": True}
GIF = b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"


def in_force(url, session):
    with jackline.sync.connect(url) as client:
        return client.session(session).configure()


def own(user):
    return user.home / "state/jackline/jackline.sock"


def test_every_setting_of_a_session_has_a_flag_that_sets_it(user):
    texts = {"thinking": "low", "instructions": "Be brief.", "approve": "none", "checkpoints": "off"}
    with ServerThread([HI]) as server:
        (server.workspace / "part").mkdir()
        texts |= {"workspace": str(server.workspace.resolve() / "part")}
        numbers = {name: 7 for name in SETTINGS if name.startswith("max_") or name.endswith("_timeout")}
        values = texts | numbers | {"context_window": 90_000, "compact_at": 0.5, "max_total_tokens": 90_000}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
        flags += ["--no-ask-human", "--capture-events", "--pinned=One, two", "--pinned=Three", "--tools=read"]
        ask = ("ask", "--server", server.url, "--session", "s", "Go")
        user.run(*ask, *flags)
        found = in_force(server.url, "s")
        assert found.keys() == SETTINGS.keys()
        del found["model"]
        others = {"ask_human": False, "capture_events": True, "pinned": ["One, two", "Three"], "tools": ["read"]}
        assert found == values | others
        user.run(*ask, "--max-cost", "default", "--thinking", "default")
        assert [in_force(server.url, "s")[name] for name in ("max_cost", "thinking", "max_time")] == [None, None, 7]


def test_a_variable_limits_its_callers_session_and_no_other(user):
    user.plays(STALLS)
    user.run_with(
        {"JACKLINE_APPROVE": "all", "JACKLINE_MAX_COST": "2"}, "ask", "--session", "starter", "--detach", "Go"
    )
    limited = user.run_with({"JACKLINE_MAX_TIME": "0.2"}, "ask", "--session", "s", "--json", "Go", status=3)
    assert json.loads(limited.stdout)["stopReason"] == "budget" and "other settings" not in limited.stderr
    found = [in_force(own(user), session) for session in ("starter", "s")]
    assert [(each["approve"], each["max_cost"], each["max_time"]) for each in found] == [
        ("all", 2, None),
        ("ask", None, 0.2),
    ]
    kept = user.run_with({"JACKLINE_APPROVE": "all"}, "ask", "--session", "s", "--detach", "Go")
    assert "keeps its own approve" in kept.stderr and in_force(own(user), "s")["approve"] == "ask"


def test_a_variable_does_not_replace_a_sessions_own_constraints(user):
    with ServerThread([HI]) as server:
        ask = ("ask", "--server", server.url, "--session", "s", "Go")
        user.run(*ask, "--pinned", "Never push")
        exported = {"JACKLINE_PINNED": "Be kind", "JACKLINE_INSTRUCTIONS": "Be brief."}
        assert "keeps its own pinned" in user.run_with(exported, *ask).stderr
        found = in_force(server.url, "s")
        assert (found["pinned"], found["instructions"]) == (["Never push"], "Be brief.")


@pytest.mark.parametrize(
    ("args", "env", "said"),
    [
        (["--max-cost", "$2"], {}, "'$2' is not a number of US dollars"),
        (["--max-time", "nan"], {}, "not a number of seconds"),
        ([], {"JACKLINE_MAX_TIME": "5m"}, "JACKLINE_MAX_TIME: '5m' is not a number of seconds"),
        (["--instructions", ""], {}, "--instructions is empty"),
        (["--image", "nowhere.png"], {}, "cannot read the image nowhere.png"),
        (["--image", __file__], {}, "is not a PNG"),
        (["--unattended", "--detach"], {}, "cannot go with --detach"),
        (["--config", "nowhere.toml"], {}, "cannot read nowhere.toml"),
    ],
)
def test_a_bad_value_is_named_and_starts_nothing(user, args, env, said):
    user.env |= env
    assert said in user.run("ask", "Go", *args, status=2).stderr and not user.processes()


def test_an_image_goes_with_the_prompt(user):
    user.plays(HI)
    (user.project / "a.gif").write_bytes(GIF)
    user.run("ask", "--session", "s", "--image", "a.gif", "--image", "a.gif", "What is it?")
    with jackline.sync.connect(own(user)) as client:
        (message,) = [entry for entry in client.session("s").history(whole=True).entries if entry["type"] == "user"]
    assert [image["mimeType"] for image in message["images"]] == ["image/gif"] * 2


def test_a_repeated_key_says_that_it_is_a_replay_whatever_the_environment(user):
    user.plays({"failures": [{"kind": "fatal"}], "text": "Hi."})
    first = user.run("ask", "--key", "job", "--json", "Go", status=1)
    user.env["RUN_ATTEMPT"] = "2"
    again = user.run("ask", "--key", "job", "--json", "Go", status=1)
    assert json.loads(again.stdout) == json.loads(first.stdout) | {"replayed": True} != json.loads(first.stdout)
    assert "replay" not in first.stderr and "This is a replay" in again.stderr and "another --key" in again.stderr


def test_unattended_declines_approvals_and_questions(user):
    with ServerThread([call("bash", command="touch ran"), call("ask_human", question="Which?"), HI]) as server:
        done = user.run("ask", "--server", server.url, "--session", "s", "--unattended", "Go")
        assert done.stdout == "Hi.\n" and not (server.workspace / "ran").exists()
        with jackline.sync.connect(server.url) as client:
            results = [
                entry["text"] for entry in client.session("s").history().entries if entry["type"] == "tool_result"
            ]
    assert ["unattended" in text for text in results] == [True, True]


def test_unattended_neither_answers_nor_waits_behind_another_callers_question(user):
    with ServerThread([call("bash", command="touch ran")]) as server:
        ask = ("ask", "--server", server.url, "--session", "s")
        user.run(*ask, "Theirs", status=4)
        assert "is aborted" in user.run(*ask, "--unattended", "Mine", status=4).stderr
        with jackline.sync.connect(server.url) as client, client.session("s").transcript() as transcript:
            assert (len(transcript.value["questions"]), transcript.value["queue"]) == (1, [])


def test_sigterm_aborts_an_unattended_run(user):
    with ServerThread([STALLS]) as server:
        ask = user.start("ask", "--server", server.url, "--unattended", "--json", "Go")
        read_until(ask.stderr, "scripted")
        ask.send_signal(signal.SIGTERM)
        assert json.loads(finish(ask, 130).stdout)["stopReason"] == "aborted"


def test_an_unattended_run_is_aborted_when_its_output_is_closed(user):
    with ServerThread([STALLS]) as server, jackline.sync.connect(server.url) as client:
        reader, writer = os.pipe()
        os.close(reader)
        ask = user.start("ask", "--server", server.url, "--session", "s", "--unattended", "Go", stdout=writer)
        os.close(writer)
        assert "is aborted" in finish(ask, 141).stderr
        session = client.session("s")
        assert session.run(session.history().entries[-1]["runId"]).wait().stop_reason == "aborted"


def test_a_session_is_renamed_and_forked(user):
    user.plays({"text": "One."}, {"text": "Two."})
    user.run("ask", "--session", "s", "Go")
    user.run("rename", "s", "The", "first")
    assert user.run("fork", "s", "copy", "--name", "The second").stdout == "copy\n"
    assert user.run("ask", "--session", "copy", "Go on").stdout == "Two.\n"
    listed = json.loads(user.run("sessions", "--json").stdout)
    assert {each["sessionId"]: each["name"] for each in listed} == {"s": "The first", "copy": "The second"}
    assert "exists" in user.run("fork", "s", "copy", status=1).stderr
    assert "jackline sessions" in user.run("rename", "nowhere", "x", status=1).stderr
