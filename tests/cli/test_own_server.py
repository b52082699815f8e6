"""Commands find the server that the same settings start."""

import json

from tests.cli.user import finish, read_until
from tests.support.network import free_port


def test_every_command_finds_the_server_of_a_settings_file(user):
    port = free_port()
    (user.project / "c.toml").write_text(f'data = "data"\nlisten = "ws://127.0.0.1:{port}"')
    user.plays({"text": "Hi."})
    said = user.run("token", "create", "--link", "--config", "c.toml", status=1).stderr
    assert "Start one with `jackline serve --config c.toml`" in said and not user.processes()
    server = user.start("serve", "--config", "c.toml")
    read_until(server.stderr, "token create")
    assert user.run("token", "create", "--link", "--config", "c.toml").stdout.startswith(f"http://127.0.0.1:{port}")
    user.env["JACKLINE_CONFIG"] = "c.toml"
    assert len(json.loads(user.run("token", "list", "--json").stdout)) == 1
    assert "No layer failed" in user.run("doctor", "--offline").stdout
    assert user.run("ask", "--session", "s", "Go").stdout == "Hi.\n"
    assert f"pid {server.pid}" in user.run("stop").stderr
    finish(server)
    del user.env["JACKLINE_CONFIG"]
    started = user.run("sessions", "--json", "--config", "c.toml")
    assert len(json.loads(started.stdout)) == 1 and "`jackline stop --config c.toml`" in started.stderr


def test_a_link_with_no_server_says_how_to_start_one(user):
    assert "`jackline serve --listen ws://127.0.0.1:8765`" in user.run("token", "create", "--link", status=1).stderr
    assert not user.processes()


def test_a_server_with_another_store_on_the_same_socket_is_pointed_out(user):
    (user.project / "c.toml").write_text('data = "data"')
    user.run("sessions")
    assert "does not use your store" in user.run("sessions", "--config", "c.toml").stderr
    user.run("stop")
    assert "does not use your store" not in user.run("sessions", "--config", "c.toml").stderr
