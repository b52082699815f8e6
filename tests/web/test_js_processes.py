"""The JavaScript client among other processes: killed, under a killed server, and beside the Python client.

The model is scripted.
"""

import inspect
import json
import subprocess
from contextlib import contextmanager

import msgspec
import pytest

import jackline.sync
from tests.support.pictures import picture
from tests.support.servers import ServerProcess

from .javascript import HERE, needs_node

pytestmark = needs_node
REFUND = [{"toolCalls": [{"name": "refund"}]}, {"text": "Done"}]


@contextmanager
def node(script, *arguments):
    """Leaving the block kills the process."""
    command = ["node", HERE / script, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        process.hear = lambda: json.loads(process.stdout.readline())
        process.tell = lambda value: print(json.dumps(value), file=process.stdin, flush=True)
        try:
            yield process
        finally:
            process.kill()


def worker(server, **traits):
    return node("js_worker.mjs", server.path, json.dumps(traits))


def ends_with_one_result(process):
    kind, text = process.hear()
    assert (kind, process.stdout.read(), process.wait(30)) == ("result", "", 0)
    return text


@pytest.mark.parametrize("returns", ["during the outage", "after the restart"])
def test_a_call_outlives_a_killed_server(folder, returns):
    with ServerProcess(folder, script=REFUND) as server, worker(server) as program:
        assert program.hear()[0] == "run"
        server.kill()
        if returns == "during the outage":
            program.tell("Refunded")
        server.start()
        if returns == "after the restart":
            program.tell("Refunded")
        assert ends_with_one_result(program) == "Refunded"


@pytest.fixture
def server(folder):
    with ServerProcess(folder, "--client-tool-lease", 1, script=REFUND) as server:
        yield server


@contextmanager
def successor_of_a_killed_worker(server, **traits):
    with worker(server, **traits) as killed:
        task, key = killed.hear()
        assert task == "run"
    with worker(server, **traits) as successor:
        yield successor, key


def test_a_killed_programs_repeatable_call_runs_again_with_its_key(server):
    with successor_of_a_killed_worker(server, repeatable=True) as (program, key):
        assert program.hear() == ["run", key]
        program.tell("Refunded")
        assert ends_with_one_result(program) == "Refunded"


def test_a_killed_programs_call_is_verified_and_not_run_again(server):
    with successor_of_a_killed_worker(server, verifies=True) as (program, key):
        assert program.hear() == ["verify", key]
        program.tell({"source": "the bank", "answer": "It was paid", "confirmed": True})
        assert "It was paid" in ends_with_one_result(program)


def test_a_killed_programs_other_call_asks_for_a_verdict(server):
    with successor_of_a_killed_worker(server) as (program, _):
        assert program.hear() == ["question", "verdict"]


def as_in_javascript(event):
    name = type(event).__name__
    properties = inspect.getmembers(type(event), lambda member: isinstance(member, property))
    computed = {key: getattr(event, key) for key, _ in properties}
    return {"type": name[0].lower() + name[1:], **msgspec.to_builtins(event), **computed}


def text_of(events):
    text = ""
    for event in events:
        if event["type"] == "textWithdrawn":
            assert text.endswith(event["text"])
            text = text.removesuffix(event["text"])
        elif event["type"] == "text":
            text += event["text"]
    return text


def test_each_client_goes_on_alike_from_the_cursors_of_both(folder):
    failure = {"kind": "stall", "text": "Half 😀 an é"}  # it lasts until the server stops
    script = [
        {"toolCalls": [{"name": "bash", "arguments": {"command": "echo hi"}}]},
        {"toolCalls": [{"name": "read", "arguments": {"path": "a.png"}}]},
        {"thinking": "Hm 🤔 so then", "text": "One 😀 two 𝄞 é three", "delay": 0.03, "failures": [failure]},
    ]
    with ServerProcess(folder, script=script) as server, jackline.sync.connect(server.url) as client:
        (server.work / "a.png").write_bytes(picture())
        session = client.create_session()
        run = session.prompt("Go")

        def javascript(cursors):
            return node("js_events.mjs", server.path, session.id, run.id, json.dumps(cursors))

        with javascript([None]) as follower:
            in_python = []
            for event in run.events():
                if isinstance(event, jackline.events.Text) and all(each["type"] != "text" for each in in_python):
                    follower.stdout.readline()
                    server.stop()
                    server.start()
                in_python.append(as_in_javascript(event))
                if isinstance(event, jackline.events.Question):
                    session.answer(event.question_id, "allow")
            in_javascript = follower.hear()

        for live in (in_python, in_javascript):
            assert {"thinking", "text", "textWithdrawn", "toolFinished"} <= {event["type"] for event in live}
            assert [len(event["images"]) for event in live if event["type"] == "toolFinished"] == [0, 1]
            with javascript([event["cursor"] for event in live]) as resumer:
                for count, event in enumerate(live, 1):
                    rest = resumer.hear()
                    assert rest == [as_in_javascript(each) for each in run.events(after=event["cursor"])]
                    assert text_of(live[:count] + rest) == script[-1]["text"]
