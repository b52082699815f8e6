import json

import pytest
import trio

from jackline_journal.entries import Thinking, ToolCall, Usage
from jackline_server._agent.models.script import ScriptProvider
from tests.models.helpers import Heard

TURNS = [
    {"thinking": "Hm", "text": "I will\u2028look ", "toolCalls": [{"name": "read", "arguments": {"path": "a"}}]},
    {"text": "Done", "finish": "length", "usage": {"input": 9, "cacheRead": 4}},
]
LINES = "\r\n\r\n".join(json.dumps(turn, ensure_ascii=False) for turn in TURNS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [LINES, json.dumps(TURNS, indent=2)], ids=["lines", "array"])
async def test_the_request_picks_the_turn(tmp_path, text, encoding):
    path = tmp_path / "turns.json"
    path.write_bytes(text.encode(encoding))
    script = ScriptProvider(path)
    assert (script.name, script.model) == ("script", "turns.json")
    second, first = await Heard().ask(script, turn=1), await Heard().ask(script, turn=0)
    assert (first.text, first.reply.finish) == (TURNS[0]["text"], "tool_calls")
    assert first.reply.thinking == [Thinking(text="Hm")]
    assert first.reply.tool_calls == [ToolCall(id="call_0_0", name="read", arguments={"path": "a"})]
    assert (second.reply.finish, second.reply.usage) == ("length", Usage(input=9, cache_read=4, cost=0))


async def test_past_the_end():
    error = (await Heard().ask(ScriptProvider(TURNS), turn=2)).failure
    assert error.kind == "fatal" and "inline has no turn 3" in error.message
    assert (await Heard().ask(ScriptProvider([{"text": "again", "repeat": True}]), turn=7)).text == "again"
    assert "scripted" in (await Heard().ask(ScriptProvider(TURNS), turn=9, purpose="summary")).text


async def test_failures_come_before_the_turn(autojump_clock):
    failures = [{"kind": "transient", "message": "busy", "text": "a", "retryAfter": 2}, {"kind": "stall", "text": "b"}]
    script = ScriptProvider([{"text": "one two three", "delay": 5, "failures": failures}])
    failed, stalled = await Heard().ask(script), Heard()
    assert (failed.text, failed.failure.message, failed.failure.retry_after) == ("a", "busy", 2)
    with trio.move_on_after(1000):
        await stalled.ask(script, attempt=1)
    assert (stalled.text, stalled.reply.finish) == ("b", None)
    assert (await Heard().ask(script, attempt=2)).deltas == ["one", " two", " three"]
    assert trio.current_time() == 1010


async def test_what_a_script_says_fits_the_wire():
    calls = [{"name": "f", "arguments": {"n": 2**60}}, {"name": "f", "arguments": "{oops", "id": ""}]
    heard = await Heard().ask(ScriptProvider([{"text": "a\ud800", "thinking": "\udc00", "toolCalls": calls}]))
    assert heard.text == "a�"
    assert all(call.malformed for call in heard.reply.tool_calls)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read it: No such file"),
        (b" \n", "no turns"),
        (b"[]", "no turns"),
        (b"{}\n\n{oops}", "line 3: not valid JSON"),
        (b'{"text": "a"\n{}', "starts on line 1"),
        (b"[{},\n{}\n{}]", "line 3: not valid JSON"),
        (b'{}\n{"txet": "a"}', "line 2: .*txet"),
        (b'[\n{},\n\n{"delay": -1}]', "line 4: .*delay"),
        (b'{"failures": [{"kind": "odd"}]}', "line 1: .*odd"),
        (b'{}\n{"finish": "a\\ud800"}', "line 2: .*ud800' is half a surrogate pair"),
        (b'{}\n{"usage": {"\\udc00": 1}}', "line 2: .*udc00' is half a surrogate pair"),
        (b'{"repeat": true}\n{}', "line 1: only the last"),
        (b'{}\n{"text": "\xff"}', "line 2 is not valid UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_line_and_cause(tmp_path, content, cause):
    path = tmp_path / "bad.jsonl"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"bad\.jsonl: .*{cause}"):
        ScriptProvider(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('[{"text": "a"},\n]', "comma"), ('```json\n{"text": "a"}\n```', "fence"), ('// one\n{"text": "a"}', "comment")],
)
def test_a_script_that_is_nearly_json_is_told_why(tmp_path, text, cause):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(ValueError, match=f"not valid JSON.*{cause}"):
        ScriptProvider(tmp_path / "s.json")
