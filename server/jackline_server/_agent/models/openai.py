"""The chat completions API, as OpenAI and the many servers that imitate it speak it."""

import hashlib
import re
from typing import Any

import msgspec

from jackline_protocol._entries import ToolCall

from .arguments import safe_name
from .base import AssistantMessage, Message, ModelRequest, Provider, Reply, ToolMessage, UserMessage
from .openai_stream import REASONING_FIELDS, ChatReader
from .transport import Endpoint

DEFAULT_BASE_URL = "https://api.openai.com/v1"

_VENDOR_HOSTS = ("api.openai.com", ".openai.azure.com")
_MAX_CALL_ID = 40
# On this API, OpenAI refuses these models any tools unless their reasoning is turned off.
_TOOLS_WITHOUT_REASONING = re.compile(r"gpt-(5\.6|6-sol|6-luna)")
# Wherever they are hosted, these refuse `max_tokens`.
_REASONING_MODELS = re.compile(r"gpt-[5-9]|o[1-9]")


class OpenAIProvider(Provider):
    name = "openai"

    def __init__(self, model: str, base_url: str | None = None, api_key: str | None = None) -> None:
        self.model = model
        self.base_url = base_url or DEFAULT_BASE_URL
        key = (api_key or "").strip()
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self._endpoint = Endpoint(self.base_url, "/chat/completions", headers, key)
        self._at_vendor = self._endpoint.host.endswith(_VENDOR_HOSTS)

    def encode(self, request: ModelRequest) -> bytes:
        body: dict[str, Any] = {"model": self.model, "stream": True, "stream_options": {"include_usage": True}}
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
            if self._at_vendor and _TOOLS_WITHOUT_REASONING.match(self.model):
                body["reasoning_effort"] = "none"
        if request.thinking:
            body["reasoning_effort"] = "none" if request.thinking == "off" else request.thinking
        # One system message, since many chat templates refuse a second.
        system = "\n\n".join(filter(None, (request.system, request.situation)))
        body["messages"] = [{"role": "system", "content": system}] if system else []
        body["messages"] += map(self._message, request.messages)
        if request.max_output_tokens is not None:
            # Some local servers silently ignore the newer name.
            newer = self._at_vendor or _REASONING_MODELS.match(self.model)
            body["max_completion_tokens" if newer else "max_tokens"] = request.max_output_tokens
        return msgspec.json.encode(body)

    async def stream(self, body: bytes, reply: Reply) -> None:
        reader = ChatReader(reply)
        try:
            await self._endpoint.post(body, reader, reply.on_event)
        finally:
            reader.keep_thinking()

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def _message(self, message: Message) -> dict[str, Any]:
        if isinstance(message, UserMessage):
            return {"role": "user", "content": _with_images(message) if message.images else message.text}
        if isinstance(message, ToolMessage):
            text = message.text or "(no output)"
            content = f"Error: {text}" if message.is_error else text  # this API has no flag for it
            return {"role": "tool", "tool_call_id": self._call_id(message.call_id), "content": content}
        return self._assistant(message)

    def _assistant(self, message: AssistantMessage) -> dict[str, Any]:
        if not message.tool_calls:
            # Some servers refuse an empty message, and others two user messages in a row.
            return {"role": "assistant", "content": message.text or "(no answer)"}
        calls = [self._call(call) for call in message.tool_calls]
        encoded: dict[str, Any] = {"role": "assistant", "content": message.text or None, "tool_calls": calls}
        # A model that reasons between its calls needs that reasoning back, in the field where it sent it.
        if (message.provider, message.model) == (self.name, self.model):
            encoded |= {each.signature: each.text for each in message.thinking if each.signature in REASONING_FIELDS}
        return encoded

    def _call(self, call: ToolCall) -> dict[str, Any]:
        """A bad name or malformed arguments are not sent back: they would fail every later request."""
        function = {"name": safe_name(call.name), "arguments": msgspec.json.encode(call.arguments).decode()}
        return {"id": self._call_id(call.id), "type": "function", "function": function}

    def _call_id(self, call_id: str) -> str:
        if self._at_vendor and len(call_id) > _MAX_CALL_ID:  # made by another server
            return hashlib.sha256(call_id.encode()).hexdigest()[:_MAX_CALL_ID]
        return call_id


def _with_images(message: UserMessage) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": "text", "text": message.text}] if message.text else []
    for image in message.images:
        parts.append({"type": "image_url", "image_url": {"url": f"data:{image.mime_type};base64,{image.data}"}})
    return parts
