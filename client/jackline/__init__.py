"""A client for agent sessions that survives a broken link, and tells the truth about every request.

async with jackline.connect("unix:///run/jackline.sock") as client:
    session = await client.create_session()
    run = await session.prompt("Fix the failing test")
    print((await run.wait()).text)

It runs under trio and asyncio. `jackline.sync` is the same client for blocking code.
"""

from jackline_journal.entries import Usage
from jackline_protocol._functions import FunctionTool, ToolContext, ToolError, ToolResult, Verification, tool

from . import events, sync
from ._client import Client, connect
from ._errors import (
    BadCertificate,
    Closed,
    ConnectError,
    ConnectionLost,
    FatalError,
    JacklineError,
    NotSent,
    OutcomeUnknown,
    ServerError,
    SessionRemoved,
    Unauthorized,
    WrongPrincipal,
    WrongServer,
    WrongVersion,
)
from ._records import (
    Access,
    ConnectionState,
    Evidence,
    FileChange,
    Page,
    Receipt,
    RunResult,
    SessionInfo,
    UnknownRequest,
)
from ._run import Run
from ._session import Session
from ._subscription import Subscription
from ._watch import Watch

__all__ = [
    "Access",
    "BadCertificate",
    "Client",
    "Closed",
    "ConnectError",
    "ConnectionLost",
    "ConnectionState",
    "Evidence",
    "FatalError",
    "FileChange",
    "FunctionTool",
    "JacklineError",
    "NotSent",
    "OutcomeUnknown",
    "Page",
    "Receipt",
    "Run",
    "RunResult",
    "ServerError",
    "Session",
    "SessionInfo",
    "SessionRemoved",
    "Subscription",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "Unauthorized",
    "UnknownRequest",
    "Usage",
    "Verification",
    "Watch",
    "WrongPrincipal",
    "WrongServer",
    "WrongVersion",
    "connect",
    "events",
    "sync",
    "tool",
]
