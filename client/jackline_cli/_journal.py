"""A session's whole journal, a page at a time."""

from collections.abc import AsyncGenerator
from typing import Any

import jackline


async def pages(
    session: jackline.Session, *, after: int = 0, run_id: str | None = None
) -> AsyncGenerator[list[dict[str, Any]], None]:
    """Every entry that follows `after`, in order and not shortened. No page is empty."""
    while True:
        page = await session.history(after=after, run_id=run_id, limit=1000, whole=True)
        if page.entries:
            after = page.entries[-1]["id"]
            yield page.entries
        if not (page.entries and page.more):
            return
