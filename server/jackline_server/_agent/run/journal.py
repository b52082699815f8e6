"""A run's way to its session's journal. While the store fails, the run waits here and loses nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import trio

from jackline_journal import entries as e

from ..._hosting import HostedSession, Session
from ..._store import SessionGone, StoreAway, StoreError
from ..decisions.inputs import admission
from ..state.agent_state import AgentState, WaitingInput
from ..state.context import MESSAGE_TYPES, Context

_RETRY_STORE = 1.0  # seconds


class RunJournal:
    def __init__(self, session: Session, state: AgentState) -> None:
        self._session = session
        self._state = state
        self._context: Context | None = None

    def follow(self, entries: Sequence[e.AgentEntry]) -> None:
        """Keep the context, once it is loaded, up with each commit."""
        if self._context is not None:
            for entry in entries:
                self._context.apply(entry)

    async def record(self, *entries: e.Entry) -> None:
        """Store entries of the run under way."""
        await self.commit(
            lambda: [msgspec.structs.replace(each, run_id=self._state.current_run.id) for each in entries]
        )

    async def commit(self, decide: Callable[[], Sequence[e.Entry]]) -> None:
        """Store what `decide` returns while the journal holds still."""
        while True:
            await HostedSession.of(self._session).store.let_calls_ahead()
            try:
                async with self._session.change() as change:
                    for entry in decide():
                        change.append(entry)
                return
            except SessionGone:
                raise
            except StoreError:
                await trio.sleep(_RETRY_STORE)

    async def admit(self, waiting: WaitingInput) -> None:
        """Let an input take effect, unless it is withdrawn while its text is read."""
        queued = await self.entry(waiting.entry)
        assert isinstance(queued, e.Queued)
        await self.commit(lambda: admission(queued) if waiting in self._state.queue else [])

    async def page(self, **query: Any) -> tuple[list[e.AgentEntry], bool]:
        """The agent's entries on a page of `Session.history`, and whether there are more."""
        while True:
            try:
                entries, more = await self._session.history(**query)
                return list(e.typed(entries)), more
            except StoreAway:
                await trio.sleep(_RETRY_STORE)

    async def entry(self, entry_id: int) -> e.AgentEntry:
        return (await self.page(after=entry_id - 1, before=entry_id + 1))[0][0]

    async def context(self) -> Context:
        """What the model sees. Only a run's own steps add to it, so nothing is added while one of them loads it."""
        if self._context is None:
            context, state = Context(), self._state
            for entry_id in (state.preamble, state.trim, state.images_dropped, state.compaction, state.first_request):
                if entry_id is not None:
                    context.apply(await self.entry(entry_id))
            after, more = max(state.first_kept - 1, state.first_request or 0), True
            while more:
                entries, more = await self.page(after=after, types=MESSAGE_TYPES)
                for entry in entries:
                    context.apply(entry)
                    after = entry.id
            self._context = context
        return self._context
