"""The keys that programs read from results, states and `--json`, found by using a server. The model is scripted."""

import json
import tempfile
from pathlib import Path

from click.testing import CliRunner

import jackline.sync
from jackline_cli._main import _jackline
from jackline_testing import ServerThread

TASK = Path(__file__).parents[2] / "examples/evals/sum-csv.toml"
USAGE = {"input": 100, "output": 10}
ABSENT = {"toolCalls": [{"name": "read", "arguments": {"path": "absent"}}], "usage": USAGE}
SCRIPT = [
    ABSENT | {"failures": [{"kind": "transient", "retryAfter": 0}]},
    {"toolCalls": [{"name": "ask_human", "arguments": {"question": "Which file?"}}], "usage": USAGE},
    ABSENT | {"repeat": True},
]
# What is under these has its own lines, or is the data of a model or a provider.
NOT_ENTERED = ("arguments", "byStopReason", "byTool", "entries", "input", "notices", "questions", "request", "settings")


def paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from paths(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield path + key
            if key not in NOT_ENTERED:
                yield from paths(item, f"{path}{key}.")


def printed(*words):
    result = CliRunner().invoke(_jackline, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.stdout.strip(), result.stderr
    try:
        return json.loads(result.stdout)
    except ValueError:
        return [json.loads(line) for line in result.stdout.splitlines()]


def results(client):
    session = client.create_session("s", name="Name")
    run, queued = session.prompt("Go"), session.prompt("Next", key="next")
    with session.transcript() as transcript:
        state = next(each for each in transcript if each["questions"] and each["queue"])
    yield "jackline.transcript state", state
    yield "jackline.agent steer", session.call("jackline.agent", "steer", {"runId": run.id, "text": "Hurry"})
    yield "jackline.agent abort", session.call("jackline.agent", "abort", queued.id)
    yield "jackline.agent prompt", session.call("jackline.agent", "prompt", {"text": "Next"}, key="next")
    session.answer(state["questions"][0]["questionId"], "reply", "That one")
    assert run.wait().stop_reason == "loop"
    yield "jackline.agent run", session.call("jackline.agent", "run", run.id)
    yield "jackline.agent configure", session.call("jackline.agent", "configure", {})
    yield "jackline.transcript history", session.call("jackline.transcript", "history")
    yield "jackline.sessions list", client.call("jackline.sessions", "list")
    yield "jackline.access create", client.call("jackline.access", "create", {"role": "viewer"})
    yield "jackline.access list", client.call("jackline.access", "list")
    yield "jackline.doctor describe", client.call("jackline.doctor", "describe")
    yield "jackline.doctor check", client.call("jackline.doctor", "check", "store")


def outputs(url, folder):
    for words in ("sessions", "token list", "token create", "doctor --offline", "trace s", "trace s --cost"):
        yield words, printed(*words.split(), "--server", url)
    for words in ("diagnose s", "context s --turn 1", "replay s", "ask Hi --session s"):
        yield words, printed(*words.split(), "--server", url)
    CliRunner().invoke(_jackline, ["export", "s", "--server", url, "-o", f"{folder}/s.jsonl"])
    yield "import", printed("import", f"{folder}/s.jsonl", "--server", url)
    yield "eval", printed("eval", TASK, "--script", "nothing")
    yield "conformance server", printed("conformance", "server", url, "--only", "server.handshake.version-as-float")


def observed():
    with ServerThread(SCRIPT) as server, jackline.sync.connect(server.url) as client:
        for name, value in results(client):
            yield f"result {name}", sorted(set(paths(value)))
        with tempfile.TemporaryDirectory() as folder:
            for name, value in outputs(server.url, folder):
                yield f"jackline {name} --json", sorted(set(paths(value)))
