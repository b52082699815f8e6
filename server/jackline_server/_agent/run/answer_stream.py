"""An answer while it is written, by a model or by an engine.

Subscribers see it grow, and its text is stored in drafts about once a second, so that a crash leaves evidence of it.
The entry that ends the answer carries its `draft_id`, and takes the place of both.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import trio

from jackline_journal import entries as e

from ..._store import StoreError
from ..._world import new_id
from ..transcript.pacing import Pacer
from .work import Work

_DRAFT_EVERY = 1.0  # seconds
_DRAFT_GRID = 0.0625  # drafts that fall due together share a sync


class AnswerStream:
    """Past `limit` characters it calls `on_too_long` with words for the user. Nobody sees one that is not `shown`."""

    def __init__(self, work: Work, limit: int, on_too_long: Callable[[str], None], *, shown: bool = True) -> None:
        self._work = work
        self._limit = limit
        self._on_too_long = on_too_long
        self._shown = shown
        self._pacer = Pacer()
        self.begin()

    def begin(self) -> None:
        """Start the next answer."""
        self._pacer.flush()
        self.draft_id = new_id(6)
        self._said: list[str] = []
        self._thought: list[str] = []
        self._size = self._drafted = 0
        self.first_token_at: float | None = None
        self._work.live.begin(self._work.run.id, self.draft_id)

    @property
    def has_text(self) -> bool:
        return bool(self._said)

    @property
    def text(self) -> str:
        return "".join(self._said)

    @property
    def thinking(self) -> str:
        return "".join(self._thought)

    def say(self, text: str) -> None:
        self._add(self._said, self._work.live.text, text)

    def think(self, text: str) -> None:
        self._add(self._thought, self._work.live.thinking, text)

    @asynccontextmanager
    async def flowing(self) -> AsyncIterator[trio.Nursery]:
        """Write inside this block. When it ends, subscribers have all the text, and the nursery is cancelled."""
        async with trio.open_nursery() as nursery:
            if self._shown:
                nursery.start_soon(self._store_drafts)
                nursery.start_soon(self._pacer.run)
            yield nursery
            self._pacer.flush()
            nursery.cancel_scope.cancel()

    def _add(self, parts: list[str], show: Callable[[str], None], text: str) -> None:
        self._size += len(text)
        if self._size > self._limit:
            self._on_too_long(f"The answer passed {self._limit:,} characters and was stopped.")
        elif text:
            if self.first_token_at is None:
                self.first_token_at = trio.current_time()
            parts.append(text)
            if self._shown:
                self._pacer.add(show, text)

    async def _store_drafts(self) -> None:
        while True:
            await trio.sleep(_DRAFT_EVERY - trio.current_time() % _DRAFT_GRID)
            if len(self._said) > self._drafted:
                with suppress(StoreError):  # the next draft covers it
                    await self._store_draft()

    async def _store_draft(self) -> None:
        async with self._work.session.change() as change:
            draft_id, count = self.draft_id, len(self._said)  # the next answer may have begun during the wait
            if text := "".join(self._said[self._drafted :]):
                change.append(e.Draft(run_id=self._work.run.id, draft_id=draft_id, text=text))
        if draft_id == self.draft_id:
            self._drafted = count
