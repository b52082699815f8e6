"""The settings of a member's session: the server's, narrowed, which its own can narrow further. No I/O.

They are worked out each time from the server's present settings. So nothing stored or imported can loosen them, and a
server that is restarted with tighter ones holds old sessions to those.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from jackline_journal._words import EVERY_TOOL

from .settings import WIRE_NAMES, AgentSettings

_CEILINGS = frozenset((
    "context_window", "max_turns", "stall_timeout", "max_retries", "max_tool_calls", "max_tool_errors",
    "max_total_tokens", "max_cost", "max_time", "max_output_tokens", "question_timeout", "client_tool_timeout",
    "ask_human", "capture_events",
))  # fmt: skip
_FROM_TIGHT_TO_LOOSE = {
    "checkpoints": ("off", "on"),
    "approve": ("none", "ask", "auto", "all"),
    "thinking": ("off", "low", "medium", "high", None),
}


def for_member(server: AgentSettings, workspaces: Path, member: str, tools: Sequence[str]) -> AgentSettings:
    folder = re.sub("[A-Z]", r"+\g<0>", member)  # some file systems would take Ann for ann
    return msgspec.structs.replace(server, workspace=str(workspaces / folder), tools=list(tools), sandbox_write=[])


def objection(base: AgentSettings, wire_name: str, value: Any) -> str | None:
    """Says why a member's session cannot have this setting, if it cannot. A setting that is not known here is fixed."""
    name = WIRE_NAMES[wire_name]
    servers = getattr(base, name)
    if value is None or value == servers or name == "compact_at":
        return None
    if name in _CEILINGS:
        return None if servers is None or value <= servers else f"{name} cannot be above the server's {servers}"
    if (order := _FROM_TIGHT_TO_LOOSE.get(name)) is not None:
        return None if order.index(value) < order.index(servers) else f"{name} cannot go beyond the server's {servers}"
    match name:
        case "model":
            offered = filter(None, [servers, *base.member_model])
            return None if value in base.member_model else f"the models for members are: {', '.join(offered)}"
        case "tools":
            fits = all(each in (*servers, EVERY_TOOL) for each in value if isinstance(each, str))
            return None if fits else f"the tools for members are: {', '.join(servers) or 'none'}"
        case "pinned":
            return None if set(servers) <= set(value) else "pinned must keep the server's constraints"
        case "instructions" if servers is None:
            return None
    return f"{name} is the server's to choose"


def permitted(base: AgentSettings, stored: dict[str, Any]) -> dict[str, Any]:
    """Those of a session's settings that hold, always with `tools`."""
    kept = {name: value for name, value in stored.items() if name in WIRE_NAMES and not objection(base, name, value)}
    offered = base.tools or []
    chosen = [EVERY_TOOL] if stored.get("tools") is None else stored["tools"]
    names = [name for name in offered if name in chosen or EVERY_TOOL in chosen]
    return kept | {"tools": names + [each for each in chosen if not isinstance(each, str)]}
