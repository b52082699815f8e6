"""Reading a session's journal as turns, from its end."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

import msgspec

import jackline

from ._mapping.requests import Json
from ._mapping.turns import Turn

MAX_HISTORY_BYTES = 16 * 1024 * 1024  # of entries. Half of a body's limit, since a page sends its history back.
_SHOWN_WHOLE = frozenset({"user", "queued", "assistant", "question", "answer", "tool_start", "tool_result"})


@dataclass
class History:
    turns: list[Turn]  # oldest first, with those that wait in the queue last
    scripted: bool

    @property
    def unfinished(self) -> list[Turn]:
        return [turn for turn in self.turns if not turn.has_ended]

    def before(self, turn: Turn) -> list[Turn]:
        """Returns the turns ahead of this one, which may have replaced some since they were read."""
        return list(takewhile(lambda other: other.message_id != turn.message_id, self.turns))

    def turn_of(self, run_id: str) -> Turn | None:
        return next((turn for turn in self.turns if turn.run_id == run_id), None)


async def read_history(session: jackline.Session, *, until: Callable[[Turn], bool] = lambda _: False) -> History:
    """Reads back to the start, to the limit on size, or to the first turn that meets `until`.

    Turns that were replaced are passed over. Every unfinished turn is included.
    """
    async with await session.transcript() as transcript:
        state = transcript.value
    turns: list[Turn] = []
    by_run: dict[str, list[Json]] = {}  # newest first
    page, before, size = jackline.Page(state["entries"], state["before"] is not None), state["lastEntry"] + 1, 0
    while True:
        for entry in reversed(page.entries):
            if entry["id"] >= before:
                continue
            before = entry["to"] if entry["type"] == "rewind" else entry["id"]
            if entry["type"] == "run_start":
                turn = _turn(by_run.pop(entry["runId"], [])[::-1], state["questions"])
                turns += [turn] if turn else []
                if (turn and until(turn)) or size > MAX_HISTORY_BYTES:
                    break
            elif entry.get("runId") and entry["type"] != "queued":
                by_run.setdefault(entry["runId"], []).append(whole := await _whole(session, entry))
                size += len(msgspec.json.encode(whole))
        else:
            if page.more:
                page = await session.history(before=before, limit=1000)
                continue
        break
    queued = [await read_turn(session, each["runId"]) for each in state["queue"] if each["kind"] == "prompt"]
    return History([*reversed(turns), *queued], state["scripted"])


async def read_turn(session: jackline.Session, run_id: str) -> Turn:
    """Returns a prompt's turn as it stands now, without its open question."""
    entries: list[Json] = []
    more = True
    while more:
        page = await session.history(run_id=run_id, after=entries[-1]["id"] if entries else 0, limit=1000)
        entries, more = entries + [await _whole(session, entry) for entry in page.entries], page.more
    return _turn(entries, []) or Turn(entries[0], entries[1:])


def _turn(entries: list[Json], questions: list[Json]) -> Turn | None:
    """None for a run that gave the model no prompt, such as a compaction."""
    if (prompt := next((entry for entry in entries if entry["type"] == "user"), None)) is None:
        return None
    question = next((each for each in questions if each["runId"] == prompt["runId"]), None)
    return Turn(prompt, [entry for entry in entries if entry["id"] > prompt["id"]], question)


async def _whole(session: jackline.Session, entry: Json) -> Json:
    return await session.entry(entry["id"]) if entry.get("clipped") and entry["type"] in _SHOWN_WHOLE else entry
