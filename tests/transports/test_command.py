import pytest
from click.testing import CliRunner

from jackline_cli._main import _jackline
from tests.support.network import token_for
from tests.transports.helpers import ANSWER


def run(*args, status=0, **env):
    result = CliRunner().invoke(_jackline, list(map(str, args)), env=env, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_give_the_token_and_the_ca(remote, folder, encoding):
    (folder / "token").write_text(remote.token + "\r\n", encoding)
    flags = ["--server", remote.urls["wss"], "--token-file", folder / "token", "--ca", remote.ca]
    assert ANSWER in run("ask", "Hello", *flags, JACKLINE_TOKEN="the-flag-wins")
    assert f"--token-file {folder / 'token'} --ca {remote.ca}" in run("abort", "no-such-session", *flags, status=1)


def test_variables_give_them_too_and_a_token_for_one_session_can_ask(remote):
    run("ask", "Hello", "--session", "mine", "--server", remote.url, JACKLINE_TOKEN="not sent to a local socket")
    env = {"JACKLINE_TOKEN": token_for(remote.url, sessionId="mine"), "JACKLINE_CA": str(remote.ca)}
    assert "mine" in run("sessions", JACKLINE_SERVER=remote.urls["tls"], **env)
    run("ask", "Hello", "--session", "mine", "--detach", JACKLINE_SERVER=remote.urls["tls"], **env)


@pytest.mark.parametrize(("command", "failed"), [(["sessions", "--server"], 1), (["conformance", "server"], 2)])
def test_each_refusal_says_what_to_do_and_shows_no_token(remote, command, failed):
    tcp, token = remote.urls["tcp"], {"JACKLINE_TOKEN": "a-secret"}
    unprotected = tcp.replace("127.0.0.1", "0.0.0.0")  # not loopback by name, yet it leads to our own server
    for words, output in [
        ("JACKLINE_TOKEN", run(*command, tcp, status=failed)),
        ("token", run(*command, tcp, status=failed, **token)),
        ("--ca", run(*command, remote.urls["wss"], status=failed, **token)),
        ("--allow-cleartext", run(*command, unprotected, status=2, **token)),
        ("--token-file", run(*command, tcp, "--token-file", "a-secret", status=2)),
        ("apart", run(*command, f"{remote.urls['ws']}/#token=a-secret", status=2)),
    ]:
        assert words in output and "a-secret" not in output


def test_a_report_of_a_failure_holds_no_token(remote, folder):
    token, report = token_for(remote.url, role="viewer"), folder / "report.html"
    flags = ["--only", "server.connection.attachments-live-on", "--json", "--html", report, "-v"]
    output = (
        CliRunner()
        .invoke(
            _jackline, ["conformance", "server", remote.urls["ws"], *map(str, flags)], env={"JACKLINE_TOKEN": token}
        )
        .output
    )
    assert "forbidden" in output and token not in output + report.read_text()
