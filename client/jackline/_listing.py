"""The list of sessions: read in pages, or followed as it changes."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal

from jackline_protocol._services import SESSIONS

from ._arguments import given
from ._calls import Calls
from ._context import Backoff
from ._errors import ServerError, parse_result
from ._records import SessionInfo, _Value

Status = Literal["idle", "running", "waiting", "failed"]
PAGE = 1000


class SessionPage(_Value, frozen=True):
    sessions: list[SessionInfo]
    cursor: Any = None
    version: str | None = None


def filters(calls: Calls, labels: Mapping[str, str] | None, status: Status | None) -> dict[str, Any]:
    if wanted := given(labels=dict(labels) if labels else None, status=status):
        calls.context.require_tool_service("a filtered list of sessions")
    return wanted


async def read_all(calls: Calls, wanted: dict[str, Any], limit: int | None) -> list[SessionInfo]:
    found: list[SessionInfo] = []
    cursor = None
    while limit is None or len(found) < limit:
        query = given(**wanted, cursor=cursor, limit=PAGE if limit is None else min(PAGE, limit - len(found)))
        page = parse_result(await calls.read(calls.control, SESSIONS, "list", query), SessionPage)
        found += page.sessions
        if (cursor := page.cursor) is None:
            break
    return found


class Lists(AsyncIterator[list[SessionInfo]]):
    """Each step is one call, which the server answers once the list is another. A cancelled step loses nothing."""

    def __init__(self, calls: Calls, query: dict[str, Any]) -> None:
        self._calls = calls
        self._query = query
        self._version: str | None = None

    async def __anext__(self) -> list[SessionInfo]:
        calls, backoff = self._calls, Backoff(self._calls.context.random)
        while True:
            try:
                answer = await calls.read(
                    calls.control, SESSIONS, "watch", given(**self._query, after=self._version), patient=True
                )
            except ServerError as error:
                if error.code not in ("store_unavailable", "cancelled"):
                    raise
                await backoff.sleep()
            else:
                page = parse_result(answer, SessionPage)
                self._version = page.version
                return page.sessions
