"""Turns a run's entries and live states into events, with no text lost or repeated. No I/O.

The JavaScript client's narrator.js takes the same cursors, so change the two together.
"""

import zlib
from collections import deque
from typing import Any

from jackline_journal import entries as e
from jackline_journal._reading import read_entry, read_questions
from jackline_journal._transcript import PartialAnswer, RunUnderWay, TranscriptState

from . import events
from ._cursor import Cursor
from ._errors import parse_result
from ._records import RunResult

_PLAIN: dict[str, type[events.Event]] = {
    "tool_start": events.ToolStarted,
    "tool_result": events.ToolFinished,
    "answer": events.Answered,
    "notice": events.Notice,
}
NEEDED_WHOLE = frozenset({*_PLAIN, "assistant", "question"})
_OVERLAP = 256
_UNKNOWN = "\N{REPLACEMENT CHARACTER}"  # stands for text that was told before the cursor


class Narrator:
    """Each event's cursor is the narrator's state just after it, so a narrator made from that cursor goes on alike."""

    def __init__(self, start: Cursor) -> None:
        self.events: deque[events.Event] = deque()
        self.ended = False
        self.drafts_after = 0  # the stored drafts that are still to be read follow this entry
        self._start = start
        self._run_id = start.run_id
        self._entry_id = start.entry_id
        self._draft_id = start.draft_id
        self._told = [_UNKNOWN * start.text_length]
        self._told_length = start.text_length
        self._checksum = start.text_checksum
        self._drafted_length = 0
        self._thought = ""
        self._thought_length = start.thought_length
        self._outputs: dict[str, str] = {}

    def entry(self, stored: dict[str, Any], state: TranscriptState) -> None:
        """Take the run's next entry. `state` is no older than the entry."""
        last = self._last_event_of(stored, state)
        self._entry_id = stored["id"]
        if isinstance(last, events.ToolStarted):
            self._outputs[last.call_id] = ""
        elif isinstance(last, events.Answered):
            last.__dict__["by"] = stored.get("by")
        elif isinstance(last, events.ToolFinished):
            last.__dict__["images"] = stored.get("images", ())
        if last is not None:
            self._say(last)

    def finish(self, result: RunResult) -> None:
        self._say(events.Finished(result))

    def _last_event_of(self, stored: dict[str, Any], state: TranscriptState) -> events.Event | None:
        """Tells what the entry does to the text, which is safe to do twice, and returns its other event."""
        if (plain := _PLAIN.get(stored.get("type", ""))) is not None:
            return parse_result(stored, plain)
        entry = read_entry(stored)
        if isinstance(entry, e.RunStart | e.Assistant | e.FailedAttempt):
            self.drafts_after, self._drafted_length = entry.id, 0
        match entry:
            case e.Question():
                waiting = any(question.question_id == entry.question_id for question in read_questions(state))
                return parse_result(stored | {"open": waiting}, events.Question)
            case e.Assistant():
                self._complete(entry)
            case e.FailedAttempt():
                self._recall(entry.text)
                self._withdraw()
                return events.Notice("failed_attempt", entry.error)
            case e.Compaction():
                self._withdraw()
                return events.Notice("compaction", "The older history was summarised.")
            case e.RunEnd():
                self._withdraw()
                self.ended = True
        return None

    def _say(self, event: events.Event) -> None:
        progress = self._entry_id, self._told_length, self._checksum, self._thought_length
        finished = int(isinstance(event, events.Finished))
        event.__dict__["cursor"] = Cursor(*progress, finished, self._draft_id, self._run_id)
        self.events.append(event)

    def _recall(self, text: str) -> None:
        """Take the start of the answer under way, in case it was told before the cursor and is to be withdrawn."""
        start = self._start
        if self._draft_id == start.draft_id and self._told_length and self._told[0].endswith(_UNKNOWN):
            known = text[: start.text_length]
            if len(known) < start.text_length or _checksum(known) == start.text_checksum:
                self._told[0] = known.ljust(start.text_length, _UNKNOWN)

    def misses_text(self, partial: PartialAnswer) -> bool:
        """Whether the partial answer has lost, from its front, text that was never told."""
        told = self._told_length if partial["draftId"] == self._draft_id else 0
        return partial.get("offset", 0) > told and self._is_ours(partial)

    def live(self, state: TranscriptState) -> None:
        """Take what is under way, once every entry up to `state` has been taken."""
        if (partial := state["partial"]) and self._is_ours(partial):
            self._begin(partial["draftId"])
            self._think(partial.get("thinking") or "")
            self._tell(partial["draftId"], partial["text"], partial.get("offset", 0))
        if (run := state["run"]) and self._is_ours(run):
            for tool in state["tools"]:
                seen = self._outputs.get(tool["callId"], tool["output"] if self._start.entry_id else "")
                if news := _after(seen, tool["output"]):
                    self._say(events.ToolOutput(tool["callId"], tool["tool"], news))
            self._outputs = {tool["callId"]: tool["output"] for tool in state["tools"]}

    def drafts(self, draft_id: str, entries: list[dict[str, Any]]) -> bool:
        """Take the stored pieces of the answer under way. False once they have come to an end."""
        for stored in entries:
            match entry := read_entry(stored):
                case e.ModelCall() if entry.draft_id == draft_id:
                    return False
                case e.Draft() if entry.draft_id == draft_id:
                    self._tell(draft_id, entry.text, self._drafted_length)
                    self._drafted_length += len(entry.text)
            self.drafts_after = stored["id"]
        return True

    def _tell(self, draft_id: str, text: str, offset: int) -> None:
        """Take a stretch of an answer. One that would leave a gap is left for the finished entry to fill."""
        self._begin(draft_id)
        if offset <= self._told_length and (news := text[self._told_length - offset :]):
            self._told.append(news)
            self._told_length += len(news)
            self._checksum = _checksum(news, self._checksum)
            self._say(events.Text(news))

    def _is_ours(self, part: PartialAnswer | RunUnderWay) -> bool:
        return part.get("runId") == self._run_id and not self.ended

    def _begin(self, draft_id: str) -> None:
        if draft_id != self._draft_id:
            self._withdraw()
            self._draft_id = draft_id

    def _think(self, thought: str) -> None:
        if news := _after(self._thought or thought[: self._thought_length], thought):
            self._thought = thought
            self._thought_length += len(news)
            self._say(events.Thinking(news))

    def _complete(self, entry: e.Assistant) -> None:
        draft_id, text = entry.draft_id, entry.text
        self._begin(draft_id)
        thought = "".join(block.text for block in entry.thinking)
        if not self._thought or self._thought[-_OVERLAP:] in thought:
            self._think(thought)
        self._recall(text)
        if not text.startswith("".join(self._told)):
            self._withdraw()
        self._tell(draft_id, text, 0)
        self._forget()

    def _withdraw(self) -> None:
        told = "".join(self._told)
        self._forget()
        if told:
            self._say(events.TextWithdrawn(told))

    def _forget(self) -> None:
        self._draft_id, self._told, self._thought = "", [], ""
        self._told_length = self._checksum = self._thought_length = 0


def _checksum(text: str, so_far: int = 0) -> int:
    return zlib.crc32(text.encode(), so_far)


def _after(seen: str, tail: str) -> str:
    """What is new in `tail`, the end of a growing text whose end was `seen` before."""
    if tail.startswith(seen):
        return tail[len(seen) :]
    return tail.rpartition(seen[-_OVERLAP:])[2]
