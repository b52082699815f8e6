"""Where a user's code steps into a run."""

from dataclasses import dataclass
from typing import Any

from .models.base import ModelRequest
from .tools.base import ToolResult


@dataclass(frozen=True, slots=True)
class ToolUse:
    """One call of a tool, with arguments that fit its schema."""

    session_id: str
    run_id: str
    tool: str
    arguments: dict[str, Any]


class Hooks:
    """Subclass this, and override what you need. One instance serves every session."""

    async def before_tool(self, use: ToolUse) -> None:
        """A gate, ahead of any approval. Any exception blocks the call; a `ToolError` tells the model why."""

    async def after_tool(self, use: ToolUse, result: ToolResult) -> ToolResult:
        """Return the result to record. If this raises, the result is withheld and the model is told that it ran."""
        return result

    async def before_model(self, session_id: str, request: ModelRequest) -> None:
        """Sees each request before it is sent. Any exception ends the run as `blocked`."""

    async def after_model(self, session_id: str, entry: dict[str, Any]) -> None:
        """Sees each answer and each failed attempt, once it is stored. An exception is logged."""
