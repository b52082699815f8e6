"""What a server of 0.1.0 lacks is refused in plain words. The model is scripted."""

import pytest
from click.testing import CliRunner

import jackline.sync
from jackline_cli._main import _jackline
from jackline_testing import ServerThread


@pytest.fixture
def url(monkeypatch):
    """A server that seems to lack the service by which the client knows a newer one."""
    monkeypatch.setattr("jackline._context.TOOLS", "jackline.absent")
    with ServerThread([{"text": "Hello"}]) as server:
        yield server.url


def test_the_client_and_the_command_name_the_feature_that_is_missing(url):
    with jackline.sync.connect(url) as client:
        session = client.create_session("s")
        run = session.prompt("Hi")
        assert run.wait().text == "Hello"
        for feature, use in [
            ("labels", lambda: session.prompt("Hi", labels={"a": "b"})),
            ("replacing a run", lambda: session.prompt("Hi", replaces=run.id)),
            ("typed results", lambda: session.prompt("Hi", output={"type": "object"})),
            ("a fork with files", lambda: session.fork(own_workspace=True)),
            ("changes and undo", run.changes),
            ("changes and undo", run.undo),
        ]:
            with pytest.raises(jackline.JacklineError, match=f"too old for {feature}: upgrade it"):
                use()
    for command in "diff s", "undo s", "token create --role member --principal ann":
        result = CliRunner().invoke(_jackline, [*command.split(), "--server", url])
        assert (result.exit_code, "too old for" in result.output) == (1, True), command
