"""Names, schemas and results of MCP tools, in the forms that the models' vendors accept."""

import hashlib
import re
from typing import Any

from ._text import storable_text

_MAX_NAME = 64
_MAX_INTEGER = 2**53 - 1  # of the wire
_BRANCHES = ("allOf", "anyOf", "oneOf")


def prefix(server: str, source: str = "mcp") -> str:
    """Returns how a server's tool names start. Its own part has no `__`, so no prefix starts another."""
    return f"{source}__{re.sub(r'[^A-Za-z0-9-]+', '_', server)[:30].strip('_') or _digest(server)}__"


def tool_name(server: str, tool: str, source: str = "mcp") -> str:
    """Depends on no other tool, so an approval that was given for a name never passes to another."""
    whole = prefix(server, source) + tool
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", whole)
    return whole if plain == whole and len(whole) <= _MAX_NAME else f"{plain[: _MAX_NAME - 9]}_{_digest(tool)}"


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]


def parameters(schema: dict[str, Any]) -> dict[str, Any]:
    """A plain object at the top. It may allow more than `schema` does: the MCP server checks the arguments."""
    properties: dict[str, Any] = {}
    branches = [branch for key in _BRANCHES if isinstance(schema.get(key), list) for branch in schema[key]]
    for part in (*branches, schema):
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            properties |= part["properties"]
    top = {key: value for key, value in schema.items() if key not in (*_BRANCHES, "$schema", "enum", "not")}
    return dict(_storable(top | {"type": "object", "properties": properties}))


def block_text(block: Any, passed_on: str) -> str:
    """One of the SDK's content blocks as text. `passed_on` names the kinds of content that reach the model."""
    match block.type:
        case "text":
            return str(block.text)
        case "resource_link":
            return f"[resource {block.name}: {block.uri}]"
        case "resource" if hasattr(block.resource, "text"):
            return f"[resource {block.resource.uri}]\n{block.resource.text}"
        case "resource":
            return f"[resource {block.resource.uri} is left out: only {passed_on} passed on]"
    return f"[{block.type} ({block.mime_type}) is left out: only {passed_on} passed on]"


def _storable(value: Any) -> Any:
    """Servers written in Go or Rust give the bounds of 64-bit integers, which the journal cannot hold."""
    if isinstance(value, dict):
        return {storable_text(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    if isinstance(value, int | float) and abs(value) > _MAX_INTEGER:
        return _MAX_INTEGER if value > 0 else -_MAX_INTEGER
    return storable_text(value) if isinstance(value, str) else value
