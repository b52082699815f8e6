"""A reply, built from the events of a chat completion stream."""

import json
from typing import Any

import msgspec
from msgspec import Struct

from jackline_protocol._entries import Thinking, Usage
from jackline_protocol._text import clean_text

from .base import Finish, ModelError, Reply
from .failures import classify
from .openai_calls import CallAssembler, Function, Piece
from .reader import MAX_REPLY_BYTES, Reader, too_large, unreadable

# Where reasoning arrives. The one in use is kept as the thinking's signature.
REASONING_FIELDS = ("reasoning_content", "reasoning")

_UNFINISHED: dict[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refused",
    "refusal": "refused",
    "safety": "refused",
}
_FAILED = {"error", "abort", "network_error", "insufficient_system_resource"}
_BYTES_PER_CALL = 256  # so that empty calls, too, reach the limit


class _Part(Struct):
    text: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Delta(Struct):
    content: str | list[_Part] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    refusal: str | None = None
    tool_calls: list[Piece] | None = None
    function_call: Function | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None
    object: str | None = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class _Text:
    """Holds back the first half of a surrogate pair until the next delta."""

    def __init__(self) -> None:
        self.held = ""

    def feed(self, text: str) -> str:
        text, self.held = self.held + text, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self.held = text[:-1], text[-1]
        return clean_text(text)


class ChatReader(Reader):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self._text = _Text()
        self._thought = _Text()
        self._thinking: list[str] = []
        self._reasoning_field: str | None = None
        self._calls = CallAssembler()
        self._unfinished: Finish | None = None

    def _take(self, name: str, data: str) -> None:
        if data.strip() == "[DONE]":
            self.settled = self._finished = True
        elif data and name != "ping":
            self._read_chunk(data, is_body=name == "body")

    def _complete(self) -> None:
        reply = self._reply
        if self._text.held:
            reply.on_text("\ufffd")
        if self._thought.held:
            self._think(self._thought.feed(" ")[:-1])
        if self._unfinished:  # its calls may be cut short, so none is passed on
            reply.finish = self._unfinished
        else:
            reply.tool_calls += self._calls.calls()
            reply.finish = "tool_calls" if reply.tool_calls else "stop"

    def keep_thinking(self) -> None:
        if self._thinking:
            self._reply.thinking.append(Thinking(text="".join(self._thinking), signature=self._reasoning_field))

    def _read_chunk(self, data: str, *, is_body: bool) -> None:
        chunk = _parse(data)
        if chunk is None:
            self._fail_garbled(data, is_body=is_body)
            return
        if chunk.usage:
            self._reply.usage = _usage(chunk.usage) or self._reply.usage
        if chunk.error or chunk.object == "error" or (chunk.choices and chunk.choices[0].error):
            self._fail(classify(data))
        if chunk.choices:
            self._read_choice(chunk.choices[0], data)
            self._finished |= is_body
        elif is_body:
            self._fail(unreadable(data))

    def _read_choice(self, choice: _Choice, data: str) -> None:
        # Some servers repeat the whole message at the end of its deltas.
        delta = choice.delta or (None if self._size else choice.message)
        self._began = True
        if delta and not self._error:
            self._read_delta(delta, whole=delta is choice.message)
        if choice.finish_reason:
            self._finished = True
            reason = clean_text(choice.finish_reason[:100])
            if not (self._unfinished and self._reply.raw_stop_reason):
                self._reply.raw_stop_reason = reason
            self._unfinished = self._unfinished or _UNFINISHED.get(reason.lower())
            if reason.lower() in _FAILED:
                self._fail(ModelError("transient", "The model server gave up in mid-answer.", raw=data))

    def _read_delta(self, delta: _Delta, *, whole: bool) -> None:
        reasoning = delta.reasoning_content or delta.reasoning  # a server that fills both says the same twice
        if reasoning and isinstance(reasoning, str):
            self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._read_content(reasoning, thinking=True)
        if delta.content:
            self._read_content(delta.content, thinking=False)
        if delta.refusal:
            self._unfinished = "refused"
            self._read_content(delta.refusal, thinking=False)
        for piece in delta.tool_calls or ([Piece(function=delta.function_call)] if delta.function_call else ()):
            if not all(map(self._fits, self._calls.add(piece, whole=whole))):
                break

    def _read_content(self, content: str | list[_Part], *, thinking: bool) -> None:
        if not isinstance(content, str):
            for part in content:
                self._read_content(part.thinking or [], thinking=True)
                self._read_content(part.text or [], thinking=thinking)
        elif self._fits(content):
            if thinking:
                self._think(self._thought.feed(content))
            elif text := self._text.feed(content):
                self._reply.on_text(text)

    def _think(self, text: str) -> None:
        if text:
            self._thinking.append(text)
            self._reply.on_thinking(text)

    def _fits(self, text: str) -> bool:
        self._size += len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
        if self._size + _BYTES_PER_CALL * len(self._calls) > MAX_REPLY_BYTES:
            self._fail(too_large())
        return not self._error


def _parse(data: str) -> _Chunk | None:
    try:
        try:
            return _decode_chunk(data)
        except msgspec.DecodeError:  # slower, but it takes half a surrogate pair and raw control characters
            return msgspec.convert(json.loads(data, strict=False), _Chunk)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None


def _usage(counts: dict[str, Any]) -> Usage | None:
    prompt, completion = counts.get("prompt_tokens_details"), counts.get("completion_tokens_details")
    usage = Usage(
        input=_count(counts, "prompt_tokens"),
        output=_count(counts, "completion_tokens"),
        cache_read=_count(prompt, "cached_tokens") or _count(counts, "prompt_cache_hit_tokens"),
        cache_write=_count(prompt, "cache_write_tokens"),
        reasoning=_count(completion, "reasoning_tokens"),
    )
    if usage.input + usage.output + usage.reasoning == _count(counts, "total_tokens"):
        usage.output += usage.reasoning  # this server counts them apart
    return usage if usage.input or usage.output else None  # zeros mean that nobody counted


def _count(counts: Any, name: str) -> int:
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 2**32 else 0
