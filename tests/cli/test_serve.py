import signal

import pytest

from tests.cli.user import finish, read_until


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_it_starts_with_no_model_and_stops_cleanly(user, how):
    server = user.start("serve")
    assert f"{user.home}/state/jackline/jackline.sock" in read_until(server.stderr, "Ollama")
    server.send_signal(how)
    done = finish(server)
    assert (done.stdout, "stopping" in done.stderr) == ("", True)
    assert not list(user.home.rglob("*.sock"))


def test_a_second_server_refuses(user):
    first = user.start("serve")
    read_until(first.stderr, "listening")
    same_socket = user.run("serve", status=1).stderr
    same_store = user.run("serve", "--listen", user.home / "other.sock", status=1).stderr
    assert "already listening" in same_socket and "in use" in same_store
    assert all(f"(pid {first.pid}). `jackline stop`" in said for said in (same_socket, same_store))
    assert "Run `jackline stop`, then" in user.run("token", "create", "--link", status=1).stderr
    assert f"pid {first.pid}" in user.run("stop").stderr
    finish(first)


def test_a_store_that_is_served_elsewhere_is_reached_with_the_server_option(user):
    elsewhere = user.start("serve", "--listen", user.home / "other.sock")
    read_until(elsewhere.stderr, "listening")
    said = user.run("sessions", status=1).stderr
    assert "in use by another server. Name that one with --server" in said
    assert "--data" not in said and "jackline stop" not in said
    elsewhere.terminate()
    finish(elsewhere)


def test_only_the_users_own_file_is_read(user):
    for name in ("jackline.toml", "config.toml", ".jackline.toml"):
        (user.project / name).write_text("not TOML")
    user.config.write_text('workspace = "missing"')
    assert f"{user.config.parent}/missing is not a folder" in user.run("serve", status=1).stderr
    assert "cannot read nowhere.toml" in user.run("serve", "--config", "nowhere.toml", status=2).stderr


def test_help_keeps_the_limits_apart(user):
    brief, whole = user.run("serve", "--help").stdout, user.run("serve", "--help-all").stdout
    assert "--base-url" in brief and "--max-frame-bytes" not in brief
    assert "--base-url" in whole and "--max-frame-bytes" in whole
