"""A reply, built from the events of a Responses stream.

Deltas are only shown. What is kept comes from each item's final form, which alone holds its sealed reasoning.
"""

from typing import Any

import msgspec
from msgspec import Struct, field

from jackline_journal.entries import Block, Thinking
from jackline_protocol._text import clean_text

from .arguments import parse_call
from .base import Finish, ModelError, Reply, opaque_text
from .failures import classify
from .reader import BYTES_PER_BLOCK, Reader, WholeCharacters, decode_event, unreadable, usage_from

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_DELTAS = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}


class _ResponsesPart(Struct):
    text: str | None = None
    refusal: str | None = None


class _Fields(Struct):
    """What is read of an output item."""

    type: str = ""
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: list[_ResponsesPart] | None = None
    summary: list[_ResponsesPart] | None = None


class _Reason(Struct):
    reason: str | None = None


class _ResponseBody(Struct):
    status: str | None = None
    output: list[dict[str, Any]] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    incomplete_details: _Reason | None = None


class _ResponsesEvent(_ResponseBody):
    """An event, or a whole response."""

    type: str = ""
    output_index: int | None = None
    item_id: str | None = None
    item: dict[str, Any] | None = None
    delta: Any = None
    response: _ResponseBody | None = None


class _OutputItem(Struct):
    kind: str
    raw: dict[str, Any] = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)  # of text, thinking or arguments
    characters: WholeCharacters = field(default_factory=WholeCharacters)


class ResponseReader(Reader):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self._items: list[_OutputItem] = []
        self._known: dict[int | str | None, _OutputItem] = {}  # by index and by id, since servers leave out either
        self._unfinished: Finish | None = None

    def _take(self, name: str, data: str) -> None:
        if data.strip() == "[DONE]":  # without a closing event, nothing says that the answer is whole
            self.settled = True
        elif (event := decode_event(data, _ResponsesEvent)) is None:
            self._fail_garbled(data, is_body=name == "body")
        else:
            try:
                self._read(event, event.type or name, data)
            except (msgspec.ValidationError, UnicodeError):  # msgspec.convert raises UnicodeError on a lone surrogate
                self._fail_garbled(data, is_body=name == "body")

    def _read(self, event: _ResponsesEvent, kind: str, data: str) -> None:
        if kind in _DELTAS and isinstance(event.delta, str):
            if kind == "response.refusal.delta":
                self._unfinished = "refused"
            self._add(self._item(_DELTAS[kind], event.output_index, event.item_id), event.delta)
        elif kind == "response.reasoning_summary_part.added":
            if (item := self._item("reasoning", event.output_index, event.item_id)).pieces:
                self._add(item, "\n\n")
        elif kind in ("response.output_item.added", "response.output_item.done") and event.item:
            item_id = event.item.get("id") or event.item.get("call_id")  # llama.cpp's deltas go by the latter
            item = self._item(str(event.item.get("type")), event.output_index, item_id)
            if kind.endswith("done"):
                self._close(item, event.item)
            else:
                item.raw = event.item
        elif kind in _ENDINGS:
            self._end(event.response or _ResponseBody(), kind.partition(".")[2])
        elif kind == "error" or event.error:
            self._fail(classify(data))
        elif kind == "body" and event.output is not None:
            self._end(event, "completed")
        elif kind == "body":
            self._fail(unreadable(data))

    def _item(self, kind: str, index: int | None, item_id: object) -> _OutputItem:
        keys = [key for key in (item_id, index) if isinstance(key, int | str)]
        found = next((self._known[key] for key in keys if key in self._known), None)
        if not keys and self._items:
            found = self._items[-1]
        if found is None or found.kind != kind:
            found = _OutputItem(kind)
            if self._fits(BYTES_PER_BLOCK):
                self._items.append(found)
        self._known.update(dict.fromkeys(keys[:1] if len(self._known) > 4 * len(self._items) else keys, found))
        return found

    def _add(self, item: _OutputItem, text: str) -> None:
        if text and self._fits_text(text) and (text := item.characters.feed(text)):
            item.pieces.append(text)
            if item.kind != "function_call":
                (self._reply.on_text if item.kind == "message" else self._reply.on_thinking)(text)

    def _close(self, item: _OutputItem, raw: dict[str, Any]) -> None:
        fields = msgspec.convert(raw, _Fields)
        item.raw = raw
        parts = fields.summary or fields.content or []
        if any(part.refusal for part in parts):
            self._unfinished = "refused"
        if item.kind in ("message", "reasoning"):  # what no delta has brought yet
            whole = ("" if item.kind == "message" else "\n\n").join(part.text or part.refusal or "" for part in parts)
            if whole.startswith(shown := "".join(item.pieces)):
                self._add(item, whole[len(shown) :])

    def _end(self, response: _ResponseBody, status: str) -> None:
        self.settled = self._began = self._finished = True
        status = response.status or status
        reason = response.incomplete_details and response.incomplete_details.reason
        self._reply.raw_stop_reason = clean_text((reason or status)[:100])
        self._reply.usage = usage_from(response.usage, "input", "output")
        if response.error or status not in ("completed", "incomplete", "done"):
            gave_up = ModelError("transient", "The model server gave up in mid-answer.")
            self._fail(classify(opaque_text({"error": response.error})) if response.error else gave_up)
            return
        if status == "incomplete":
            self._unfinished = "refused" if reason == "content_filter" else self._unfinished or "length"
        streamed = bool(self._items)
        for raw in response.output or ():
            known = self._known.get(raw["id"]) if isinstance(raw.get("id"), str) else None
            if not streamed:
                self._close(self._item(str(raw.get("type")), len(self._items), None), raw)
            elif known is not None and not known.raw.get("encrypted_content"):  # Azure seals reasoning only here
                self._close(known, raw)

    def _complete(self) -> None:
        reply = self._reply
        for item in self._items:
            raw, text = item.raw, "".join(item.pieces)
            if item.kind == "reasoning":
                reply.thinking.append(Thinking(text=text))
                # With neither, the item only points to something that the vendor was told not to store.
                whole = raw.get("encrypted_content") or raw.get("content")
                self._keep(Block(kind="thinking"), {k: v for k, v in raw.items() if whole and v is not None})
            elif item.kind == "message":
                self._keep(Block(kind="text", length=len(text)), _picked(raw, "id", "phase"))
            elif item.kind == "function_call" and not self._unfinished:  # or it may be cut short
                self._keep_call(raw, text)
        reply.finish = self._unfinished or ("tool_calls" if reply.tool_calls else "stop")

    def _keep_call(self, raw: dict[str, Any], streamed: str) -> None:
        given = raw.get("arguments") or streamed
        text = given if isinstance(given, str) else opaque_text(given)
        call = parse_call(str(raw.get("call_id") or ""), str(raw.get("name") or ""), text)
        opaque = _picked(raw, "id", "status", "namespace")
        if call.malformed is None and text.startswith("{") and text != msgspec.json.encode(call.arguments).decode():
            opaque["arguments"] = text  # later reasoning is sealed over these very bytes
        self._fits(max(0, len(text) - len(streamed)))
        self._reply.tool_calls.append(call)
        self._keep(Block(kind="call"), opaque)


def _picked(raw: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: raw[name] for name in names if raw.get(name)}
