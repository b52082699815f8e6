"""Tools that users write: a function in the server's process, or one that a client declares and runs."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from jackline_protocol._functions import FunctionTool, OnThread, Risk, ToolContext, ToolResult, Verification
from jackline_protocol._messages import Strict

from .base import CallContext, Tool
from .pools import FUNCTION_THREADS


class LocalFunction(Tool[Any]):
    may_linger = True  # a thread cannot be stopped, and a request that has left cannot be called back

    def __init__(self, function: FunctionTool) -> None:
        self._function = function
        self.name, self.description = function.name, function.description
        self.risk, self.repeatable = function.risk, function.repeatable
        self.changes_only_files = function.risk == "write"
        self.arguments, self.schema = function.arguments, function.schema
        self.wants_schema_checked = function.schema is not None

    async def run(self, context: CallContext, arguments: Any) -> ToolResult:
        return await self._function.run(arguments, *_lent(context))

    async def verify(self, context: CallContext, arguments: Any) -> Verification | None:
        return await self._function.verify(arguments, *_lent(context))


def _lent(context: CallContext) -> tuple[ToolContext, OnThread]:
    workspace = context.workspace
    public = ToolContext(
        session_id=context.session_id, workspace=workspace.root, idempotency_key=context.idempotency_key
    )
    return public, partial(workspace.share_of(FUNCTION_THREADS).on_thread, abandon_on_cancel=True)


class Declaration(Strict, kw_only=True):
    """A client's tool, in a session's setting `tools`."""

    name: str
    description: Annotated[str, Meta(min_length=1, max_length=16_000)]
    parameters: dict[str, Any]  # the JSON Schema of an object
    risk: Risk = "execute"
    repeatable: bool = False
    verifies: bool = False
    claims_late: bool = False  # a client may run a call first, and claim it only when it has the result
    principal: str = ""  # whose clients may serve it. The server fills in the principal that declares it.


class ClientTool(Tool[Any]):
    """The loop never runs one. It offers each call to clients, and follows it through the journal."""

    wants_schema_checked = True

    def __init__(self, declared: Declaration) -> None:
        self.name, self.description, self.schema = declared.name, declared.description, declared.parameters
        self.risk, self.repeatable = declared.risk, declared.repeatable
        self.verifies, self.claims_late, self.principal = declared.verifies, declared.claims_late, declared.principal

    async def run(self, context: CallContext, arguments: Any) -> ToolResult:
        raise TypeError(f"{self.name} runs in a client")
