"""The console's service, which a session makes when a console first calls it."""

from typing import Annotated, Any

from msgspec import Meta

from .._hosting import Caller, Service, ServiceError, Session, for_members, fresh_result, read
from .formatters import Formatters
from .timeline import Timeline

_MAX_CHARACTERS = 400_000  # so that the largest result fits in a frame


class Console(Service):
    service_id = "jackline._console"

    def __init__(self, formatters: Formatters, session: Session) -> None:
        self._formatters = formatters
        self._timeline = Timeline(session)

    @for_members(guests=True)
    @read
    async def markdown(self, caller: Caller, texts: Annotated[list[str], Meta(max_length=32)]) -> str:
        """JSON of a list with the result of `markup.formatted` for each text, or null for one that costs too much."""
        if sum(map(len, texts)) > _MAX_CHARACTERS:
            raise ServiceError("limit_exceeded", f"one call formats at most {_MAX_CHARACTERS:,} characters")
        # Not in `large_response`: this caller must be able to read entries while others keep the formatters busy.
        return await self._formatters.format(texts, caller)

    @for_members(guests=True)
    @read
    @fresh_result
    async def steps(self, caller: Caller, after: int) -> dict[str, Any]:
        async with caller.large_response():
            return await self._timeline.steps(after)
