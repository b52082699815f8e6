"""The calls of Jackline's services, from the annotations that the server checks calls against."""

import typing
from typing import Any

import msgspec

from ._agent import Agent, ToolCalls, Transcript
from ._doctor import Doctor
from ._hosting import Control, methods_of
from ._pi import Controller, Models, PresentationPlugins, SessionPlugins
from ._sessions import AccessControl, Management, Probe, Receipts, Sessions, ToolFinder

_SERVICES = (Control, Management, Sessions, Receipts, AccessControl, Doctor, Agent, Transcript, Probe)
_FOR_TOOLS = (ToolFinder, ToolCalls)
_FOR_PI = (Controller, Models, PresentationPlugins, SessionPlugins)


def service_calls() -> tuple[list[dict[str, Any]], dict[str, Any]]:
    types: dict[str, Any] = {}
    calls = []
    for service in (*_SERVICES, *_FOR_TOOLS, *_FOR_PI):
        for name, method in methods_of(service).items():
            fields = [
                (field.name, field.type) if field.required else (field.name, field.type, field.default)
                for field in msgspec.structs.fields(method.arguments)
            ]
            args = f"{method.label}.args"
            types[args] = msgspec.defstruct(args, fields, array_like=True, forbid_unknown_fields=True)
            types[f"{method.label}.result"] = typing.get_type_hints(method.function).get("return", Any)
            properties = {
                "serviceId": {"const": service.service_id},
                "member": {"const": name},
                "args": {"$ref": f"#/$defs/{args}"},
            }
            calls.append(
                {
                    "type": "object",
                    "properties": properties,
                    "required": list(properties),
                    "additionalProperties": False,
                    "x-change": method.kind.is_change,
                }
            )
    return calls, types
