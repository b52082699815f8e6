"""Model streams as the fuzzer sees them: an event on each line, its name and a tab ahead of its data."""

import json

from jackline_protocol import encode_cbor
from jackline_server._agent.models.base import ModelError, Reply

from .mutations import mutate_bytes, mutate_value, words_of


def _chunk(**delta):
    return ["message", {"choices": [{"delta": delta}]}]


def call_piece(arguments, name=None, **fields):
    return _chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def _event(kind, **fields):
    return [kind, {"type": kind, **fields}]


def _block(index, start, *deltas):
    events = [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
    return [_event("content_block_start", index=index, content_block=start), *events]


_ERROR = {"error": {"type": "rate_limit_error", "code": 429, "message": "slow down"}}
_USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 1}}
_CALL = {"id": "c", "type": "function", "function": {"name": "read", "arguments": {"path": "a"}}}
OPENAI = [
    [
        _chunk(reasoning_content="hm"),
        _chunk(content="a\ud83d"),
        _chunk(content=[{"text": "\ude00", "thinking": [{"text": "b"}]}], refusal=None),
        call_piece('{"path":', "read", index=0, id="c"),
        call_piece('"a"}', index=0),
        call_piece("{}", "list", id="d"),
        ["message", {"choices": [{"finish_reason": "tool_calls"}], "usage": _USAGE}],
        ["message", "[DONE]"],
    ],
    [["body", {"choices": [{"message": {"content": "a", "tool_calls": [_CALL]}, "finish_reason": "stop"}]}]],
    [_chunk(reasoning="a", function_call={"name": "read"}), ["message", _ERROR], ["error", _ERROR]],
]
_TOOL_USE = {"type": "tool_use", "id": "c", "name": "read", "input": {"path": "a"}}
ANTHROPIC = [
    [
        _event("message_start", message={"usage": {"input_tokens": 9, "cache_read_input_tokens": 1}}),
        *_block(0, {"type": "thinking"}, {"thinking": "hm"}, {"signature": "s"}),
        *_block(1, {"type": "redacted_thinking", "data": "x"}),
        *_block(2, {"type": "text"}, {"text": "a😀"}),
        *_block(3, _TOOL_USE, {"partial_json": '{"path":'}, {"partial_json": '"a"}'}),
        _event("message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": 2}),
        _event("message_stop"),
    ],
    [["body", {"type": "message", "content": [{"type": "text", "text": "a"}, _TOOL_USE], "stop_reason": "end_turn"}]],
    [_event("ping"), _event("error", **_ERROR)],
]
_REASONING = {"type": "reasoning", "id": "r", "summary": [{"text": "hm"}], "encrypted_content": "x"}
_MESSAGE = {"type": "message", "id": "m", "content": [{"text": "a😀"}], "phase": "commentary"}
_FUNCTION_CALL = {"type": "function_call", "id": "f", "call_id": "c", "name": "read", "arguments": '{"path": "a"}'}
_RESPONSE = {"status": "completed", "output": [_REASONING, _MESSAGE, _FUNCTION_CALL], "usage": {"input_tokens": 9}}
RESPONSES = [
    [
        _event("response.reasoning_summary_text.delta", output_index=0, item_id="r", delta="hm"),
        _event("response.output_item.done", output_index=0, item=_REASONING),
        _event("response.output_text.delta", output_index=1, item_id="m", delta="a"),
        _event("response.output_item.added", output_index=2, item=_FUNCTION_CALL),
        _event("response.function_call_arguments.delta", output_index=2, item_id="f", delta="{}"),
        _event("response.completed", response=_RESPONSE),
    ],
    [["body", _RESPONSE]],
    [_event("response.refusal.delta", delta="No"), _event("response.failed", response=_ERROR)],
]
OLLAMA = [
    [
        ["line", {"message": {"thinking": "hm", "content": "<think>a</think>b", "tool_calls": [_CALL]}}],
        ["line", {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 2}],
    ],
    [["line", {"error": "the model is not loaded"}]],
]
_WORDS = [*words_of(OPENAI + ANTHROPIC + RESPONSES + OLLAMA), "length", "max_tokens", "refusal", "incomplete"]


def as_bytes(events):
    lines = []
    for event in events:
        name, data = event if isinstance(event, list) and len(event) == 2 else ("message", event)
        lines.append(f"{name}\t{data if isinstance(data, str) else json.dumps(data, default=repr)}")
    return "\n".join(lines).encode(errors="replace")


def mutated_stream(rng, streams):
    events = rng.choice(streams)
    for _ in range(rng.randint(1, 3)):
        changed = mutate_value(rng, events, _WORDS)
        events = changed if isinstance(changed, list) else events
    data = as_bytes(events)
    return mutate_bytes(rng, data) if rng.random() < 0.1 else data


def read_stream(reader_type, data):
    """The reply, or None after a `ModelError`. Either way, what was passed on must fit the wire."""
    shown = []
    reply = Reply(shown.append, shown.append, lambda: None)
    reader, failed = reader_type(reply), False
    try:
        for line in data.decode(errors="replace").split("\n"):
            name, _, event = line.partition("\t")
            reader.read_event(name, event)
        reader.end(ModelError("transient", "The stream was cut."))
    except ModelError:
        failed = True
    assert failed == (reply.finish is None)
    assert failed or (reply.finish == "tool_calls") == bool(reply.tool_calls)
    calls = [[call.id, call.name, call.arguments, call.malformed or None] for call in reply.tool_calls]
    thoughts = [[each.text, each.signature or None, each.redacted or None] for each in reply.thinking]
    encode_cbor([shown, calls, thoughts, reply.raw_stop_reason])
    return None if failed else reply
