"""A typed function as a tool, the same for a server and for a client. Whoever calls one supplies the threads."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, get_args, get_type_hints, overload

import msgspec

from . import _pydantic

_Function = Callable[..., Any]
OnThread = Callable[[Callable[[], Any]], Awaitable[Any]]

# How much harm a call can do. read: changes nothing. write: changes files in the workspace. execute: can do anything.
Risk = Literal["read", "write", "execute"]


class ToolError(Exception):
    """The call failed, and the message tells the model why and what to try."""


class UnsendableResult(ToolError):
    """The function ran to its end, so its effect is not in doubt."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext:
    """One call's view of its session."""

    session_id: str
    workspace: Path  # absolute, with symlinks resolved. In a client, the folder in which it began to serve.
    idempotency_key: str  # the same each time this call is tried, across restarts


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What the model is told."""

    text: str = ""
    is_error: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class Verification:
    """What was read (`source`), what it said (`answer`), and whether the call took effect (None: cannot tell)."""

    source: str
    answer: str
    confirmed: bool | None


@overload
def tool(function: _Function, /) -> "FunctionTool": ...
@overload
def tool(
    *,
    name: str | None = None,
    risk: Risk = "execute",
    repeatable: bool = False,
    verify: _Function | None = None,
    schema: dict[str, Any] | None = None,
) -> Callable[[_Function], "FunctionTool"]: ...
def tool(
    function: _Function | None = None,
    /,
    *,
    name: str | None = None,
    risk: Risk = "execute",
    repeatable: bool = False,
    verify: _Function | None = None,
    schema: dict[str, Any] | None = None,
) -> "FunctionTool | Callable[[_Function], FunctionTool]":
    """Make a typed function, sync or async, a tool for a server or a client. Its docstring is for the model.

    `risk` is read, write or execute; only read needs no approval. `repeatable` says that it is safe to run
    again after a crash. `verify` takes any of the same parameters, and returns a `Verification`.
    With a JSON `schema` in place of typed parameters, the function takes all its arguments as the dict `arguments`.
    """
    if function is not None and not callable(function):
        raise TypeError('@tool goes on a function. To name the tool, write @tool(name="...")')
    make = partial(FunctionTool, name=name, risk=risk, repeatable=repeatable, verify=verify, schema=schema)
    return make if function is None else make(function)


class FunctionTool:
    """What `@tool` makes. Calling it calls the function."""

    def __init__(
        self,
        function: _Function,
        *,
        name: str | None,
        risk: Risk,
        repeatable: bool,
        verify: _Function | None,
        schema: dict[str, Any] | None = None,
    ) -> None:
        self._function = _Callee(function)
        self.name = name or function.__name__
        self.description = inspect.getdoc(function) or ""
        if not self.description:
            raise TypeError(f"the tool {self.name} needs a docstring: it tells the model when to use it")
        if risk not in get_args(Risk):
            raise ValueError(f"the risk of {self.name} must be read, write or execute, not {risk!r}")
        self.risk, self.repeatable, self.schema = risk, repeatable, schema
        self._verify = None if verify is None else _Callee(verify)
        if schema is not None and list(self._function.parameters) != ["arguments"]:
            raise TypeError(f"with a schema, {self.name} must take the dict `arguments`, and else only its context")
        self._reader = self._function.pydantic_reader() if schema is None else None
        if self._reader is not None:
            self.schema = self._reader.schema
        self.arguments = self._function.arguments_type() if self.schema is None else dict
        if self._verify and (extra := self._verify.parameters.keys() - self._function.parameters.keys()):
            names = ", ".join(sorted(extra))
            raise TypeError(f"the verification of {self.name} takes {names}, which the tool does not")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function.function(*args, **kwargs)

    @property
    def verifies(self) -> bool:
        return self._verify is not None

    async def run(self, arguments: Any, context: ToolContext, on_thread: OnThread) -> ToolResult:
        """`arguments` are of the type `self.arguments`."""
        value = await self._function.call(self._values(arguments), context, on_thread)
        if isinstance(value, ToolResult):
            return ToolResult(str(value.text), is_error=bool(value.is_error))
        if value is None or isinstance(value, str):
            return ToolResult("Done." if value is None else value)
        try:
            return ToolResult(msgspec.json.encode(value, enc_hook=_plain).decode())
        except Exception as error:
            why = type(error).__name__
            raise UnsendableResult(f"{self.name} ran, but its result cannot be written as JSON ({why}).") from None

    async def verify(self, arguments: Any, context: ToolContext, on_thread: OnThread) -> Verification | None:
        if self._verify is None:
            return None
        found = await self._verify.call(self._values(arguments), context, on_thread)
        if not isinstance(found, Verification):
            raise TypeError("verify must return a Verification")
        confirmed = None if found.confirmed is None else bool(found.confirmed)
        return Verification(source=str(found.source), answer=str(found.answer), confirmed=confirmed)

    def _values(self, arguments: Any) -> dict[str, Any]:
        """Returns the arguments by the names of the function's parameters."""
        if self._reader is None:
            return {"arguments": arguments} if isinstance(arguments, dict) else msgspec.structs.asdict(arguments)
        try:
            return dict(self._reader.read(arguments))
        except Exception as error:  # a validator is the user's code, and can fail in any way
            raise ToolError(f"bad arguments for {self.name}: {str(error)[:1000]}") from None


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def schema_of(kind: Any) -> dict[str, Any]:
    """Returns a type's JSON Schema. Vendors want an object itself at the top, not a reference to it."""
    schema = msgspec.json.schema(kind)
    if (reference := schema.get("$ref")) is None:
        return schema
    name, definitions = reference.rpartition("/")[2], schema["$defs"]
    is_recursive = msgspec.json.encode(reference) in msgspec.json.encode(definitions)
    top = definitions[name] if is_recursive else definitions.pop(name)
    top = {key: value for key, value in top.items() if key not in ("title", "description")}
    return top | ({"$defs": definitions} if definitions else {})


