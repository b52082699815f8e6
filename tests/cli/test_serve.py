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
    assert "already listening" in user.run("serve", status=1).stderr
    assert f"pid {first.pid}" in user.run("stop").stderr
    finish(first)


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
