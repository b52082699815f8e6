"""The tool through which a model gives a run's typed result."""

from typing import Any

from jackline_journal._words import FINAL_ANSWER

from ..models.base import ToolSpec

_DESCRIPTION = "Give your final answer, in the form that the user's program needs. Call it once, when you are done."


def spec(schema: dict[str, Any]) -> ToolSpec:
    """A tool's arguments are an object, so a result of another type is its argument `value`."""
    if _is_object(schema):
        return ToolSpec(FINAL_ANSWER, _DESCRIPTION, schema)
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    value = {key: part for key, part in schema.items() if key not in (*shared, "$schema")}
    wrapped = {"type": "object", "properties": {"value": value}, "required": ["value"], "additionalProperties": False}
    return ToolSpec(FINAL_ANSWER, _DESCRIPTION, wrapped | shared)


def output_of(arguments: dict[str, Any], schema: dict[str, Any]) -> Any:
    return arguments if _is_object(schema) else arguments.get("value")


def _is_object(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "object"
