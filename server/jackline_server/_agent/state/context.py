"""What the model sees: a fold over the journal from the last compaction on. No I/O."""

import copy
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from jackline_journal import _tokens as tokens
from jackline_journal import entries as e

from ..models.base import AssistantMessage, Message, ProviderRequest, ToolMessage, ToolSpec, UserMessage

MESSAGE_TYPES = ("user", "assistant", "tool_result", "notice", "rewind")


_REFUSED = "[This is left out, because the model refused to go on after it.]"


class Item(NamedTuple):
    entry: int
    message: Message  # as it is sent
    tokens: int  # an estimate
    run_id: str | None
    uncut: str | None = None  # the whole text of a result that was cut


class Context:
    """To load one, apply the latest preamble, trim and compaction and the first request, then the kept messages."""

    def __init__(self) -> None:
        self.preamble = e.Preamble(system="", situation="", tools=[])
        self.trim = e.Trim()
        self.first_request: Item | None = None
        self.summary: str | None = None
        self.first_kept = 0
        self.items: list[Item] = []  # what follows the first request and the summary
        self.call_ids: set[str] = set()
        self.newly_refused: list[int] = []  # refusals and the messages that drew them, which no trim names yet
        self._answered = 0  # the id of the latest answer that was no refusal
        self._images_refused = 0  # the id of the latest notice that the model takes no images
        self._prefix_since = 0  # the latest entry that changed what precedes the messages

    def apply(self, entry: e.AgentEntry) -> None:
        match entry:
            case e.Preamble():
                self.preamble, self._prefix_since = entry, max(self._prefix_since, entry.id)
            case e.Compaction():
                self.summary, self.first_kept = entry.text, entry.first_kept
                self._keep([item for item in self.items if item.entry >= entry.first_kept])
                self._prefix_since = max(self._prefix_since, entry.id)
            case e.Rewind():
                self._rewind(entry.to)
            case e.Trim():
                self.trim, self.newly_refused = (
                    entry,
                    [each for each in self.newly_refused if each not in entry.refused],
                )
                self._trim_all(rewritten_before=entry.rewritten_before)
            case e.Notice(kind="images_dropped"):
                self._images_refused = max(self._images_refused, entry.id)
                self._trim_all(rewritten_before=entry.id)
            case _:
                self._add(entry)

    def _keep(self, items: list[Item]) -> None:
        self.items = items
        self.call_ids = {item.message.call_id for item in items if isinstance(item.message, ToolMessage)}

    def _rewind(self, to: int) -> None:
        self._keep([item for item in self.items if item.entry < to])
        self.newly_refused = [each for each in self.newly_refused if each < to]
        if self.first_request is not None and to <= self.first_request.entry:
            self.first_request, self.summary, self.first_kept = None, None, 0

    def estimate_rewound(self, to: int) -> int:
        """The size of a request after a rewind to that entry."""
        after = copy.copy(self)
        after.apply(e.Rewind(to=to, text=""))
        return after.estimate(after.summary or "", after.items)

    def _add(self, entry: e.AgentEntry) -> None:
        if isinstance(entry, e.Assistant) and entry.finish != "refused":
            # A refusal that version 1 went on sending, and that the model then answered past, does no harm.
            self._answered, self.newly_refused = entry.id, []
        elif isinstance(entry, e.Assistant) and entry.id not in self.trim.refused:
            self.newly_refused = [*self.newly_refused, *(item.entry for item in self.unseen), entry.id]
        if (message := _message(entry)) is None:
            return
        item = self._trimmed(Item(entry.id, message, tokens.estimate_entry(entry), entry.run_id))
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

    def request(self, turn: int, attempt: int) -> ProviderRequest:
        messages = [] if self.first_request is None else [self.first_request.message]
        if self.summary is not None:
            messages.append(UserMessage(_introduced(self.summary)))
        messages += [_as_sent(item, self._prefix_since) for item in self.items]
        tools = [ToolSpec(**tool) for tool in self.preamble.tools]
        preamble = self.preamble
        return ProviderRequest(
            preamble.system,
            preamble.situation,
            tools,
            messages,
            preamble.max_output_tokens,
            turn=turn,
            attempt=attempt,
            thinking=preamble.thinking,
            window=preamble.window,
        )

    @property
    def everything(self) -> list[Item]:
        return self.items if self.first_request is None else [self.first_request, *self.items]

    @property
    def unseen(self) -> list[Item]:
        """The messages that no answer has followed."""
        later = itertools.takewhile(lambda item: item.entry > self._answered, reversed(self.everything))
        # After a compaction the first request is long answered, though no answer may have been kept.
        return [item for item in later if item.entry >= self.first_kept][::-1]

    def estimate(self, summary: str, kept: list[Item]) -> int:
        """The size of a request that has this summary and these messages."""
        fixed = tokens.estimate_entry(self.preamble) + (self.first_request.tokens if self.first_request else 0)
        return fixed + tokens.estimate(_introduced(summary)) + sum(item.tokens for item in kept)

    def _trim_all(self, rewritten_before: int) -> None:
        self.first_request = self.first_request and self._trimmed(self.first_request)
        self.items = [self._trimmed(item) for item in self.items]
        self._prefix_since = max(self._prefix_since, rewritten_before)

    def _trimmed(self, item: Item) -> Item:
        """Gives the same whether the item meets every trim in turn, or only the latest."""
        message, trim = item.message, self.trim
        if isinstance(message, AssistantMessage):
            if item.entry in trim.refused and not message.tool_calls:  # no vendor takes a result without its call
                return item._replace(message=AssistantMessage(""), tokens=tokens.estimate(""))
            return item._replace(message=message.without_reasoning()) if item.entry < trim.reasoning_before else item
        text, images = item.uncut or message.text, message.images
        if item.entry in trim.refused:
            text, images = _REFUSED, ()
        elif images and item.entry < max(trim.images_before, self._images_refused):
            text, images = f"{text}\n[The images here could not be sent.]", ()
        room = trim.cut_results.get(message.call_id) if isinstance(message, ToolMessage) else None
        sent = text if room is None else _cut(text, room)
        if sent is message.text:
            return item
        size = tokens.estimate(sent) + tokens.PER_IMAGE * len(images)
        return Item(item.entry, replace(message, text=sent, images=images), size, item.run_id, text)


def images_of(item: Item) -> Sequence[e.Image]:
    return () if isinstance(item.message, AssistantMessage) else item.message.images


def _cut(text: str, room: int) -> str:
    """The start and the end of a result, in whole lines where it has several."""
    if len(data := text.encode()) <= room:
        return text
    head, tail = data[: room * 3 // 4], data[len(data) - room // 4 :]
    head, tail = head[: head.rfind(b"\n") + 1] or head, tail.partition(b"\n")[2] or tail
    first, last = head.count(b"\n") + 1, data.count(b"\n", 0, len(data) - len(tail) - 1) + 1
    note = (
        f"[... Lines {first} to {last} of this result are cut, because your window has no room for them. "
        "To see them, ask for a smaller part at a time. ...]"
    )
    return f"{head.decode(errors='ignore')}\n{note}\n{tail.decode(errors='ignore')}"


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
            return AssistantMessage(
                entry.text, calls, entry.thinking, entry.provider, entry.model, blocks=entry.blocks, route=entry.route
            )
        case e.ToolEnd():
            return ToolMessage(entry.call_id, entry.tool, entry.text, entry.is_error, entry.images)
        case e.Notice(to_model=True):
            return UserMessage(f"[From the server, not the user] {entry.text}")
    return None
