import json
import socket
import threading

import pytest
from click.testing import CliRunner

import jackline.sync
from jackline_cli._commands.doctor import command
from jackline_server._store.database import Database
from jackline_server._store.errors import StoreError
from jackline_testing import ServerThread
from tests.support.mock_model import MockModel, answer, call, http_error
from tests.support.network import free_port, token_for

READY, PING = answer("ready"), answer(calls=[call("ping", {"word": "ready"})])
CACHED = answer("ready", tokens=(6000, 1, 5888))


def doctor(*arguments, **env):
    return CliRunner().invoke(command, list(map(str, arguments)), env=env, catch_exceptions=False)


def findings(url, *arguments, **env):
    result = doctor("--server", url, "--json", *arguments, **env)
    found = json.loads(result.stdout)
    assert result.exit_code == (1 if found["failed"] else 0)
    return found | {check["layer"]: check for check in found["checks"]}


def test_a_healthy_server_passes_each_layer_and_keeps_no_session():
    with MockModel(READY, PING, READY, CACHED) as model, ServerThread(model="openai:m", base_url=model.url) as server:
        found = findings(server.url)
        with jackline.sync.connect(server.url) as client:
            assert client.sessions() == []
    assert [check["status"] for check in found["checks"]] == ["ok"] * 5 + ["skipped"] + ["ok"] * 4
    plain, with_tool, first, second = (request.json for request in model.requests)
    assert "tools" not in plain and len(with_tool["tools"]) == 1 and first == second


@pytest.mark.parametrize(
    ("responses", "layer", "status", "remedy"),
    [
        ([http_error(401)], "model", "failed", "API key"),
        ([http_error(404)], "model", "failed", "--base-url"),
        ([answer("")], "model", "failed", "--model"),
        ([READY, READY], "tools", "failed", "can call tools"),
        ([READY, PING, READY, READY], "cache", "warning", "does not cache"),
    ],
)
def test_a_models_fault_is_put_at_its_layer(responses, layer, status, remedy):
    with MockModel(*responses) as model, ServerThread(model="openai:m", base_url=model.url) as server:
        found = findings(server.url)
    assert found[layer]["status"] == status and remedy in found[layer]["remedy"]
    assert found["failed"] == (layer if status == "failed" else None)
    assert len(model.requests) == len(responses)


def test_offline_sends_the_model_nothing():
    with MockModel() as model, ServerThread(model="openai:m", base_url=model.url) as server:
        assert findings(server.url, "--offline")["model"]["status"] == "skipped"
    assert model.requests == []


def test_a_script_does_not_pass_for_a_model_and_no_model_fails():
    with ServerThread() as server:
        check = findings(server.url)["model"]
    assert check["status"] == "skipped" and "scripted" in check["summary"]
    with ServerThread(model=None) as server:
        assert findings(server.url)["failed"] == "credentials"


def test_a_store_that_cannot_write(monkeypatch):
    run = Database.run
    with ServerThread() as server:
        full = StoreError("the disk is full")
        monkeypatch.setattr(Database, "run", lambda db, reads, writes: run(db, reads, []) + [full] * len(writes))
        found = findings(server.url)
    assert (found["failed"], found["store"]["said"]) == ("store", "the disk is full")


def test_over_the_network_it_takes_an_operators_token(folder):
    url = f"tcp://127.0.0.1:{free_port()}"
    with ServerThread(listen=[str(folder / "s.sock"), url]) as server:
        operator, viewer = token_for(server.url), token_for(server.url, "viewer")
        assert findings(url, JACKLINE_TOKEN=operator)["store"]["status"] == "ok"
        for token in (None, operator[:-4] + "AAAA", viewer, "not a token"):
            assert findings(url, JACKLINE_TOKEN=token)["failed"] == "token"


def test_a_peer_that_is_no_server_fails_the_handshake(folder):
    with socket.create_server(str(folder / "s"), family=socket.AF_UNIX) as listener:
        peer = threading.Thread(target=lambda: [listener.accept()[0].close() for _ in range(2)], daemon=True)
        peer.start()
        assert findings(folder / "s")["failed"] == "handshake"


def test_settings_come_first_with_their_sources_and_no_server_is_started(folder):
    (config := folder / "c.toml").write_text("max_turns = 7")
    home = {"XDG_STATE_HOME": str(folder), "HOME": str(folder)}
    shown = doctor("--config", config, JACKLINE_APPROVE="all", **home).stdout
    rows = [line.split() for line in shown.splitlines()]
    assert ["max_turns", "7", str(config)] in rows and ["approve", '"all"', "JACKLINE_APPROVE"] in rows
    assert "The first layer that fails: socket." in shown and not list(folder.rglob("*.sock"))
    shown = doctor(JACKLINE_MODEL="openai:gpt-5.5", **home).stdout
    assert "The first layer that fails: settings." in shown and "set OPENAI_API_KEY" in shown


def test_a_report_has_the_conversation_only_if_asked_and_replaces_nothing(folder):
    with ServerThread() as server, jackline.sync.connect(server.url) as client:
        client.create_session("s").prompt("private words").wait()
        asking = ("--server", server.url, "--report")
        assert doctor(*asking, folder / "plain").exit_code == 0
        assert doctor(*asking, folder / "plain", "--with-session", "s").exit_code == 2
        assert doctor(*asking, folder / "whole", "--with-session", "s").exit_code == 0
        assert doctor(*asking, folder / "none", "--with-session", "missing").exit_code == 1
    assert "private words" not in (folder / "plain").read_text() and not (folder / "none").exists()
    assert "private words" in [entry.get("text") for entry in json.loads((folder / "whole").read_text())["entries"]]
    assert (folder / "whole").stat().st_mode & 0o777 == 0o600
