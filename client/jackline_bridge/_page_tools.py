"""A page's tools as client tools of its session.

The page runs a call between two requests, when no copy of the bridge is there to hold a claim. So the call stays on
offer, and the request that brings its result claims it and reports at once. The tools are declared with
`claimsLate`, so the server does not take a call without a claim for one that has not run.
"""

from typing import Any

import anyio

import jackline

from ._mapping.requests import Json
from ._mapping.turns import PAGE_PREFIX, digest

_AGENT, _TOOL_CALLS = "jackline.agent", "jackline.tool-calls"
_EVERY_TOOL = "*"
_ASK_AGAIN = 0.05  # seconds


async def declare(session: jackline.Session, access: jackline.Access, tools: list[Json]) -> str | None:
    """Put these tools in the place of the page's earlier ones. Returns why they are not used, if they are not."""
    principal = f"@{access.principal}" if access.role == "member" else access.principal
    chosen = (await session.call(_AGENT, "overrides", change=False)).get("tools")
    wanted = [tool | {"repeatable": False, "verifies": False, "principal": principal} for tool in tools]
    if wanted == [each for each in chosen or () if _is_the_pages(each)]:
        return None  # a change would forget which tools are allowed for the session
    kept = [each for each in ([_EVERY_TOOL] if chosen is None else chosen) if not _is_the_pages(each)]
    if any(isinstance(each, dict) and each["principal"] != principal for each in kept):
        return "the session has another principal's tools, which that principal would lose"
    await session.configure(tools=[*kept, *tools] if tools or kept != [_EVERY_TOOL] else None)
    return None


async def deliver(session: jackline.Session, call: Json, text: str, is_error: bool) -> None:
    """Give the result to the first call that is on offer, whose `tool_start` entry is `call`.

    The claim's id comes from the call, so that all copies of the bridge hold the same claim. With an id of its own, a
    repeated request could be granted the next call of that tool, and give it this result.
    """
    claim = {"claimId": digest(call["runId"], call["callId"], str(call["id"]))}
    await session.call(_TOOL_CALLS, "claim", claim | {"tools": [call["tool"]]}, change=False)
    report = claim | {"text": text, "isError": is_error}
    while await session.call(_TOOL_CALLS, "finish", report, change=False) == "pending":
        await anyio.sleep(_ASK_AGAIN)


def _is_the_pages(tool: Any) -> bool:
    return isinstance(tool, dict) and tool["name"].startswith(PAGE_PREFIX)
