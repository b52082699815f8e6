"""What an implementer in another language needs: the vectors, and a JSON Schema made from the types."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import msgspec

from jackline_protocol._messages import ClientMessage, ServerMessage
from jackline_protocol._services import Call, CatalogueEntry, Snapshot, Update

DIALECT = "https://json-schema.org/draft/2020-12/schema"
_END = r"$(?!\n)"  # in several languages, `$` alone also matches before a final newline


def vectors() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in files("jackline_conformance").joinpath("vectors").iterdir()}


def definitions(types: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`$defs` for these named types and for the structs inside them, whose names get `prefix`."""
    schemas, parts = msgspec.json.schema_components(types.values(), ref_template=f"#/$defs/{prefix}{{name}}")
    named = dict(zip(types, schemas, strict=True)) | {prefix + name: part for name, part in parts.items()}
    return {name: _portable(schema) for name, schema in named.items()}


def _portable(node: Any) -> Any:
    """Without Python's end anchor, OpenAPI's `discriminator`, and the empty `prefixItems` that the dialect forbids."""
    if isinstance(node, list):
        return [_portable(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: value.replace(r"\Z", _END) if key == "pattern" and isinstance(value, str) else _portable(value)
        for key, value in node.items()
        if key != "discriminator" and (key, value) != ("prefixItems", [])
    }


def messages_schema() -> dict[str, Any]:
    defs = definitions(
        {
            "ClientMessage": ClientMessage,
            "ServerMessage": ServerMessage,
            "Update": Update,
            "Catalogue": list[CatalogueEntry],
            "Call": Call,
            "Snapshot": Snapshot,
        }
    )
    # These two are checked by `__post_init__`, which no generator can read.
    defs["Target"]["dependentRequired"] = {"sessionId": ["attachmentId"], "attachmentId": ["sessionId"]}
    defs["Response"]["oneOf"] = [
        {"properties": {"ok": {"const": True}, "error": False}},
        {"properties": {"ok": {"const": False}, "result": False}, "required": ["error"]},
    ]
    return {
        "$schema": DIALECT,
        "title": "Messages of the session protocol, version 8",
        "anyOf": [{"$ref": "#/$defs/ClientMessage"}, {"$ref": "#/$defs/ServerMessage"}],
        "$defs": defs,
    }
