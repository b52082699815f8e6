"""A server's tools as the model sees them, and checking what it asks of them."""

import copy
import difflib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from jackline_journal._words import ASK_HUMAN, EVERY_TOOL, FINAL_ANSWER
from jackline_journal.entries import ToolCall
from jackline_protocol import ProtocolValidationError, encode_cbor
from jackline_protocol._functions import FunctionTool, schema_of

from ..models.base import ToolSpec
from . import final_answer
from .base import Tool, ToolError
from .builtin import builtin_tools
from .function import ClientTool, Declaration, LocalFunction
from .spelling import arguments_meant, tool_meant

_ASK_HUMAN_DESCRIPTION = (
    "Ask the user a question and wait for the reply. Use it when you are stuck, or when a choice is theirs to make. "
    "Do not use it for what another tool can tell you, nor to ask leave to call a tool."
)
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what both vendors accept

ChosenTools = Sequence[str | dict[str, Any]] | None  # a session's setting `tools`: names, and declarations


class _AskHumanArguments(Struct, forbid_unknown_fields=True):
    question: Annotated[str, Meta(min_length=1, description="The question, with what they need to answer it.")]


class Toolbox:
    """`offered` names the tools that sessions may have. None means all. With `confined`, bash uses the sandbox."""

    def __init__(
        self,
        added: Sequence[FunctionTool | Tool[Any]],
        offered: Collection[str] | None = None,
        *,
        confined: bool = False,
    ) -> None:
        for each in added:
            if not isinstance(each, FunctionTool | Tool):
                raise ValueError(f"{getattr(each, '__name__', each)!r} is not a tool; put @tool on the function")
        # The order never depends on how the tools were given, so the prompt cache holds.
        own = sorted((LocalFunction(t) if isinstance(t, FunctionTool) else t for t in added), key=lambda t: t.name)
        self.builtin = builtin_tools(confined=confined)
        tools = [*self.builtin, *own]
        specs = [*map(_spec, tools), ToolSpec(ASK_HUMAN, _ASK_HUMAN_DESCRIPTION, schema_of(_AskHumanArguments))]
        check_names([spec.name for spec in specs])
        self.known = [spec.name for spec in specs]
        self.outages: dict[str, str] = {}  # by the prefix of their names, why some tools are missing
        self._offered = offered
        self._wanted: Collection[str] | None = None  # the names that a session chose, unless it has all
        self._own, self._own_specs = {tool.name: tool for tool in tools}, specs
        self._outside: dict[str, Sequence[Tool[Any]]] = {}
        self.hold(self._own, specs, offered)

    def hold(self, tools: dict[str, Tool[Any]], specs: list[ToolSpec], names: Collection[str] | None) -> None:
        self.tools = {name: tool for name, tool in tools.items() if names is None or name in names}
        self.specs = [spec for spec in specs if names is None or spec.name in names]
        self._names = [spec.name for spec in self.specs]

    def offer(self, prefix: str, tools: Sequence[Tool[Any]]) -> bool:
        """Replace the tools of one outside source. Returns whether the model will see a change."""
        self._outside[prefix], before = tools, self.specs
        outside = {tool.name: tool for each in self._outside.values() for tool in each if tool.name not in self._own}
        specs = [_spec(tool) for _, tool in sorted(outside.items())]
        self.hold(self._own | outside, self._own_specs + specs, self._offered)
        return self.specs != before

    def for_run(self, chosen: ChosenTools, output: dict[str, Any] | None) -> "Toolbox":
        """The tools of a session that has the setting `chosen`, in a run whose result has the schema `output`."""
        if chosen is None and output is None:
            return self
        box = copy.copy(self)
        declared = [ClientTool(msgspec.convert(each, Declaration)) for each in chosen or () if isinstance(each, dict)]
        picked = self._names if chosen is None or EVERY_TOOL in chosen else [t for t in chosen if isinstance(t, str)]
        box._wanted = None if picked is self._names else picked  # noqa: SLF001
        box.hold(self.tools, self.specs, set(picked) - {tool.name for tool in declared})
        specs = box.specs + [_spec(tool) for tool in declared]
        if output is not None:  # a server from before typed results may have a tool of this name
            specs = [*(spec for spec in specs if spec.name != FINAL_ANSWER), final_answer.spec(output)]
        box.hold(box.tools | {tool.name: tool for tool in declared}, specs, [spec.name for spec in specs])
        return box

    def has(self, name: str) -> bool:
        return name in self._names

    def has_builtin(self, name: str | None = None) -> bool:
        """Whether it holds this built-in tool, or any. Those are the tools that work in the workspace."""
        return any(self.tools.get(tool.name) is tool and name in (None, tool.name) for tool in self.builtin)

    @property
    def of_clients(self) -> set[str]:
        return {name for name, tool in self.tools.items() if isinstance(tool, ClientTool)}

    @property
    def reading(self) -> set[str]:
        """The names of the tools that change nothing."""
        return {name for name, tool in self.tools.items() if tool.risk == "read"}

    def meant(self, name: str) -> str:
        """Returns the one tool that `name` plainly stands for, such as `write` for `Write`, or else `name`."""
        if self._outage_of(name):
            return name  # the tool that is meant may be among the missing
        return tool_meant(name, self._names)

    def _outage_of(self, name: str) -> str | None:
        """Why the source of this tool is down. A session that has none of that source's tools is not told."""
        for prefix, why in self.outages.items():
            if name.startswith(prefix) and (self._wanted is None or any(n.startswith(prefix) for n in self._wanted)):
                return why
        return None

    def arguments_meant(self, call: ToolCall) -> dict[str, Any]:
        """Returns the call's arguments under the names that its tool gives them, such as `path` for `file_path`."""
        schema = next((spec.parameters for spec in self.specs if spec.name == call.name), {})
        return arguments_meant(call.name, call.arguments, schema)

    def as_checked(self, call: ToolCall) -> dict[str, Any]:
        """The arguments as they are held against the schema. Models often write null for one that they leave out."""
        schema = next((spec.parameters for spec in self.specs if spec.name == call.name), {})
        required, parameters = schema.get("required", ()), schema.get("properties", {})
        return {
            name: _unquoted(value, parameters.get(name))
            for name, value in self.arguments_meant(call).items()
            if value is not None or name in required
        }

    def check(self, call: ToolCall) -> Any:
        """The call's arguments, in its tool's type. A `ToolError` tells the model what to change."""
        if call.name not in self._names:
            if why := self._outage_of(call.name):
                raise ToolError(why)
            near = difflib.get_close_matches(call.name[:64].lower(), self._names, 1)
            hint = f" Did you mean {near[0]}?" if near else ""
            raise ToolError(f"there is no tool {call.name[:64]!r}.{hint} The tools are: {', '.join(self._names)}")
        schema = self.specs[self._names.index(call.name)].parameters
        arguments, tool = self.arguments_meant(call), self.tools.get(call.name)
        if call.malformed is not None:
            problem = "they are not one JSON object"
        elif tool is not None and tool.schema is not None:
            return self.as_checked(call) if tool.wants_schema_checked else arguments
        else:
            kind = _AskHumanArguments if tool is None else tool.arguments
            try:
                return msgspec.convert(self.as_checked(call), kind, strict=False)
            except Exception as error:  # not only msgspec's: a user's type may have a `__post_init__`
                problem = str(error)[:500]
        takes = [name + "?" * (name not in schema.get("required", ())) for name in schema.get("properties", ())]
        raise ToolError(f"bad arguments for {call.name}: {problem}. It takes {{{', '.join(takes)}}}")


def _spec(tool: Tool[Any]) -> ToolSpec:
    return ToolSpec(tool.name, tool.description, schema_of(tool.arguments) if tool.schema is None else tool.schema)


def check_names(names: Sequence[str]) -> None:
    """Raises `ValueError` unless a model could be given tools with these names."""
    for name, count in Counter(names).items():
        if not _NAME.fullmatch(name):
            raise ValueError(f"the tool name {name[:80]!r} must be 1 to 64 ASCII letters, digits, _ or -")
        if count > 1:
            raise ValueError(f"two tools have the name {name}")


def _unquoted(value: Any, schema: Any) -> Any:
    """Small models quote their numbers and their booleans."""
    kinds = {"integer": int, "number": float, "boolean": bool}
    if isinstance(value, str) and isinstance(schema, dict) and (kind := kinds.get(str(schema.get("type")))):
        with suppress(msgspec.ValidationError, ProtocolValidationError):
            converted: Any = msgspec.convert(value, kind, strict=False)
            encode_cbor(converted)  # which refuses "nan"
            return converted
    return value
