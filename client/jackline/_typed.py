"""A run's typed result: from the user's type to a JSON Schema, and from JSON back to the type."""

from typing import Any

import msgspec

from jackline_protocol._functions import schema_of
from jackline_protocol._pydantic import Reader

from ._errors import JacklineError


def output_schema(output: Any) -> dict[str, Any]:
    if isinstance(output, dict):
        return output
    try:
        return schema_of(output)
    except TypeError:
        pass
    try:
        return Reader(output).schema
    except TypeError:
        kinds = "a dataclass, TypedDict, msgspec or Pydantic type that JSON can hold, or a JSON Schema as a dict"
        raise TypeError(f"output must be {kinds}; {output!r:.200} is not") from None


def as_type(value: Any, output: Any) -> Any:
    if output is None or isinstance(output, dict):
        return value
    try:
        if _is_for_msgspec(output):
            return msgspec.convert(value, output, strict=False, str_keys=True)
        return Reader(output).read(value)
    except ValueError as error:
        advice = "`run.status()` gives it as JSON"
        raise JacklineError(f"the run's output fits its schema, but its type refuses it; {advice}") from error


def _is_for_msgspec(output: Any) -> bool:
    try:
        schema_of(output)
    except TypeError:
        return False
    return True
