"""Following a run through the transcript and the history, as events."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import anyio
import anyio.lowlevel

from jackline_journal._transcript import TranscriptState
from jackline_protocol._services import TRANSCRIPT

from ._attached import Attached
from ._cursor import Cursor, parse_cursor
from ._errors import parse_result
from ._narrator import NEEDED_WHOLE, Narrator
from ._records import Page, RunResult
from .events import Event

_DRAFT_INTERVAL = 1.0  # the server stores drafts no more often


class RunEvents(AsyncIterator[Event]):
    """Progress is recorded together with its events, with no await between, so any step can be cancelled."""

    def __init__(
        self, session: Attached, run_id: str, ask: Callable[[], Awaitable[RunResult]], after: str | None
    ) -> None:
        """`ask` says where the run stands."""
        self._session = session
        self._run_id = run_id
        self._ask = ask
        start = Cursor(run_id=run_id) if after is None else parse_cursor(after, run_id)
        self._narrator = Narrator(start)
        self._exists = False
        self._finished = bool(start.finished)
        self._version = 0  # of the last state that was told in full
        self._entry_id = start.entry_id  # every entry up to this id has been told
        self._drafts_due = -math.inf

    async def __anext__(self) -> Event:
        narrator = self._narrator
        if narrator.events or narrator.ended or self._finished:  # otherwise `_advance` is the checkpoint
            await anyio.lowlevel.checkpoint()
        while not narrator.events:
            if self._finished:
                raise StopAsyncIteration
            if narrator.ended:
                narrator.finish(await self._ask())
                self._finished = True
            else:
                await self._advance()
        return narrator.events.popleft()

    async def _advance(self) -> None:
        version, state = await self._session.transcript_after(self._version)
        if not self._exists:
            if not any(map(self._is_ours, state["entries"])):
                await self._ask()
            self._exists = True
        if state["lastEntry"] < self._entry_id:  # the cursor is from a client that has seen more than this one
            self._version = version
            return
        if state["lastEntry"] > self._entry_id and not await self._catch_up(state):
            return
        partial = state["partial"]
        if partial and self._narrator.misses_text(partial) and anyio.current_time() >= self._drafts_due:
            await self._read_drafts(partial["draftId"])
            self._drafts_due = anyio.current_time() + _DRAFT_INTERVAL
        self._narrator.live(state)
        self._version = version

    async def _catch_up(self, state: TranscriptState) -> bool:
        """Tell entries up to the state's last, a page at a time. False if there are more."""
        entries, more = state["entries"], False
        starts_here = any(self._is_ours(entry) and entry["type"] == "run_start" for entry in entries)
        if state["before"] is not None and state["before"] > self._entry_id + 1 and not starts_here:
            page = await self._history(after=self._entry_id)
            entries, more = page.entries, page.more
        for entry in entries:
            if entry["id"] > state["lastEntry"]:
                more = False
                break
            if entry["id"] > self._entry_id and self._is_ours(entry):
                if entry.get("clipped") and entry["type"] in NEEDED_WHOLE:
                    entry = await self._session.read(TRANSCRIPT, "entry", entry["id"], patient=True)
                self._narrator.entry(entry, state)
                self._entry_id = entry["id"]
        if not more:
            self._entry_id = state["lastEntry"]
        return not more

    async def _read_drafts(self, draft_id: str) -> None:
        """The state holds only the end of a long answer. Its start is in the journal."""
        more = True
        while more:
            page = await self._history(after=self._narrator.drafts_after, whole=True)
            more = self._narrator.drafts(draft_id, page.entries) and page.more

    async def _history(self, **query: Any) -> Page:
        answer = await self._session.read(TRANSCRIPT, "history", {"runId": self._run_id, **query}, patient=True)
        return parse_result(answer, Page)

    def _is_ours(self, entry: dict[str, Any]) -> bool:
        return entry.get("runId") == self._run_id
