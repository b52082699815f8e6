"""What the model sees: a fold over the journal from the last compaction on. No I/O."""

import re
from dataclasses import replace
from typing import NamedTuple

import msgspec

from jackline_protocol import _entries as e

from ..models.base import AssistantMessage, Message, ModelRequest, ToolMessage, ToolSpec, UserMessage
from . import tokens

MESSAGE_TYPES = ("user", "assistant", "tool_result", "notice")


class Item(NamedTuple):
    entry: int
    message: Message
    tokens: int  # an estimate
    run_id: str | None


class Context:
    def __init__(self) -> None:
        self.preamble = e.Preamble(system="", situation="", tools=[])
        self.first_request: Item | None = None
        self.summary: str | None = None
        self.items: list[Item] = []  # what follows the first request and the summary
        self.call_ids: set[str] = set()
        self._prefix_since = 0  # the latest entry that changed what precedes the messages

    def apply(self, entry: e.AgentEntry) -> None:
        if isinstance(entry, e.Notice) and entry.kind == "images_dropped":
            self.first_request = self.first_request and _without_images(self.first_request, entry.id)
            self.items = [_without_images(item, entry.id) for item in self.items]
            self._prefix_since = max(self._prefix_since, entry.id)
        if isinstance(entry, e.Preamble | e.Compaction):
            self._prefix_since = max(self._prefix_since, entry.id)
        if isinstance(entry, e.Preamble):
            self.preamble = entry
        elif isinstance(entry, e.Compaction):
            self.summary = entry.text
            self.items = [item for item in self.items if item.entry >= entry.first_kept]
            self.call_ids = {item.message.call_id for item in self.items if isinstance(item.message, ToolMessage)}
        elif (message := _message(entry)) is not None:
            item = Item(entry.id, message, tokens.estimate_entry(entry), entry.run_id)
            if self.first_request is None:
                self.first_request = item
            elif isinstance(message, ToolMessage):
                self._add_result(item, message.call_id)
            else:
                self.items.append(item)
            if isinstance(message, AssistantMessage):
                self.call_ids.update(call.id for call in message.tool_calls)

    def _add_result(self, item: Item, call_id: str) -> None:
        """An engine's calls may overlap, but providers want a result straight after the message with its call.

        One that moves takes its neighbour's number, and one whose call is gone is left out, so that a compaction
        keeps or drops a result with its call.
        """
        place = len(self.items)
        for index in reversed(range(place)):
            message = self.items[index].message
            if isinstance(message, AssistantMessage) and any(call.id == call_id for call in message.tool_calls):
                moved = place < len(self.items)
                self.items.insert(place, item._replace(entry=self.items[place - 1].entry) if moved else item)
                return
            if not isinstance(message, ToolMessage):
                place = index

    def request(self, turn: int, attempt: int) -> ModelRequest:
        messages = [] if self.first_request is None else [self.first_request.message]
        if self.summary is not None:
            messages.append(UserMessage(_introduced(self.summary)))
        messages += [_as_sent(item, self._prefix_since) for item in self.items]
        tools = [ToolSpec(**tool) for tool in self.preamble.tools]
        system, situation, limit = self.preamble.system, self.preamble.situation, self.preamble.max_output_tokens
        return ModelRequest(system, situation, tools, messages, limit, "turn", turn, attempt, self.preamble.thinking)

    @property
    def has_images(self) -> bool:
        return any(item and getattr(item.message, "images", None) for item in (self.first_request, *self.items))

    def estimate(self, summary: str, kept: list[Item]) -> int:
        """The size of a request that has this summary and these messages."""
        fixed = tokens.estimate_entry(self.preamble) + (self.first_request.tokens if self.first_request else 0)
        return fixed + tokens.estimate(_introduced(summary)) + sum(item.tokens for item in kept)


def _without_images(item: Item, before: int) -> Item:
    if item.entry < before and isinstance(item.message, UserMessage) and item.message.images:
        return item._replace(message=UserMessage(f"{item.message.text}\n[The images here could not be sent.]"))
    return item


def _as_sent(item: Item, prefix_since: int) -> Message:
    if item.entry < prefix_since and isinstance(item.message, AssistantMessage) and item.message.thinking:
        return replace(item.message, prefix_changed=True)
    return item.message


def _introduced(summary: str) -> str:
    return f"[The conversation after my first request was shortened. This summary stands in for it.]\n\n{summary}"


def _plainly_named(call: e.ToolCall) -> e.ToolCall:
    """An engine may name a call by a title, which providers refuse."""
    return msgspec.structs.replace(call, name=re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "tool")


def _message(entry: e.AgentEntry) -> Message | None:
    match entry:
        case e.User():
            return UserMessage(entry.text, entry.images)
        case e.Assistant() if entry.text.strip() or entry.tool_calls:
            calls = list(map(_plainly_named, entry.tool_calls)) if entry.provider == "engine" else entry.tool_calls
            return AssistantMessage(entry.text, calls, entry.thinking, entry.provider, entry.model)
        case e.ToolEnd():
            return ToolMessage(entry.call_id, entry.tool, entry.text, entry.is_error)
        case e.Notice(to_model=True):
            return UserMessage(f"[From the server, not the user] {entry.text}")
    return None
