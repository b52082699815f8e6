"""`jackline eval` as its user runs it. Every model here is scripted."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import psutil
import pytest
from click.testing import CliRunner

import jackline.sync
from jackline_cli._commands.eval import command
from jackline_cli._eval.tasks import Trace
from jackline_cli._eval.trace_grader import GradedRun, grade_trace
from jackline_journal._reading import read_entry
from jackline_testing import ServerThread

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/evals"
SAYS_HI = '\n[[scripts.solution]]\ntext = "hi"\nusage = { input = 7, output = 3 }\n'


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def problems(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code in (0, 1), result.stderr
    [task] = json.loads(result.stdout)["tasks"]
    found = [f"{each['grader']}: {each['message']}" for trial in task["trials"] for each in trial["problems"]]
    assert result.exit_code == bool(found)
    return found


@pytest.fixture
def task(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "task.toml").write_text(text, encoding)
        return tmp_path / "task.toml"

    return write


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_an_example_passes_its_solution_and_no_other_script(path):
    assert problems(path) == []
    assert any(found.startswith("outcome:") for found in problems(path, "--script", "nothing"))
    if "scripts.careless" in path.read_text():
        assert problems(path, "--script", "careless")


def test_only_the_trace_shows_a_refund_that_was_right_by_luck():
    [found] = problems(EXAMPLES / "cancel-then-refund.toml", "--script", "careless")
    assert found.startswith("trace: turn 2 called refund_order before seeing get_order")


def test_each_trial_has_a_new_order_service():
    assert problems(EXAMPLES / "cancel-then-refund.toml", "--trials", 2) == []


def test_the_manuals_task_passes_even_as_windows_saves_it(task):
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.S)[1]
    assert problems(task(text.replace("\n", "\r\n"), "utf-16")) == []


def test_rates_status_and_junit_of_a_task_that_passes_once_in_two(task, tmp_path):
    flip = f"test ! -e left; touch left; mkdir {tmp_path}/once || {{ printf '<&\\\\033'; exit 1; }}"
    path = task(f'prompt = "x"\noutcome.command = "{flip}"' + SAYS_HI)
    result = run(path, "--trials", 2, "--json", "--junit", tmp_path / "all.xml", "--keep", tmp_path / "kept")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passAny"], report["passAll"]) == (1, 1, 0)
    assert (report["scripted"], report["tokens"], report["cost"]) == (True, 20, 0)
    [failure] = ElementTree.parse(tmp_path / "all.xml").iter("failure")
    assert failure.text.endswith("<&\\x1b") and "\x1b" not in result.stderr
    [kept] = (tmp_path / "kept").iterdir()
    assert (kept / "work/left").exists() and (kept / "data").is_dir()

    (tmp_path / "once").rmdir()
    result = run(path, "--trials", 2, "--require", "any", "--junit", tmp_path / "any.xml")
    assert result.exit_code == 0 and "scripted" in result.stdout and "all trials: 0 of 1" in result.stdout
    assert ElementTree.parse(tmp_path / "any.xml").find("testsuite").get("failures") == "0"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('outcome = { command = "sleep 60", timeout = 0.05 }', "took over 0.05 s"),
        ('outcome.function = "g.py:no"', "it returned False"),
        ('outcome.function = "g.py:later"', "it is async"),
        ('[[scripts.solution]]\ntoolCalls = [{ name = "ask_human", arguments.question = "?" }]', "has no reply"),
    ],
)
def test_what_cannot_be_graded_fails(task, tmp_path, text, said):
    (tmp_path / "g.py").write_text("def no(w):\n    print('noise')\n    return False\nasync def later(w): ...")
    assert said in problems(task(f'prompt = "x"\n{text}' + SAYS_HI))[0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("trace.forbiden = []", "trace: there is no key 'forbiden'. Did you mean 'forbidden'?"),
        ('trace.forbidden = ["bsh"]', "names the tool 'bsh'"),
        ('outcome.answer = "("', "no regular expression"),
        ('outcome.unchanged = ["a"]', "no file of the workspace"),
        ('files."../a" = ""', "inside the workspace"),
        ('settings.workspace = "."', "cannot set 'workspace'"),
        ("settings.max_turns = 0", "max_turns"),
        ('tools = "gone.py"', "cannot load gone.py"),
        ('copy = "gone"', "no folder"),
        ("[[scripts.solution]]\ntxt = 1", "script solution: turn 1"),
        ("oops", "not valid TOML"),
    ],
)
def test_a_mistake_in_a_task_is_named(task, text, said):
    result = run(task(f'prompt = "x"\n{text}' + SAYS_HI))
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr and "task.toml" in result.stderr


def recorded(*turns, cost=0.5):
    record = GradedRun()
    for tools in turns:
        calls = [{"id": str(n), "name": name, "arguments": {}} for n, name in enumerate(tools)]
        record.add(read_entry({"type": "assistant", "text": "", "toolCalls": calls}))
        for call in calls:
            record.add(
                read_entry({"type": "tool_result", "callId": call["id"], "text": "", "isError": call["name"] == "x"})
            )
    record.add(
        read_entry({"type": "run_end", "stopReason": "complete", "usage": {"input": 1, "output": 1, "cost": cost}})
    )
    return record


@pytest.mark.parametrize(
    ("rules", "good", "bad"),
    [
        ({"order": ["a", "b"]}, recorded("a", "c", "b"), recorded("b", "a")),
        ({"forbidden": ["a"]}, recorded("b"), recorded("b", "a")),
        ({"guards": [{"call": "b", "after": "a"}]}, recorded("a", "b"), recorded("ab")),
        ({"counts": [{"call": "a", "max": 1}]}, recorded("a"), recorded("aa")),
        ({"counts": [{"call": {"tool": ["a", "x"], "failed": False}, "min": 1}]}, recorded("a"), recorded("x")),
        ({"max_turns": 1}, recorded("aa"), recorded("a", "a")),
        ({"max_tool_calls": 1}, recorded("a"), recorded("aa")),
        ({"max_failed_calls": 0}, recorded("a"), recorded("x")),
        ({"max_cost": 0.5}, recorded("a"), recorded("a", cost=0.6)),
        ({"max_cost": 0.5}, recorded("a"), recorded("a", cost=None)),
    ],
)
def test_each_trace_rule_both_ways(rules, good, bad):
    trace = msgspec.convert(rules, Trace)
    assert (len(list(grade_trace(trace, good))), len(list(grade_trace(trace, bad)))) == (0, 1)


def test_a_draft_of_a_failed_run_fails_in_the_same_way(task):
    prompt = 'Read """it"""\n\x1b[2J é'
    script = [{"toolCalls": [{"name": "read", "arguments": {"path": "gone", "limit": None}}], "repeat": True}]
    with ServerThread(script) as server, jackline.sync.connect(server.url) as client:
        session = client.create_session("night", max_turns=2)
        assert run("--from", "night", "--server", server.url).exit_code == 2
        assert session.prompt(prompt).wait().stop_reason == "max_turns"
        draft = run("--from", "night", "--server", server.url).stdout
    assert tomllib.loads(draft)["prompt"] == prompt and "\x1b" not in draft
    assert problems(task(draft), "--script", "recorded")[0].startswith("trace: stopped as max_turns")


def test_an_interrupt_ends_the_models_command(task, tmp_path):
    os.mkfifo(tmp_path / "pid")
    call = f'{{ name = "bash", arguments.command = "echo $$ > {tmp_path}/pid; exec sleep 60" }}'
    path = task(f'prompt = "x"\nscripts.solution = [{{ toolCalls = [{call}] }}]')
    # A test run in the background hands down an ignored SIGINT.
    start = "import signal, jackline_cli; signal.signal(2, signal.default_int_handler); jackline_cli.main()"
    with subprocess.Popen([sys.executable, "-c", start, "eval", path]) as process:
        sleeper = psutil.Process(int((tmp_path / "pid").read_text()))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    with suppress(psutil.NoSuchProcess):
        assert sleeper.status() == psutil.STATUS_ZOMBIE
