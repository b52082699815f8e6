"""The filters of `jackline sessions`."""

import json

import pytest

import jackline.events
import jackline.sync
from jackline_testing import ServerThread
from tests.cli.user import call


def test_sessions_are_listed_by_label_and_status(user):
    with ServerThread([call("ask_human", question="Which?")]) as server, jackline.sync.connect(server.url) as client:
        run = client.create_session(id="a", labels={"team": "billing", "query": "x=1"}).prompt("Go")
        next(event for event in run.events() if isinstance(event, jackline.events.Question))
        client.create_session(id="b", labels={"team": "billing"})
        client.create_session(id="c")

        def listed(*flags):
            found = json.loads(user.run("sessions", "--server", server.url, "--json", *flags).stdout)
            return [session["sessionId"] for session in found]

        assert listed("--label", "team=billing") == ["b", "a"]
        assert listed("--label", "team=billing", "--label", "query=x=1") == ["a"]
        assert listed("--status", "waiting", "--limit", "1") == ["a"]
        assert listed("--status", "idle", "--label", "team=billing") == ["b"]
        assert user.run("sessions", "--server", server.url, "--status", "failed").stderr == "No session matches.\n"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--label team", "write NAME=VALUE"),
        ("--label =billing", "write NAME=VALUE"),
        ("--label team=a --label team=b", "team is given two values"),
        ("--status busy", "'waiting'"),
    ],
)
def test_a_wrong_filter_is_refused(user, flags, said):
    assert said in user.run("sessions", *flags.split(), status=2).stderr
