"""The transcript service: a bounded, replicated view of a session, and its paged history."""

from typing import Annotated, Any

from msgspec import Meta

from jackline_protocol._messages import Strict
from jackline_protocol._services import TRANSCRIPT

from ..._hosting import Caller, Service, ServiceError, Session, State, for_members, fresh_result, read
from .view import SHOWN, TranscriptView, shown

_Id = Annotated[int, Meta(ge=0)]


class HistoryQuery(Strict):
    before: _Id | None = None
    after: _Id | None = None
    run_id: str | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    whole: bool = False


@for_members(guests=True)
class Transcript(Service):
    service_id = TRANSCRIPT

    def __init__(self, session: Session) -> None:
        self._session = session
        self.state = State(None)
        self.view = TranscriptView(session, self.state)  # the agent's service feeds it

    @for_members(guests=True)
    @read
    @fresh_result
    async def history(self, caller: Caller, query: HistoryQuery | None = None) -> dict[str, Any]:
        """Ascending. With `after` it pages forwards; without, it gives the newest."""
        query = query or HistoryQuery()
        backwards = query.after is None
        async with caller.large_response():
            entries, more = await self._session.history(
                after=query.after or 0,
                before=query.before,
                newest_first=backwards,
                limit=query.limit,
                types=None if query.whole else SHOWN,
                run_id=query.run_id,
            )
        if not query.whole:
            entries = [shown(entry)[0] for entry in entries]
        return {"entries": entries[::-1] if backwards else entries, "more": more}

    @for_members(guests=True)
    @read
    @fresh_result
    async def entry(self, caller: Caller, entry_id: _Id) -> dict[str, Any]:
        async with caller.large_response():
            entries, _ = await self._session.history(after=entry_id - 1, before=entry_id + 1)
        if not entries:
            raise ServiceError("entry_not_found", "this session has no entry with that id")
        return entries[0]
