import importlib.metadata
import json
import os
import re
import shlex
import shutil

import pytest
from click.testing import CliRunner

from jackline_cli._main import _COMMANDS, _jackline


def invoke(*args):
    return CliRunner().invoke(_jackline, args, catch_exceptions=False)


@pytest.mark.parametrize("name", _COMMANDS)
def test_help_has_an_example(name):
    assert re.search(rf"Examples?:\n +jackline {name}", invoke(name, "--help").stdout)


def test_help_groups_the_commands_by_job():
    groups = dict(re.findall(r"^(\w[\w ]+):\n((?:  .*\n)+)", invoke("--help").stdout, re.MULTILINE))
    assert re.findall(r"^  (\w+)", groups["Manage sessions"], re.MULTILINE)[:3] == ["sessions", "rename", "fork"]
    assert "  prune " in groups["Manage sessions"] and "  serve " in groups["Run a server"]


def test_serves_help_shows_the_everyday_settings():
    shown = invoke("serve", "--help").stdout
    assert [flag for flag in ("--thinking", "--agent", "--mcp-config", "--database") if flag not in shown] == []


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("se", "plain,sessions plain,serve"),
        ("serve --approve a", "plain,all plain,ask plain,auto"),
        ("serve --data x", "dir,x"),
    ],
)
def test_completion(line, offered):
    env = {
        "_JACKLINE_COMPLETE": "bash_complete",
        "COMP_WORDS": f"jackline {line}",
        "COMP_CWORD": str(len(line.split())),
    }
    assert CliRunner().invoke(_jackline, env=env, prog_name="jackline").stdout.split() == offered.split()


def test_a_failure_to_start_names_the_settings_file_in_the_logs_format(user):
    user.config.write_text('agent = "no-such-agent --acp"\nlog_format = "json"')
    line = json.loads(user.run("serve", status=1).stderr)
    assert line["level"] == "error"
    assert re.search(f"no-such-agent was not found.*agent is set in {re.escape(str(user.config))}", line["message"])


def test_help_into_a_closed_pipe(user):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert user.run("--help", stdout=pipe, status=141).stderr == ""


@pytest.mark.parametrize("args", [["--help"], ["--no-such-flag"], ["trace", "no-such-session"]])
def test_both_streams_into_a_closed_pipe(user, args):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        user.run(*args, stdout=pipe, stderr=pipe, status=141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_onto_a_full_disk(user, flag):
    with open("/dev/full", "w") as full:
        assert "No space left" in user.run(flag, stdout=full, status=1).stderr


def test_version():
    assert invoke("--version").stdout == f"jackline {importlib.metadata.version('jackline')}\n"


@pytest.mark.parametrize("args", [["--help"], ["ask", "--server", "missing.sock", "Hi"]])
def test_a_client_loads_nothing_of_the_server(user, args):
    imported = user.start(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).communicate()[1]
    assert "jackline_cli" in imported
    assert not re.search("jackline_server|httpx|sqlite", imported)


def packages_loaded(stderr):
    return set(re.findall(r"^import time:.*\| +(\w+)", stderr, re.MULTILINE))


def test_help_and_a_scripts_ask_load_only_what_they_use(user):
    profile = {"PYTHONPROFILEIMPORTTIME": "1"}
    unused = {"jackline_server", "jackline_conformance", "rich", "prompt_toolkit", "websockets", "psutil", "httpx2"}
    for_help = packages_loaded(user.run("--help", env=profile).stderr)
    assert "click" in for_help
    assert not for_help & (unused | {"jackline", "jackline_protocol", "anyio", "trio", "msgspec"})

    user.plays({"text": "Hi.", "repeat": True})
    user.run("ask", "Start the server")
    answer = user.run("ask", "Hello", env=profile)
    assert answer.stdout == "Hi.\n"
    assert "jackline" in packages_loaded(answer.stderr)
    assert not packages_loaded(answer.stderr) & unused


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["sesions"], 2, "Did you mean 'sessions'?"),
        (["ask"], 2, "there is no prompt"),
        (["ask", "Hi", "--session", ""], 2, "it is empty"),
        (["ask", "Hi", "--server", "gopher://x"], 2, "unix://PATH"),
        (["ask", "Hi", "--server", "missing.sock"], 1, "Is `jackline serve` running there?"),
        (["ask", "Hi", "--session", "a\nb"], 2, "control character"),
        (["ask", "Hi", "--key", "caf\xe9"], 2, "ASCII"),
        (["answer", "s", "reply"], 2, "needs its text"),
    ],
)
def test_a_mistake_gets_a_message_and_starts_nothing(user, args, status, said):
    result = user.run(*args, status=status)
    assert (said in result.stderr, result.stdout, user.processes()) == (True, "", [])


def test_the_demo_ignores_the_users_settings_and_leaves_nothing(user):
    user.config.write_text("not TOML")
    shown = user.run("demo", env={"JACKLINE_MAX_TURNS": "1", "PATH": os.defpath}).stdout
    assert shutil.which(shlex.split(shown.rpartition("; ")[2])[0], path=os.defpath), "its advice can be pasted"
    for part in ("scripted", "outcome unknown", "committed", "+    return sum(values) / len(values)", "kill -9"):
        assert part in shown
    assert "Prompts: 1. Runs: 1. Verdicts: 1. Fixes: 1. Releases: 1." in shown
    assert (user.processes(), list(user.project.iterdir())) == ([], [])
    assert [path.name for path in user.home.iterdir()] == ["config"]
