"""A chat as a list of turns, and what a message that arrives means for it."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from jackline import RunResult, events

from .requests import Json, Message, Refusal

MESSAGE_LABEL = "messageId"
PAGE_PREFIX = "page__"  # starts the names of a page's tools, so that they never take the place of others


class _StoredResult(events.ToolFinished, frozen=True):
    images: list[dict[str, str]] = []


_EVENTS: dict[str, type[events.Event]] = {
    "tool_start": events.ToolStarted,
    "tool_result": _StoredResult,
    "answer": events.Answered,
}


@dataclass
class Turn:
    """A user's message and the run that answers it."""

    prompt: Json  # its `user` entry, or its `queued` entry while it waits
    entries: list[Json] = field(default_factory=list)  # the run's others
    question: Json | None = None  # the one that is open

    @property
    def run_id(self) -> str:
        return str(self.prompt["runId"])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.prompt.get("labels", {}))

    @property
    def message_id(self) -> str:
        return self.labels.get(MESSAGE_LABEL, f"{self.run_id}-prompt")  # another kind of client gives no id

    @property
    def has_ended(self) -> bool:
        return any(entry["type"] == "run_end" for entry in self.entries)

    @property
    def page_calls(self) -> list[Json]:
        """The `tool_start` entries of the calls whose results the page is to send, in order."""
        done = {entry["callId"] for entry in self.entries if entry["type"] == "tool_result"}
        started = [entry for entry in self.entries if entry["type"] == "tool_start" and entry["callId"] not in done]
        return [entry for entry in started if entry["tool"].startswith(PAGE_PREFIX)]

    def says(self, message: Message) -> bool:
        images = [base64.b64decode(image["data"]) for image in self.prompt["images"]]
        return (self.prompt["text"], images) == (message.text, message.images)

    def replay(self) -> Iterator[events.Event]:
        """What is stored of the run, as `Run.events` would tell it."""
        for entry in self.entries:
            match entry["type"]:
                case "assistant":
                    if thinking := "".join(block["text"] for block in entry["thinking"]):
                        yield events.Thinking(thinking)
                    if entry["text"]:
                        yield events.Text(entry["text"])
                case "failed_attempt" | "compaction":
                    yield events.Notice(entry["type"], "")
                case "question":
                    is_open = self.question is not None and self.question["id"] == entry["id"]
                    yield msgspec.convert(entry | {"open": is_open}, events.Question)
                case "run_end":
                    yield events.Finished(msgspec.convert(entry | {"status": "ended"}, RunResult))
                case kind if kind in _EVENTS:
                    yield msgspec.convert(entry, _EVENTS[kind])


class Sending(NamedTuple):
    """A message, with what its sender means if the chat already has one with its id."""

    message: Message
    if_changed: Literal["edit", "refuse"]
    regenerates: bool = False
    unwanted_run: str | None = None  # the answer that is to be made again, if the sender names it


class Prompting(NamedTuple):
    key: str
    replaces: str | None


def plan(chat_id: str, turns: Sequence[Turn], sending: Sending) -> Turn | Prompting:
    """Returns the turn that already answers the message, or else how to prompt.

    The key depends only on the message's id and on the run that is replaced. So copies of the bridge that get one
    request at the same moment send one key, and the server makes one run.
    """
    message = sending.message
    known = next((turn for turn in reversed(turns) if turn.message_id == message.id), None)
    if known is not None and known.says(message):
        is_unwanted = known.has_ended if sending.unwanted_run is None else sending.unwanted_run == known.run_id
        if not (sending.regenerates and is_unwanted):
            return known
    elif known is not None and sending.if_changed == "refuse":
        raise reused_id()
    replaces = known.run_id if known is not None and known.prompt["type"] == "user" else None
    return Prompting(f"bridge-{digest(chat_id, message.id, known.run_id if known else None)}", replaces)


def reused_id() -> Refusal:
    return Refusal(409, "key_conflict", "that id was used for another message; give each message an id of its own")


def digest(*parts: str | None) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()
