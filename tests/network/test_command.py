"""The first start, and `jackline token`."""

import json
import os
import re
import shlex

from click.testing import CliRunner

from jackline_cli._main import _jackline
from tests.cli.user import finish, read_until, user  # noqa: F401
from tests.network.links import WS


def run(*args, status=0):
    result = CliRunner().invoke(_jackline, args, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_a_first_start_in_a_terminal_prints_a_link_that_works(user, monkeypatch):  # noqa: F811
    screen, terminal = os.openpty()
    server = user.start("serve", "--listen", WS, stdin=terminal, stdout=terminal)
    os.close(terminal)
    address, token = re.search(r"http(://\S+)/#token=(\S+)", read_until(screen, "only now")).groups()
    monkeypatch.setenv("JACKLINE_TOKEN", token)
    assert re.search(r"operator +\(all\) +local .* never", run("token", "list", "--server", f"ws{address}").stdout)
    server.terminate()
    assert token not in finish(server).stderr
    os.close(screen)


def test_a_first_start_into_a_log_says_how_to_get_a_token(user):  # noqa: F811
    server = user.start("serve", "--listen", WS, "--data", user.home / "store")
    read_until(server.stderr, "To make one: jackline ")
    advice = shlex.split(read_until(server.stderr, "\n"))
    where = advice[2:4]
    assert run("token", "list", "--json", *where).stdout == "[]\n"
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/#token=jl_\S{43}\n", run(*advice).stdout)

    made = json.loads(run("token", "create", "--role", "viewer", "--expires", "2h", "--json", *where).stdout)
    assert (made["role"], made["expiresAt"] - made["createdAt"]) == ("viewer", 7_200_000)
    assert made["id"] in run("token", "list", *where).stdout
    run("token", "revoke", made["id"], *where)
    assert "jackline token list" in run("token", "revoke", made["id"], *where, status=1).stderr
    assert "12h" in run("token", "create", "--expires", "12", *where, status=2).stderr
    server.terminate()
    done = finish(server)
    assert (done.stdout, "jl_" in done.stderr) == ("", False)
