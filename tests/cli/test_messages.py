"""Ordinary mistakes, each with the words that should meet it."""

import errno
import json
import sys

import pytest
import trio
from click.testing import CliRunner

import jackline
import jackline.sync
from jackline_cli._main import _jackline
from jackline_protocol._advice import near_names
from jackline_protocol._extras import explain_import
from jackline_server import Hooks, Server, Settings, StartError, tool
from jackline_testing import ServerThread
from jackline_testing._servers import running

BOTH = ("max_total_tokens", "max_output_tokens")


@pytest.fixture
def refused(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("jackline_cli._commands.serve.log_to_stderr", lambda *_, **__: None)  # it is process-wide
    (folder / "file").write_text("x")
    home = {"HOME": str(folder), "XDG_CONFIG_HOME": None, "XDG_STATE_HOME": None, "XDG_DATA_HOME": None}

    def refused(line, **variables):
        result = CliRunner().invoke(_jackline, line.split(), env=home | variables, catch_exceptions=False)
        assert result.exit_code in (1, 2) and "Errno" not in result.stderr
        return result.stderr

    return refused


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("allow", ["allow_workspace"]),
        ("max_tokens", list(BOTH)),
        ("MAX-TURNS", ["max_turns"]),
        ("baseurl", ["base_url"]),
        ("modle", ["model"]),
        ("colour", []),
        ("", []),
    ],
)
def test_near_names(typed, meant):
    assert near_names(typed, Settings.__struct_fields__) == meant


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("serve --allow x", "Did you mean '--allow-workspace'?"),
        ("serve --max-tokens 1", "'--max-total-tokens' or '--max-output-tokens'?"),
        ("token create --rol x", "Did you mean '--role'?"),
        ("serve --data file", "file is a file, not a folder. Name another with --data."),
        ("serve --listen file/x", "file is a file, not a folder. Name another path with --listen."),
        ("serve --listen localhost:8080", "A network address starts with tcp://"),
        ("sessions --server localhost:8080", "A network address starts with tcp://"),
        ("conformance export file/x", "a part of file/x is a file, not a folder"),
        ("sessions --reconnect-timeout 5s", "not a valid number of seconds"),
    ],
)
def test_a_wrong_command_line(refused, line, said):
    assert said in refused(line)


def test_a_home_that_cannot_be_written(refused, folder):
    assert "Set XDG_STATE_HOME" in refused("stop", HOME=str(folder / "file"))


def test_wrong_places_and_ids_beside_a_server(refused, folder):
    with ServerThread(data=str(folder / "data")) as server, jackline.sync.connect(server.url) as client:
        client.create_session("s")
        assert "`jackline trace --server" in refused(f"abort s --run x --server {server.url}")
        assert "file is a file, not a folder. No backup" in refused("backup file/x --data data")


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("serve --nonsense --log-format json", ""),
        ("serve --log-format json --data", ""),
        ("serve --config c.toml", 'max_truns = 1\nlog_format = "json"'),
        ("serve --config c.toml --data file", 'log-format = "json"'),
    ],
)
def test_a_json_log_holds_only_json(refused, folder, line, file):
    (folder / "c.toml").write_text(file)
    assert json.loads(refused(line))["level"] == "error"


def test_help_names_what_each_value_is():
    shown = CliRunner().invoke(_jackline, ["serve", "--help-all"]).stdout
    for flag in ("--max-time SECONDS", "--lease SECONDS", "--node-url URL", "--node-ca FILE", "--max-cost DOLLARS"):
        assert flag in shown
    assert "--ask-human" in CliRunner().invoke(_jackline, ["serve", "--help"]).stdout


@pytest.mark.parametrize(
    ("turn", "said"),
    [
        ({"tool_calls": []}, "there is no key 'tool_calls'. Did you mean 'toolCalls'?"),
        ({"toolCalls": [{"name": "a", "args": {}}]}, "toolCalls[0]: there is no key 'args'."),
        ({"usage": {"imput": 1}}, "usage: there is no key 'imput'. Did you mean 'input'?"),
        ({"finish": "done"}, "finish: Expected one of "),
    ],
)
def test_a_mistake_in_a_script(folder, turn, said):
    (folder / "s.json").write_text(json.dumps(turn))
    with pytest.raises(StartError) as caught:
        Server(Settings(model=f"script:{folder}/s.json"))
    assert said in str(caught.value)


