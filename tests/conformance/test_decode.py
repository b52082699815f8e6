import json

import pytest
from click.testing import CliRunner

from jackline_cli._main import _jackline
from tests.protocol.values import SERVER_ID, vectors
from tests.support.wire import HELLO, framed

SECRET = "hunter2\x1b[2J"
CALL = {"serviceId": "jackline.agent", "member": "prompt", "args": [SECRET]}
REQUEST = {"type": "request", "id": "1", "target": {"serverId": SERVER_ID}, "call": CALL}


def decode(data, *flags):
    return CliRunner().invoke(_jackline, ["decode", *flags, "-"], input=data, catch_exceptions=False)


def test_each_frame_has_its_offset_and_length_and_a_bad_payload_does_not_end_the_listing():
    result = decode(framed(HELLO) + b"\0\0\0\1\xff" + framed(REQUEST) + b"\0\0\0\x09a")
    hello, bad, request, cut = (line.split(maxsplit=2) for line in result.stdout.splitlines())
    assert (hello, bad[:2], request[0], cut[1]) == (["0", "21", json.dumps(HELLO)], ["25", "1"], "30", "9")
    assert json.loads(request[2]) == REQUEST | {"call": CALL | {"args": "(hidden)"}}
    assert bad[2].startswith("encoding error") and "ended inside a frame" in cut[2]
    assert (result.exit_code, result.stderr) == (1, "4 frames, 2 refused.\n")


@pytest.mark.parametrize(
    "message",
    [
        REQUEST,
        REQUEST | {"call": SECRET},
        REQUEST | {"call": {SECRET: 1, "member": [SECRET]}},
        REQUEST | {SECRET: 1},
        {"type": "response", "id": "1", "ok": True, "result": {"member": SECRET}},
        {"type": "response", "id": "1", "ok": False, "error": {"code": "x", "message": SECRET}},
        {"type": "service_update", "subscriptionId": "s", "update": {"type": "state", "ops": [["r", SECRET]]}},
    ],
)
def test_payloads_show_only_on_request_and_never_as_controls(message):
    hidden, shown = decode(framed(message)).output, decode(framed(message), "--payloads").output
    assert "hunter2" not in hidden and "hunter2" in shown and "\x1b" not in shown and "[2J" in shown


@pytest.mark.parametrize("case", vectors("frames.jsonl"))
def test_it_agrees_with_the_vectors(case):
    result = decode(case["hex"], "--hex", "--payloads", "--from", case["sender"])
    if "error" in case:
        assert result.exit_code == 1 and f"{case['error']} error" in result.stdout
    else:
        assert [json.loads(line.split(maxsplit=2)[2]) for line in result.stdout.splitlines()] == case["messages"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_hex_as_an_editor_saves_it(encoding):
    assert json.dumps(HELLO) in decode(f"{framed(HELLO).hex(' ')}\r\n".encode(encoding), "--hex").stdout


def test_the_wrong_form_is_named():
    assert "add --hex" in decode(framed(HELLO).hex()).stderr
    assert decode(framed(HELLO), "--hex").exit_code == 2
