"""Finding a client for each session that wants one, such as to run a tool.

This only tells a client where to look. The session's journal decides who gets the work, so news that is stale, repeated
or lost costs a moment and nothing else.
"""

import math
from collections.abc import Mapping, Sequence, Set
from typing import Annotated

import trio
from msgspec import Meta, Struct

from jackline_protocol._messages import Strict
from jackline_protocol._services import TOOLS

from .._hosting import Caller, Notifier, Service, ServiceError, for_members, read
from .._store.journal import Want
from .._store.owners import shown_id, stored_id

_FIRST_RETRY, _LONGEST_RETRY = 0.5, 30.0  # seconds before another client is told of the same session


class _Notice(Struct):
    due: float = -math.inf
    retry: float = _FIRST_RETRY


class Wanted:
    def __init__(self) -> None:
        self.listeners = 0
        self._by_session: dict[str, Sequence[Want]] = {}
        self._by_want: dict[Want, dict[str, _Notice]] = {}
        self._news = Notifier()

    def set(self, session_id: str, wants: Sequence[Want]) -> None:
        if (before := self._by_session.get(session_id, ())) == wants:
            return
        for want in {*before}:
            del self._by_want[want][session_id]
            if not self._by_want[want]:
                del self._by_want[want]
        self._by_session.pop(session_id, None)
        for want in wants:
            self._by_session[session_id] = wants
            self._by_want.setdefault(want, {})[session_id] = _Notice()
            self._news.notify()

    def replace(self, wants: Mapping[str, Sequence[Want]]) -> None:
        for session_id in [*self._by_session, *wants]:
            self.set(session_id, wants.get(session_id, ()))

    async def take(self, wants: Sequence[Want], only: Set[str] | None) -> str:
        """Wait for a session with one of these wants, of which no other client has just been told."""
        self.listeners += 1
        try:
            while True:
                soonest = math.inf
                for want in wants:
                    notices = self._by_want.get(want, {})
                    for session_id in notices if only is None else notices.keys() & only:
                        if (notice := notices[session_id]).due <= trio.current_time():
                            notice.due = trio.current_time() + notice.retry
                            notice.retry = min(2 * notice.retry, _LONGEST_RETRY)
                            return session_id
                        soonest = min(soonest, notice.due)
                with trio.move_on_at(soonest):
                    await self._news.wait()
        finally:
            self.listeners -= 1


class ServedTools(Strict):
    tools: Annotated[list[str], Meta(min_length=1, max_length=1000)]
    session_id: str | None = None


class ToolFinder(Service):
    service_id = TOOLS

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted

    @for_members
    @read
    async def next(self, caller: Caller, served: ServedTools) -> dict[str, str]:
        """Waits for a session that offers a call of one of these tools to the caller's principal."""
        own = None if caller.grant is None else caller.grant.session_id
        if own is not None and served.session_id not in (None, own):
            raise ServiceError("forbidden", "this token is for one session, and that call reaches beyond it")
        wants, named = [Want(caller.identity, tool) for tool in served.tools], own or served.session_id
        only = None if named is None else {named, stored_id(caller.member, named)}
        return {"sessionId": shown_id(caller.member, await self._wanted.take(wants, only))}
