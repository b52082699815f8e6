"""Runs that wait for a person. The model is scripted throughout."""

import json
import os
import signal
import subprocess

import pytest

from jackline_cli._display.questions import read_decision
from tests.cli.user import call, finish, read_until


@pytest.fixture
def terminal():
    """What a person types into and reads, and the options that give a command that terminal."""
    ours, theirs = os.openpty()
    yield ours, {"stdin": theirs, "stderr": theirs}
    os.close(ours)
    os.close(theirs)


def test_with_no_terminal_the_run_waits_for_answer(user):
    user.plays(call("bash", command="echo x >> log") | {"text": "Before."}, {"text": "After."})
    waiting = user.run("ask", "--session", "my work", "Go", status=4)
    assert "echo x >> log" in waiting.stderr
    assert "jackline answer 'my work' allow|allow-session|deny" in waiting.stderr
    (question,) = json.loads(user.run("answer", "my work", "--json", status=4).stdout)["questions"]

    assert "takes allow or" in user.run("answer", "my work", "done", status=2).stderr
    assert "not open" in user.run("answer", "my work", "allow", "--question", "other", status=1).stderr
    assert not (user.project / "log").exists()
    assert user.run("answer", "my work", "allow", "--question", question["questionId"]).stdout == "After.\n"
    assert (user.project / "log").read_text() == "x\n"


def test_a_prompt_queued_behind_a_question_does_not_hang(user):
    user.plays(call("ask_human", question="Which one?"))
    user.run("ask", "--session", "s", "--detach", "first")
    said = user.run("ask", "--session", "s", "second", status=4).stderr
    assert "waits its turn" in said and "Which one?" in said and "s reply TEXT" in said


def test_a_terminal_is_asked_even_when_the_prompt_was_piped(user, terminal):
    person, options = terminal
    user.plays(
        *(call("bash", command=f"touch {name}") for name in ("refused", "allowed", "unasked")),
        call("ask_human", question="Which one?"),
        {"text": "Done."},
    )
    ask = user.start("ask", **options | {"stdin": subprocess.PIPE})
    with ask.stdin as prompt:
        prompt.write("Go")
    ask.stdin = None
    for cue, typed in [("Allow it?", ""), ("Allow it?", "n not now"), ("Allow it?", "a"), ("Your reply", "Both")]:
        read_until(person, cue)
        os.write(person, f"{typed}\n".encode())
    assert finish(ask).stdout == "Done.\n"
    assert sorted(path.name for path in user.project.iterdir()) == ["allowed", "unasked"]


def test_C5_an_answer_from_elsewhere_takes_the_question_away(user, terminal):
    person, options = terminal
    user.plays(call("bash", command="touch one"), call("bash", command="touch two"))
    ask = user.start("ask", "--session", "s", "Go", **options)
    read_until(person, "Allow it?")
    os.write(person, b"y")  # half typed, and not meant for the next question
    user.run("answer", "s", "deny", "--detach")
    assert "touch two" in read_until(person, "Allow it?")
    os.write(person, b"\n")
    read_until(person, "Allow it?")
    ask.send_signal(signal.SIGINT)
    finish(ask, 130)
    assert list(user.project.iterdir()) == []


def test_a_prefix_that_does_not_fit_is_asked_about_again(user, terminal):
    person, options = terminal
    user.plays(call("bash", command="touch one"), call("bash", command="touch two"), {"text": "Done."})
    ask = user.start("ask", "Go", **options)
    for cue, typed in [("[p]refix", "p rm"), ("first words", "p touch")]:
        read_until(person, cue)
        os.write(person, f"{typed}\n".encode())
    assert finish(ask).stdout == "Done.\n" and (user.project / "two").exists()


def test_the_end_of_input_leaves_the_run_waiting(user, terminal):
    person, options = terminal
    user.plays(call("bash", command="true"))
    ask = user.start("ask", "Go", **options)
    read_until(person, "Allow it?")
    os.write(person, b"\x04")
    finish(ask, 4)


@pytest.mark.parametrize(
    ("kind", "line", "decision"),
    [
        ("approval", "Y\n", ("allow", None)),
        ("approval", "p git status\n", ("allow-prefix", "git status")),
        ("approval", "no, use make\n", ("deny", "use make")),
        ("approval", "yes but not the tests", None),
        ("approval", "a different way", None),
        ("approval", "\n", None),
        ("verdict", "not done", ("not-done", None)),
        ("verdict", "go on", ("go-on", None)),
        ("verdict", "not sure", None),
        ("question", " n \n", ("reply", "n")),
    ],
)
def test_only_a_clear_line_decides(kind, line, decision):
    assert read_decision(kind, line) == decision
