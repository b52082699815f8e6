"""A strict messages server on loopback. Its steps are those of `mock_model`, and `event` makes one."""

import itertools
import json
import re

from .mock_model import MockModel

_call_numbers = itertools.count(1)


def event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()


def block(index, start, *deltas):
    return [
        event("content_block_start", index=index, content_block=start),
        *(event("content_block_delta", index=index, delta=delta) for delta in deltas),
        event("content_block_stop", index=index),
    ]


def ending(reason="end_turn"):
    return [event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": 5}), event("message_stop")]


def answer(text="", *, calls=(), thinking="", redacted="", reason=None, cache=(0, 0)):
    """A whole stream. `calls` come from `mock_model.call`, and `cache` is tokens read and written."""
    blocks = []
    if thinking:
        signed = {"type": "signature_delta", "signature": f"signed:{thinking}"}
        blocks.append([{"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": thinking}, signed])
    if redacted:
        blocks.append([{"type": "redacted_thinking", "data": redacted}])
    if text:
        words = ({"type": "text_delta", "text": word} for word in re.findall(r"\s*\S+", text))
        blocks.append([{"type": "text", "text": ""}, *words])
    for name, arguments, call_id in calls:
        start = {"type": "tool_use", "id": call_id or f"toolu_{next(_call_numbers)}", "name": name, "input": {}}
        blocks.append(
            [start, *({"type": "input_json_delta", "partial_json": p} for p in (arguments[:5], arguments[5:]))]
        )
    usage = {"input_tokens": 10, "cache_read_input_tokens": cache[0], "cache_creation_input_tokens": cache[1]}
    steps = [event("message_start", message={"type": "message", "content": [], "usage": usage}), event("ping")]
    for index, parts in enumerate(blocks):
        steps += block(index, *parts)
    return steps + ending(reason or ("tool_use" if calls else "end_turn"))


def body_fault(body):
    """Why the vendor would refuse this request, if it would."""
    turns, seen, waiting = body["messages"], set(), []
    if [turn["role"] for turn in turns] != ["user", "assistant"] * (len(turns) // 2) + ["user"]:
        return "roles must alternate, from user to user"
    if not body.get("thinking", {}).get("budget_tokens", 0) < body.get("max_tokens", 0):
        return "max_tokens is missing, or within the thinking budget"
    blocks = [*body.get("system", ()), *(each for turn in turns for each in turn["content"])]
    if sum("cache_control" in each for each in blocks) > 4:
        return "more than four cache marks"
    for each in blocks:
        if waiting and each["type"] not in ("tool_use", "tool_result"):
            return "results must come straight after their calls"
        if each["type"] == "text" and not each["text"].strip():
            return "a text block is blank"
        if each["type"] == "thinking" and each["signature"] != f"signed:{each['thinking']}":
            return "a signature is not valid"
        if each["type"] == "tool_result" and (not waiting or each["tool_use_id"] != waiting.pop(0)):
            return "a result does not answer the next open call"
        if each["type"] == "tool_use":
            if each["id"] in seen or not all(re.fullmatch(r"[A-Za-z0-9_-]+", each[key]) for key in ("id", "name")):
                return "a call's id or name is not valid"
            seen.add(each["id"])
            waiting.append(each["id"])
    return "a call has no result" if waiting else None


class MockAnthropic(MockModel):
    vendor = "anthropic"
    path = "/v1/messages"

    def fault(self, request):
        return body_fault(request.json) if "anthropic-version" in request.headers else "no anthropic-version"
