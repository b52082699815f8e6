"""The server's side of the console: Markdown as trees, and the timeline's steps. The model is scripted."""

import json
import random
import threading

import psutil
import pytest

import jackline.sync
from jackline_server._console.markup import formatted
from tests.diagnosis.traced import DONE, call, playing

CONSOLE = "jackline._console"
PIECES = [
    *("\n", "\n", "\n\n", "\r\n", "word ", "**", "_", "`", "- ", "1. ", "1", "\t", "  ", "> ", "#", "# ", "---", "="),
    *("```\n", "~~~\n", "|a|b|\n", "|-|-|\n", "[a](http://a.example)", "- [x] ", "line\n" * 45),
]


def text_of(tree):
    return tree if isinstance(tree, str) else "".join(map(text_of, tree[2:]))


def trees(session, *texts):
    return json.loads(session.call(CONSOLE, "markdown", list(texts), change=False))


def formatters():
    return [child for child in psutil.Process().children() if child.cmdline()[-1:][0].endswith("markup.py")]


@pytest.mark.parametrize("seed", range(60))
def test_a_text_formatted_piece_by_piece_is_the_whole_text_formatted(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices(PIECES, k=40))
    done, groups, rest, at = [], [], "", 0
    while at < len(text):
        step = chance.choice([1, 3, 60])
        result = formatted(rest + text[at : at + step], coloured=False)
        blocks, settled, rest, at = result["blocks"], result["settled"], result["rest"], at + step
        if groups:
            blocks[0][2:2] = groups
        assert done + blocks == formatted(text[:at], coloured=False)["blocks"]
        kept = result["groups"] + (0 if settled else len(groups))
        done, groups = done + blocks[:settled], blocks[settled][2 : 2 + kept] if kept else []


@pytest.mark.parametrize("language", ["python", "console", "yaml", "diff", "robotframework", "raw", "nonesuch"])
def test_colours_never_change_code(language):
    code = "\ufeff\n\n\tdef f():  # 👩‍💻\n$ ls\n+ 'a\x0b\u2028b'\n\n"
    (block,) = formatted(f"```{language}\n{code}```", coloured=True)["blocks"]
    assert text_of(block) == code


def test_a_costly_text_is_given_up_and_holds_nobody_else_up():
    repeated = f"[a]: http://a.example/{'x' * 3900}\n\n" + "[a] " * 300
    with playing([DONE]) as played:
        assert CONSOLE not in str(played.session.call("$chord.service", "catalogue", change=False))
        costly, plain = trees(played.session, repeated, "*fine*")
        assert (costly, plain["blocks"]) == (None, [["p", {}, ["em", {}, "fine"]]])
        with pytest.raises(jackline.ServerError, match="at most 400,000"):
            trees(played.session, "x" * 400_001)

        (process,) = formatters()
        process.suspend()
        outcome = []

        def ask():
            with pytest.raises(jackline.ServerError, match="could not be formatted") as refusal:
                trees(played.session, "stuck")
            outcome.append(refusal.value)

        (asking := threading.Thread(target=ask)).start()
        with jackline.sync.connect(played.server.url) as other:
            assert other.session("s").prompt("Go on").wait().stop_reason == "complete"
        assert played.session.history().entries  # not even the same connection waits
        assert asking.is_alive()
        process.kill()
        asking.join()
        assert outcome
        assert trees(played.session, "again")[0]["blocks"] == [["p", {}, "again"]]
    assert formatters() == []


def test_a_formatter_that_died_while_idle_is_replaced():
    with playing([DONE]) as played:
        trees(played.session, "first")
        (process,) = formatters()
        process.kill()
        while process.is_running():  # until the server has reaped it
            played.session.history()
        assert trees(played.session, "second")[0]["blocks"] == [["p", {}, "second"]]


def test_a_host_name_that_spells_half_a_character_spoils_no_text():
    with playing([DONE]) as played:
        results = trees(played.session, "<http://xn--ib9b.example>", "fine")
    assert [text_of(each["blocks"][0]) for each in results] == ["http://\ufffd.example", "fine"]


def test_the_trace_tells_a_denial_and_each_steer():
    with playing([call("bash", command="true"), DONE], approve="ask") as played:
        run = played.session.prompt("Start")
        question = next(event for event in run.events() if isinstance(event, jackline.events.Question))
        for steer in "Left", "Right":
            run.steer(steer)
        played.session.answer(question.question_id, "deny")
        run.wait()
        heading, denied, left, right, _ = played.run("trace").output.splitlines()
        first, second = played.session.call(CONSOLE, "steps", 0, change=False)["steps"]
        assert played.session.call(CONSOLE, "steps", 1, change=False) == {"steps": [second], "complete": 2}
    assert heading.endswith(": Start")
    assert "-> DENIED" in denied
    assert "denied by a person" in denied
    assert (left.split(), right.split()) == (["steer", "Left"], ["steer", "Right"])
    assert (first["outcome"], second["prompt"], second["steers"]) == ("denied", "", ["Left", "Right"])


def test_the_trace_tells_a_call_that_a_crash_cut_off_and_that_ran_again():
    with playing([call("bash", command="test -e again || { touch again; echo begun; sleep 30; }"), DONE]) as played:
        run = played.session.prompt("Start")
        with played.session.transcript() as transcript:
            next(state for state in transcript if any(tool["output"] for tool in state["tools"]))
        played.server.crash()
        played.server.restart()
        question = next(event for event in run.events() if isinstance(event, jackline.events.Question))
        played.session.answer(question.question_id, "not_done")
        run.wait()
        line = played.run("trace").output.splitlines()[1]
    assert "-> ok" in line
    assert "| cut off | judged not done by a person |" in line
