"""What the loop asks of a tool, and what it lends to one."""

import abc
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import trio

from jackline_journal.entries import Image, SandboxLevel
from jackline_protocol._functions import Risk as Risk
from jackline_protocol._functions import ToolError as ToolError
from jackline_protocol._functions import ToolResult as ToolResult
from jackline_protocol._functions import Verification as Verification

from .output import EXCERPT_BYTES, Output
from .processes import Environment, servers_environment
from .workspace import Workspace

ArgumentsT = TypeVar("ArgumentsT")

MAX_PREVIEW = 1024 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class CallContext:
    """What the loop lends to a `Tool` for one call. A user's function gets only the `ToolContext` made from it."""

    session_id: str
    workspace: Workspace
    idempotency_key: str
    output: Output  # what is written here streams to watchers and becomes the result's text
    seen_files: Mapping[str, str]  # real path to SHA-256, as this session last read or wrote it
    record_intent: Callable[[dict[str, Any]], Awaitable[None]]  # stores what `settle` will need
    run_nursery: trio.Nursery  # cancelled when the run ends: owns what outlives the call
    process_mark: str  # put in the environment of the processes that the call starts, so that they can be found
    max_output_bytes: int = EXCERPT_BYTES  # a longer result reaches the model as an excerpt
    environment: Callable[[], Awaitable[Environment]] = servers_environment
    approved: str | None = None  # if a person allowed the call: the preview's basis, or its text if it had none


class Preview(NamedTuple):
    """A preview that holds only while the world stays as it was. `basis` is a digest of what it depends on."""

    text: str
    basis: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolOutcome(ToolResult):
    """A result with all that is recorded beside it. `text` is added to whatever the tool wrote to its output."""

    images: Sequence[Image] = ()  # sent to the model with the text
    diff: str | None = None  # for people; never sent to the model
    files: Mapping[str, str] = field(default_factory=dict)  # updates `seen_files`
    verification: Verification | None = None
    effect_unknown: bool = False  # it failed at a point where it may have acted

    @staticmethod
    def of(result: ToolResult) -> "ToolOutcome":
        return result if isinstance(result, ToolOutcome) else ToolOutcome(result.text, is_error=result.is_error)


class Tool(abc.ABC, Generic[ArgumentsT]):
    """Something that the model can call. One instance serves every session of a server."""

    name: str
    description: str
    arguments: type[ArgumentsT]  # a msgspec Struct: gives the schema and checks the model's arguments
    schema: dict[str, Any] | None = None  # instead, for a tool that checks its own arguments
    wants_schema_checked: bool = False  # it has a `schema`, and yet leaves the check to the loop
    risk: Risk = "execute"
    repeatable: bool = False  # safe to run again after a crash
    may_linger: bool = False  # its work can go on after it is cancelled
    changes_only_files: bool = False  # in the workspace, so that `approve auto` lets it run

    @abc.abstractmethod
    async def run(self, context: CallContext, arguments: ArgumentsT) -> ToolResult:
        """Do the work. On cancellation, stop it, and leave the output so far in `context.output`."""

    def sandbox_level(self, context: CallContext, arguments: ArgumentsT) -> SandboxLevel | None:
        """How the call's command is confined, if it has one and that is confined. A `ToolError` refuses the call."""
        return None

    async def path_meant(self, context: CallContext, arguments: ArgumentsT) -> str | None:
        """The path that the call will use, if that is another reading of its argument `path`."""
        return None

    async def only_file(self, context: CallContext, arguments: ArgumentsT) -> str | None:
        """The one path, from the workspace's root, that the call can change: "" for none. None if it can change any."""
        return None

    async def preview(self, context: CallContext, arguments: ArgumentsT) -> Preview | str | None:
        """What a person is shown to approve, such as a diff. A `ToolError` fails the call without asking."""
        return None

    async def verify(self, context: CallContext, arguments: ArgumentsT) -> Verification | None:
        """Look at the world to see whether the call took effect. None if this tool has no way to."""
        return None

    async def settle(
        self, context: CallContext, arguments: ArgumentsT, intent: dict[str, Any] | None
    ) -> ToolResult | Literal["not_done", "unknown"]:
        """After a call was cut off: its result if it took effect. `intent` is what it recorded, if anything."""
        return "not_done" if self.repeatable else "unknown"
