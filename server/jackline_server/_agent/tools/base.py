"""What the loop asks of a tool, and what it lends to one."""

import abc
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import trio

from jackline_protocol._entries import Verification

from .output import Output

ArgumentsT = TypeVar("ArgumentsT")

# The blast radius. read: changes nothing. write: changes files in the workspace. execute: can do anything.
Risk = Literal["read", "write", "execute"]


class ToolError(Exception):
    """The call failed, and the message tells the model why and what to try."""


@dataclass(frozen=True, slots=True)
class ToolContext:
    """One call's view of its session."""

    session_id: str
    workspace: Path  # absolute, with symlinks resolved
    idempotency_key: str  # the same each time this call is tried, across restarts
    output: Output  # what is written here streams to watchers and becomes the result's text
    output_folder: Path  # where the session's long outputs are kept; `read` may page them
    seen_files: Mapping[str, str]  # real path to SHA-256, as this session last read or wrote it
    record_intent: Callable[[dict[str, Any]], Awaitable[None]]  # stores what `settle` will need
    run_nursery: trio.Nursery  # cancelled when the run ends: owns what outlives the call
    process_mark: str  # put in the environment of the processes that the call starts, so that they can be found


@dataclass(frozen=True, slots=True)
class ToolResult:
    """`text` is added to whatever the tool wrote to its output."""

    text: str = ""
    is_error: bool = False
    diff: str | None = None  # for people; never sent to the model
    files: Mapping[str, str] = field(default_factory=dict)  # updates `seen_files`
    verification: Verification | None = None
    effect_unknown: bool = False  # it failed at a point where it may have acted


class Tool(abc.ABC, Generic[ArgumentsT]):
    """One instance serves every session of a server."""

    name: str
    description: str
    arguments: type[ArgumentsT]  # a msgspec Struct: gives the schema and checks the model's arguments
    risk: Risk = "execute"
    repeatable: bool = False  # safe to run again after a crash

    @abc.abstractmethod
    async def run(self, context: ToolContext, arguments: ArgumentsT) -> ToolResult:
        """Do the work. On cancellation, stop it, and leave the output so far in `context.output`."""

    async def preview(self, context: ToolContext, arguments: ArgumentsT) -> str | None:
        """What a person is shown to approve, such as a diff. A `ToolError` fails the call without asking."""
        return None

    async def settle(
        self, context: ToolContext, arguments: ArgumentsT, intent: dict[str, Any] | None
    ) -> ToolResult | Literal["not_done", "unknown"]:
        """After a call was cut off: its result if it took effect. `intent` is what it recorded, if anything."""
        return "not_done" if self.repeatable else "unknown"
