"""A service's members, as the wire sees them."""

import functools
import inspect
import keyword
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from jackline_protocol._cbor import encode_nested, encode_unless_dense
from jackline_protocol._errors import ProtocolValidationError, convert
from jackline_protocol._frames import MAX_FRAME_LENGTH

from .errors import ServiceError
from .service import F, Kind, Service, audience_of, kind_of
from .state import State, StateFeed

# A change's result must be refused before its commit if it could not be sent later, inside an answer of `resolve`.
_ROOM_FOR_RECEIPT = 1024


def fresh_result(method: F) -> F:
    """Declare that a result is plain JSON which nothing else holds. It is not copied, so its size holds nobody up."""
    method.__dict__["_jackline_fresh"] = True
    return method


class Injected:
    """A parameter of such a type is filled by the host, not by the caller's arguments. It comes first."""

    __slots__ = ()


class InjectedInTransaction(Injected):
    """Such a parameter exists only for a transactional method."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Access(Injected):
    """Who calls. Give a method's first parameter this type, and the server fills it in."""

    principal: str
    role: str  # operator, viewer or member
    session_id: str | None  # set if the token is for this one session


class Method:
    def __init__(self, service_id: str, name: str, function: Callable[..., Any]) -> None:
        self.label = f"{service_id}.{name}"
        self.function = function
        self.kind = kind_of(function)
        self.audience = audience_of(function)
        self.is_async = inspect.iscoroutinefunction(function)
        hints = typing.get_type_hints(function, include_extras=True)
        self._void = hints.get("return") is type(None)
        self._is_fresh = hasattr(function, "_jackline_fresh")
        self.injected: list[type] = []
        fields: list[Any] = []
        for parameter in list(inspect.signature(function).parameters.values())[1:]:
            hint = hints.get(parameter.name, Any)
            if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                raise TypeError(f"{self.label}: the wire has only positional arguments, in a fixed number")
            if isinstance(hint, type) and issubclass(hint, Injected) and not fields:
                if issubclass(hint, InjectedInTransaction) and self.kind is not Kind.TRANSACTIONAL:
                    raise TypeError(f"{self.label}: only a @transactional method is given a {hint.__name__}")
                self.injected.append(hint)
            elif parameter.default is parameter.empty:
                fields.append((parameter.name, hint))
            else:
                fields.append((parameter.name, hint, parameter.default))
        self.arguments = msgspec.defstruct("Arguments", fields, array_like=True, forbid_unknown_fields=True)

    def check(self, args: list[Any]) -> tuple[Any, ...]:
        try:
            return msgspec.structs.astuple(convert(args, self.arguments))
        except ProtocolValidationError as error:
            raise ServiceError("service_invalid_value", f"bad arguments for {self.label}: {error.reason}") from None

    def encode(self, result: Any) -> "bytes | DenseResult | None":
        if self._void:
            return None
        if type(result) is Encoded:
            return self._fitting(result)
        copy = result if self._is_fresh else msgspec.to_builtins(result)
        depth = 2 if self.kind.is_change else 1
        if (payload := encode_unless_dense(copy, depth)) is None:
            return DenseResult(lambda: self._fitting(encode_nested(copy, depth)))
        return self._fitting(payload)

    def _fitting(self, payload: bytes) -> bytes:
        if len(payload) + _ROOM_FOR_RECEIPT * self.kind.is_change > MAX_FRAME_LENGTH:
            raise ProtocolValidationError("length", "the result does not fit a frame")
        return payload


class DenseResult(NamedTuple):
    """A result that is too slow to encode on the event loop. Nothing else holds it, so any thread may call `encode`."""

    encode: Callable[[], bytes]


class Encoded(bytes):
    """A result that is CBOR already."""


@functools.cache
def methods_of(service_class: type[Service]) -> dict[str, Method]:
    if not getattr(service_class, "service_id", None):
        raise TypeError(f"{service_class.__name__} needs a service_id")
    return {
        _on_the_wire(name): Method(service_class.service_id, _on_the_wire(name), function)
        for name, function in inspect.getmembers_static(service_class, inspect.isfunction)
        if not name.startswith("_") and not hasattr(Service, name)
    }


def _on_the_wire(name: str) -> str:
    """A member that is named like a Python keyword is written with an underscore after it."""
    return name[:-1] if name.endswith("_") and keyword.iskeyword(name[:-1]) else name


class Hosted:
    """One service object with its members."""

    __slots__ = ("methods", "service", "states")

    def __init__(self, service: Service) -> None:
        self.service = service
        service_class: type = type(service)
        self.methods = methods_of(service_class)
        self.states = {
            name: StateFeed(state)
            for name, state in vars(service).items()
            if isinstance(state, State) and name[0] != "_"
        }
        for name, state in self.states.items():
            state.publish_as(name)

    def method(self, name: str) -> Method:
        if name in self.methods:
            return self.methods[name]
        if name in self.states:
            raise ServiceError("service_member_mismatch", "that member is a state: subscribe to it")
        raise ServiceError("service_member_not_found", f"{self.service.service_id} has no such member")

    def snapshot(self) -> dict[str, Any]:
        members = [state.snapshot() for state in self.states.values()]
        return {"members": members + [{"name": name, "kind": "method"} for name in self.methods]}


def find_service(services: dict[str, Hosted], service_id: str) -> Hosted:
    if service_id not in services:
        raise ServiceError("service_not_allowed", "this target has no such service; catalogue() lists those it has")
    return services[service_id]