def test_a_mistyped_keyword_of_settings():
    with pytest.raises(TypeError, match="'{}' or '{}'".format(*BOTH)):
        Settings(max_tokens=1)


def test_a_session_is_refused_in_the_names_that_python_uses():
    with ServerThread() as server, jackline.sync.connect(server.url) as client:
        for settings, said in (
            ({"max_tokens": 1}, "cannot set max_tokens. Did you mean {} or {}?".format(*BOTH)),
            ({"allow": "/"}, "Only the server sets allow_workspace."),
            ({"max_turns": 0}, "max_turns: Expected `int` >= 1"),
            ({"approve": "yes"}, "approve: Expected one of all, ask, auto, none, got 'yes'"),
        ):
            with pytest.raises(jackline.ServerError) as caught:
                client.create_session(**settings)
            assert said in caught.value.message
        for mistake in (lambda: client.session(None), lambda: client.create_session().prompt(None)):
            with pytest.raises(TypeError, match="a str, not NoneType"):
                mistake()


class Blocking(Hooks):
    def before_tool(self, use): ...


class Mistyped(Hooks):
    async def before_tool_call(self, use): ...


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: Server(Settings), "must be a Settings"),
        (lambda: Server(Settings(listen="s.sock")), "listen: Expected a list"),
        (lambda: Server(Settings(approve="yes")), "approve: Expected one of all, ask, auto, none"),
        (lambda: Server(Settings(), tools=print), "in brackets"),
        (lambda: Server(Settings(), services=[object()]), "not of instances"),
        (lambda: Server(Settings(), engine="codex"), "async function"),
        (lambda: Server(Settings(), hooks=Hooks), "one instance"),
        (lambda: Server(Settings(), hooks=Blocking()), "async def"),
        (lambda: Server(Settings(), hooks=Mistyped()), "Did you mean before_tool?"),
        (lambda: Server(Settings()).run().send(None), "runs on trio"),
        (lambda: trio.run(Server(Settings(listen=["localhost:8080"])).run), "starts with tcp://"),
        (lambda: tool("search"), "@tool(name="),
        (lambda: ServerThread(Settings()), "list of turns"),
    ],
)
def test_a_mistake_in_embedding(mistake, said):
    with pytest.raises((StartError, TypeError)) as caught:
        mistake()
    assert said in str(caught.value)


def test_a_server_without_an_address_says_so(caplog, folder):
    async def start():
        async with running(Server(Settings(data=str(folder)))):
            assert "listen has no address" in caplog.text

    trio.run(start)


async def test_another_users_socket_is_not_called_a_missing_server():
    async def refuse():
        raise PermissionError(errno.EACCES, "Permission denied")

    with pytest.raises(jackline.ConnectError, match="own user"):
        async with jackline.connect(refuse):
            pass


def test_only_a_missing_extra_is_called_missing(refused, monkeypatch):
    for broken in (ImportError("no libpq", name="psycopg"), ModuleNotFoundError("no libpq", name="libpq")):
        said = explain_import(broken, "PostgreSQL", "postgres")
        assert "no libpq" in said and "needs the extra" not in said
    monkeypatch.setitem(sys.modules, "psycopg", None)
    for name in [name for name in sys.modules if name.startswith("jackline_server._store.")]:
        if name.rpartition(".")[2].startswith(("move", "postgres")):  # an earlier test may have imported them
            monkeypatch.delitem(sys.modules, name)
    assert "needs the extra jackline[postgres]" in refused("migrate --database postgresql:///x")


@pytest.mark.parametrize(
    ("given", "status", "suggested"),
    [
        ("context s", 2, "trace --server {} s"),
        ("replay s", 1, "trace --server {} s"),
        ("token list", 0, "token create --server {}"),
    ],
)
def test_a_suggested_command_names_the_server_that_was_given(user, given, status, suggested):
    with ServerThread([{"text": "Hello"}]) as server, jackline.sync.connect(server.url) as client:
        client.create_session(id="s")
        said = user.run(*given.split(), "--server", server.url, status=status).stderr
        assert f"`jackline {suggested.format(server.url)}`" in said
