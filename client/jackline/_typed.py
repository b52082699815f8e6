"""A run's typed result: from the user's type to a JSON Schema, and from JSON back to the type."""

from typing import Any

import msgspec

from jackline_protocol._functions import schema_of

from ._errors import JacklineError


def output_schema(output: Any) -> dict[str, Any]:
    if isinstance(output, dict):
        return output
    try:
        return schema_of(output)
    except TypeError:
        pass
    try:
        return _with_its_object_on_top(_adapter(output).json_schema())
    except (ImportError, TypeError, RuntimeError, ValueError):
        kinds = "a dataclass, TypedDict, msgspec or Pydantic type that JSON can hold, or a JSON Schema as a dict"
        raise TypeError(f"output must be {kinds}; {output!r:.200} is not") from None


def as_type(value: Any, output: Any) -> Any:
    if output is None or isinstance(output, dict):
        return value
    try:
        if _is_for_msgspec(output):
            return msgspec.convert(value, output, strict=False, str_keys=True)
        return _adapter(output).validate_json(msgspec.json.encode(value))
    except ValueError as error:
        advice = "`run.status()` gives it as JSON"
        raise JacklineError(f"the run's output fits its schema, but its type refuses it; {advice}") from error


def _is_for_msgspec(output: Any) -> bool:
    try:
        schema_of(output)
    except TypeError:
        return False
    return True


def _adapter(output: Any) -> Any:
    import pydantic  # whoever has a type of Pydantic's has Pydantic

    return pydantic.TypeAdapter(output)


def _with_its_object_on_top(schema: dict[str, Any]) -> dict[str, Any]:
    """Pydantic gives a recursive model as a mere reference."""
    if (reference := schema.pop("$ref", None)) is None:
        return schema
    return {**schema["$defs"][reference.rpartition("/")[2]], **schema}
