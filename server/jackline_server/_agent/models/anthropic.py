"""The messages API, as Anthropic and the servers that imitate it speak it."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from jackline_protocol._entries import Thinking

from .anthropic_stream import MessageReader
from .arguments import safe_name
from .base import AssistantMessage, Message, ModelRequest, Provider, Reply, ToolMessage, UserMessage
from .transport import Endpoint

DEFAULT_BASE_URL = "https://api.anthropic.com"

_Json = dict[str, Any]
_DEFAULT_MAX_TOKENS = 32_000  # this API needs a figure
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
# These take an effort. Older models, and other servers, take a budget of tokens.
_ADAPTIVE = re.compile(r"claude-[a-z]+-(4[-.][6-9]|[5-9])")
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_000}
_LEAST_BUDGET = 1024


class AnthropicProvider(Provider):
    name = "anthropic"

    def __init__(self, model: str, base_url: str | None = None, api_key: str | None = None) -> None:
        self.model = model
        # The vendor's SDK takes the address without /v1, and people who know the other API add it.
        self.base_url = (base_url or DEFAULT_BASE_URL).strip().rstrip("/").removesuffix("/v1")
        key = (api_key or "").strip()
        headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        self._endpoint = Endpoint(self.base_url, "/v1/messages", headers, key)

    def encode(self, request: ModelRequest) -> bytes:
        limit = request.max_output_tokens or _DEFAULT_MAX_TOKENS
        system, turns = _text(request.system) + _text(request.situation), self._turns(request.messages)
        if request.purpose == "turn":  # a cache write costs extra, and a summary's request is never sent again
            # Four marks are allowed: what all sessions share, this session's part, the last request, and this one.
            asked = [turn["content"][-1] for turn in turns if turn["role"] == "user"]
            for block in system + asked[-2:]:
                block.update(_CACHE_MARK)
        body: _Json = {"model": self.model, "stream": True, "max_tokens": limit}
        body |= self._thinking(request.thinking, limit, turns)
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        if system:
            body["system"] = system
        return msgspec.json.encode(body | {"messages": turns})

    async def stream(self, body: bytes, reply: Reply) -> None:
        await self._endpoint.post(body, MessageReader(reply), reply.on_event)

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def _thinking(self, level: str | None, limit: int, turns: list[_Json]) -> _Json:
        if level is None:
            return {}
        if level == "off":
            return {"thinking": {"type": "disabled"}}
        if _ADAPTIVE.search(self.model):
            return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": level}}
        if limit <= _LEAST_BUDGET or _calls_began_without_thinking(turns):
            return {}
        return {"thinking": {"type": "enabled", "budget_tokens": max(_LEAST_BUDGET, min(_BUDGETS[level], limit // 2))}}

    def _turns(self, messages: Sequence[Message]) -> list[_Json]:
        """Roles must alternate, so neighbours of one role share a turn."""
        turns: list[_Json] = []
        for message in messages:
            role = "assistant" if isinstance(message, AssistantMessage) else "user"
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += self._blocks(message)
        return turns

    def _blocks(self, message: Message) -> list[_Json]:
        if isinstance(message, UserMessage):
            images = [
                {"type": "image", "source": {"type": "base64", "media_type": image.mime_type, "data": image.data}}
                for image in message.images
            ]
            return [*images, *_text(message.text)] or _text("(empty)")
        if isinstance(message, ToolMessage):
            text = message.text if message.text.strip() else "(no output)"
            call_id = _call_id(message.call_id)
            return [{"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": message.is_error}]
        calls = [
            {"type": "tool_use", "id": _call_id(call.id), "name": safe_name(call.name), "input": call.arguments}
            for call in message.tool_calls
        ]
        # A signature holds only for the model that made it, and only after the very words that it followed.
        valid = (message.provider, message.model) == (self.name, self.model) and not message.prefix_changed
        thoughts = [_thought(each) for each in message.thinking if valid and (each.signature or each.redacted)]
        return thoughts + ([*_text(message.text), *calls] or _text("(no answer)"))


def _text(text: str) -> list[_Json]:
    """A blank block is refused."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _thought(thinking: Thinking) -> _Json:
    if thinking.redacted:
        return {"type": "redacted_thinking", "data": thinking.redacted}
    return {"type": "thinking", "thinking": thinking.text, "signature": thinking.signature}


def _call_id(call_id: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_-]+", call_id):
        return call_id
    return "toolu_" + hashlib.sha256(call_id.encode()).hexdigest()[:24]


def _calls_began_without_thinking(turns: list[_Json]) -> bool:
    """Thinking on a budget cannot be turned on in the middle of a chain of tool calls."""
    opening = None
    for turn in turns:
        kind = turn["content"][0]["type"]
        if turn["role"] == "assistant":
            opening = opening or kind
        elif kind != "tool_result":
            opening = None
    return opening in ("text", "tool_use")
