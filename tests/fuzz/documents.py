"""JSON that users and their pages send: exports, Pi's session files, the bridge's requests and tools' schemas."""

import json
import warnings
from pathlib import Path

from jackline_bridge._mapping.ag_ui import RunRequest
from jackline_bridge._mapping.ai_sdk import ChatRequest
from jackline_bridge._mapping.requests import Refusal
from jackline_cli._transfer import pi
from jackline_journal import CostMeter, Diagnoser, Tracer, _export, read_export
from jackline_protocol import ProtocolValidationError, encode_cbor
from jackline_server import ServiceError
from jackline_server._agent.imported import ImportedHistory
from jackline_server._agent.models.schemas import plain

from .mutations import mutate_bytes, mutate_value, words_of

_RELEASED = Path(__file__).parents[1] / "surface/released/0.1.0/export.jsonl"


def _shortened(line):
    """The system prompt and the tools would take most of an input's room."""
    return line | {"system": "s", "tools": []} if line["type"] == "preamble" else line


EXPORTS = [[_shortened(json.loads(line)) for line in _RELEASED.read_text().splitlines()]]


def _said(role, content, **more):
    return {"type": "message", "message": {"role": role, "content": content, **more}}


_PI_CALL = {"type": "toolCall", "id": "c", "name": "bash", "arguments": {"command": "ls"}}
_PI_NODES = [
    _said("user", [{"type": "text", "text": "List"}, {"type": "image", "data": "cG5n", "mimeType": "image/png"}]),
    _said("assistant", [_PI_CALL], stopReason="toolUse", usage={"input": 9, "cost": {"total": 0.5}}),
    _said("toolResult", "a.txt", toolCallId="c"),
    _said("bashExecution", None, command="ls", output="a.txt"),
    _said("assistant", [{"type": "thinking", "thinking": "hm"}, _PI_CALL], stopReason="aborted"),
    {"type": "compaction", "summary": "We listed", "firstKeptEntryId": "2", "tokensBefore": 100},
    {"type": "branch_summary", "summary": "Elsewhere"},
    {"type": "session_info", "name": "Listing"},
]
PI_SESSIONS = [
    [
        {"type": "session", "version": version},
        *(
            {"id": str(at), "parentId": str(at - 1) if at else None, "timestamp": "2025-01-01T00:00:00Z"} | node
            for at, node in enumerate(_PI_NODES)
        ),
    ]
    for version in (1, 3)
]

_TEXT = {"type": "text", "text": "Hi"}
_ASKED = {"id": "m", "role": "user", "parts": [_TEXT, {"type": "file", "url": "data:image/png;base64,cG5n"}]}
_APPROVED = {"type": "tool-bash", "toolCallId": "c", "state": "output-available", "output": "yes"}
_ANSWER = {"id": "r", "role": "assistant", "parts": [_APPROVED | {"approval": {"id": "q", "approved": True}}]}
_IMAGE = {"type": "image", "source": {"type": "data", "value": "cG5n"}}
_RUN = {"threadId": "t", "runId": "r", "tools": [{"name": "pick", "parameters": {"properties": {}}}]}
REQUESTS = [
    [{"id": "t", "messages": [_ASKED], "trigger": "regenerate-message", "messageId": "m"}],
    [{"id": "t", "messages": [_ASKED, _ANSWER]}],
    [_RUN | {"messages": [{"id": "m", "role": "user", "content": [_TEXT, _IMAGE], "metadata": {"answeredBy": "r"}}]}],
    [
        _RUN
        | {"messages": [{"id": "m", "role": "tool", "toolCallId": "c", "content": "red", "error": "no"}]}
        | {"resume": [{"interruptId": "q", "status": "resolved", "payload": {"approved": True, "text": "Go"}}]}
    ],
]

_NODE = {"type": ["object", "null"], "properties": {"next": {"$ref": "#/$defs/node"}}, "required": ["next"]}
_PAIR = {"type": "array", "prefixItems": [{"const": "a"}, {"enum": ["b", 1]}]}
SCHEMAS = [[{"type": "object", "$defs": {"node": _NODE}, "properties": {"a": {"oneOf": [_NODE, _PAIR]}}}]]


def sampler(documents):
    """Each document is a list of JSON lines."""
    words = words_of(documents)

    def sample(rng):
        lines = rng.choice(documents)
        changed = mutate_value(rng, lines, words)
        data = "".join(
            f"{json.dumps(line, default=repr)}\n" for line in (changed if isinstance(changed, list) else lines)
        )
        return mutate_bytes(rng, data.encode()) if rng.random() < 0.1 else data.encode()

    return sample


def _lines(data):
    return data.decode(errors="replace").splitlines(keepends=True)


def _is_importable(entries):
    """Ids, times and what fits the wire are checked before an entry reaches the history."""
    history = ImportedHistory()
    try:
        for number, entry in enumerate(entries, 1):
            encode_cbor(entry)
            if not (isinstance(entry.get("type"), str) and isinstance(entry.get("time"), int)):
                return False
            history.admit(entry | {"id": number})
    except (ProtocolValidationError, ServiceError):
        return False
    history.closing("source", len(entries))
    return True


def check_export(data):
    """Whatever is read can be traced, costed and diagnosed, and the server accepts or refuses it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            entries = list(read_export(_lines(data)))
    except _export.BadLine:
        return False
    tracer, meter, diagnoser = Tracer(), CostMeter(), Diagnoser()
    for step in [*(step for entry in entries for step in tracer.feed(entry)), *tracer.finish()]:
        meter.feed(step)
    meter.summary()
    for entry in entries:
        diagnoser.feed(entry)
    diagnoser.finish(0)
    return _is_importable(
        [entry for _, entry in _export.parse_lines(_lines(data.removeprefix(b"\xef\xbb\xbf")), str)][1:]
    )


def check_pi_session(data):
    try:
        lines = _export.parse_lines(_lines(data), str)
        entries = [entry for _, entry in pi.entries(next(lines, (1, {})), lines, str)]
    except _export.BadLine:
        return False
    return _is_importable(entries)


def check_request(data):
    """A body is refused with a status, or its message fits the wire."""
    accepted = False
    for kind in (ChatRequest, RunRequest):
        try:
            request = kind(data)
            for asked in ("approval", "question", "verdict"):
                request.answer_to({"kind": asked, "runId": "r", "callId": "c", "questionId": "q"})
            if kind is RunRequest:
                encode_cbor(request.result_of("c"))
        except Refusal:
            continue
        if request.sending is not None:
            encode_cbor([request.sending.message.id, request.sending.message.text])
        accepted = True
    return accepted


def check_schema(data):
    """Any JSON object, a valid schema or not, can be put into the form that vendors take."""
    try:
        schema = json.loads(data)
        encode_cbor(schema)
    except (ValueError, RecursionError, ProtocolValidationError):
        return False
    return isinstance(schema, dict) and isinstance(plain(schema), dict)
