"""The Jackline server, and what is needed to give it tools, hooks and services of your own."""

from jackline_journal.entries import Image, StopReason
from jackline_protocol._functions import FunctionTool, ToolContext, ToolError, ToolResult, Verification, tool

from ._agent import (
    EngineError,
    Hooks,
    ModelRequest,
    ToolUse,
    Turn,
)
from ._hosting import Access, Change, Service, ServiceError, Session, State, for_members, read, transactional
from ._server import Server, StartError
from ._settings import Settings

__all__ = [
    "Access",
    "Change",
    "EngineError",
    "FunctionTool",
    "Hooks",
    "Image",
    "ModelRequest",
    "Server",
    "Service",
    "ServiceError",
    "Session",
    "Settings",
    "StartError",
    "State",
    "StopReason",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolUse",
    "Turn",
    "Verification",
    "for_members",
    "read",
    "tool",
    "transactional",
]