def _parameter_types(function: _Function) -> dict[str, Any]:
    """The return type is left unread, since it is often imported only for a type checker."""
    written = {name: kind for name, kind in getattr(function, "__annotations__", {}).items() if name != "return"}
    names = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return get_type_hints(SimpleNamespace(__annotations__=written), names, include_extras=True)
    except NameError as error:
        advice = "define or import it at the top of the module, and not under TYPE_CHECKING"
        raise TypeError(f"the parameters of {function.__name__} need the type {error.name}; {advice}") from None


class _Callee:
    """A user's function, and how to call it."""

    def __init__(self, function: _Function) -> None:
        if not hasattr(function, "__name__"):
            raise TypeError(f"a tool is a function or a bound method; wrap the {type(function).__name__} in a function")
        self.function = function
        self._name = function.__name__
        self._types = _parameter_types(function)
        every = inspect.signature(function).parameters
        self._contexts = [name for name in every if self._types.get(name) in (ToolContext, ToolContext | None)]
        self.parameters = {name: each for name, each in every.items() if name not in self._contexts}
        for each in every.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise TypeError(f"{self._name} must take its arguments by name, which {each} does not allow")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self._name} must return its result, not yield it")

    def pydantic_reader(self) -> _pydantic.Reader | None:
        """Returns None if the parameters are for msgspec, which then also reports what is wrong with them."""
        if self.parameters.keys() <= self._types.keys():
            typed = [each.replace(annotation=self._types[name]) for name, each in self.parameters.items()]
            if any(_pydantic.is_mentioned(each.annotation) or _pydantic.is_mentioned(each.default) for each in typed):
                with suppress(TypeError):
                    return _pydantic.parameters_reader(typed)
        return None

    def arguments_type(self) -> type:
        fields: list[Any] = []
        for name, each in self.parameters.items():
            if name == "self" and name not in self._types:
                raise TypeError(f"{self._name} is a method; make the tool from an instance: tool(shop.{self._name})")
            if name not in self._types:
                raise TypeError(f"the parameter {name} of {self._name} needs a type")
            try:
                msgspec.json.schema(self._types[name])
            except TypeError:
                raise TypeError(f"the parameter {name} of {self._name} needs a type that JSON can hold") from None
            default = msgspec.NODEFAULT if each.default is each.empty else each.default
            if type(default).__hash__ is None:  # msgspec refuses to share a mutable one
                default = msgspec.field(default_factory=partial(copy.deepcopy, default))
            fields.append((name, self._types[name], default))
        return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)

    async def call(self, given: dict[str, Any], context: ToolContext, on_thread: OnThread) -> Any:
        values = {name: copy.deepcopy(given[name]) for name in self.parameters}
        bound = partial(self.function, **values, **dict.fromkeys(self._contexts, context))
        try:
            if inspect.iscoroutinefunction(self.function):
                return await bound()
            # In a list, because a plain decorator around an async function gives a coroutine, which trio refuses.
            [value] = await on_thread(lambda: [bound()])
            return await value if inspect.isawaitable(value) else value
        except SystemExit as error:
            raise RuntimeError(f"it called exit({error.code!r})") from None
