"""A reply, built from the events of a messages stream."""

import json
from typing import Any

from msgspec import Struct, field

from jackline_journal.entries import Block, Thinking, Usage
from jackline_protocol._text import clean_text

from .arguments import parse_call
from .base import Finish, ModelError, Reply
from .failures import classify
from .reader import BYTES_PER_BLOCK, Reader, decode_event, unreadable, window_full

_UNFINISHED: dict[str, Finish] = {
    "max_tokens": "length",
    "pause_turn": "length",
    "refusal": "refused",
}
_FAILED = {"schema_enforcement_failed", "error"}


class _StopDetails(Struct):
    category: str | None = None
    explanation: str | None = None


class _AnthropicPart(Struct):
    """The start of a block, or a delta."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _AnthropicEvent(Struct):
    """An event, or a whole message."""

    type: str = ""
    index: int = 0
    message: "_AnthropicEvent | str | None" = None
    content_block: _AnthropicPart | None = None
    delta: _AnthropicPart | None = None
    content: list[_AnthropicPart] | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class _AnthropicBlock(Struct):
    start: _AnthropicPart
    pieces: list[str] = field(default_factory=list)  # of thinking, or of arguments
    signature: str = ""
    text_length: int = 0


class MessageReader(Reader):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self._blocks: list[_AnthropicBlock] = []
        self._open: dict[int, _AnthropicBlock] = {}
        self._counts: dict[str, int] = {}

    def _take(self, name: str, data: str) -> None:
        if (event := decode_event(data, _AnthropicEvent)) is None:
            self._fail_garbled(data, is_body=name == "body")
        else:
            self._read(event, event.type or name, data)

    def _complete(self) -> None:
        reply = self._reply
        unfinished = _UNFINISHED.get(reply.raw_stop_reason or "")
        for block in self._blocks:
            start, text = block.start, "".join(block.pieces)
            if start.type in ("thinking", "redacted_thinking"):
                signature, redacted = clean_text(block.signature) or None, start.data and clean_text(start.data)
                reply.thinking.append(Thinking(text=clean_text(text), signature=signature, redacted=redacted))
                reply.blocks.append(Block(kind="thinking"))
            elif start.type == "tool_use" and not unfinished:  # or it may be cut short
                reply.tool_calls.append(parse_call(start.id or "", start.name or "", text or json.dumps(start.input)))
                reply.blocks.append(Block(kind="call"))
            if block.text_length:
                reply.blocks.append(Block(kind="text", length=block.text_length))
        reply.finish = unfinished or ("tool_calls" if reply.tool_calls else "stop")

    def _read(self, event: _AnthropicEvent, kind: str, data: str) -> None:
        self._count(event.usage)
        if kind == "error" or event.error:
            self._fail(classify(data))
        elif kind == "message_start" and isinstance(event.message, _AnthropicEvent):
            self._count(event.message.usage)
        elif kind == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block, len(data))
        elif kind == "content_block_delta" and event.delta:
            if event.index in self._open:
                self._add(self._open[event.index], event.delta)
            elif event.delta.text:
                self._start(event.index, _AnthropicPart("text", event.delta.text), 0)
            else:
                self._fail(ModelError("transient", "The model server sent part of a block with no start.", raw=data))
        elif kind == "message_delta" and event.delta:
            self._stop(event.delta, data)
        elif kind == "message_stop":
            self.settled = self._finished = True
        elif kind == "message" and event.content is not None:  # not streamed
            for index, part in enumerate(event.content):
                self._start(index, part, 0)
            self._stop(event, data)
            self._finished = True
        elif kind in ("message", "body"):
            self._fail(unreadable(data))

    def _start(self, index: int, part: _AnthropicPart, size: int) -> None:
        self._began = True
        if self._fits(max(size, BYTES_PER_BLOCK)):
            self._open[index] = block = _AnthropicBlock(part)
            self._blocks.append(block)
            self._add(block, part)

    def _add(self, block: _AnthropicBlock, part: _AnthropicPart) -> None:
        texts = filter(None, (part.text, part.thinking, part.partial_json, part.signature))
        if not self._fits(sum(len(text.encode(errors="surrogatepass")) for text in texts)):
            return
        if part.text:
            self._reply.on_text(text := clean_text(part.text))
            block.text_length += len(text)
        if part.thinking:
            self._reply.on_thinking(clean_text(part.thinking))
        if piece := part.thinking or part.partial_json:
            block.pieces.append(piece)
        block.signature = part.signature or block.signature

    def _stop(self, ending: _AnthropicPart | _AnthropicEvent, data: str) -> None:
        if details := ending.stop_details:
            self._reply.refusal = clean_text(": ".join(filter(None, (details.category, details.explanation)))[:2000])
        if reason := ending.stop_reason:
            self._began = self._finished = True
            self._reply.raw_stop_reason = clean_text(reason[:100])
        if reason in _FAILED:
            self._fail(ModelError("transient", "The model server gave up in mid-answer.", raw=data))
        elif reason == "model_context_window_exceeded":
            self._fail(window_full(data))

    def _count(self, usage: dict[str, Any] | None) -> None:
        """Counts are running totals, and an event may leave some out."""
        if not usage:
            return
        details = usage.get("output_tokens_details")
        reported = usage | (details if isinstance(details, dict) else {})

        def count(name: str) -> int:
            if isinstance(value := reported.get(name), int) and 0 < value < 2**32:
                self._counts[name] = value
            return self._counts.get(name, 0)

        read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
        total, output = count("input_tokens") + read + written, count("output_tokens")
        if total or output:  # zeros mean that nobody counted
            self._reply.usage = Usage(
                input=total, output=output, cache_read=read, cache_write=written, reasoning=count("thinking_tokens")
            )
