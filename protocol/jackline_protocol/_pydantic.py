"""Pydantic's types as a tool's parameters or a run's result. Whoever has such a type has Pydantic installed."""

import inspect
from collections.abc import Iterable
from typing import Any, get_args

import msgspec


def is_mentioned(part: Any) -> bool:
    """Whether an annotation or a default has anything in it that only Pydantic understands."""
    return (
        hasattr(part, "__pydantic_core_schema__")
        or hasattr(part, "__get_pydantic_core_schema__")
        or type(part).__module__.partition(".")[0] in ("pydantic", "annotated_types")
        or any(map(is_mentioned, get_args(part)))
    )


class Reader:
    """Raises `TypeError` for a type that Pydantic cannot describe in a JSON Schema."""

    def __init__(self, kind: Any) -> None:
        try:
            import pydantic

            self._adapter = pydantic.TypeAdapter(kind)
            schema = self._adapter.json_schema()
        except (ImportError, RuntimeError, ValueError, NameError) as error:
            raise TypeError(str(error)) from None
        if (reference := schema.pop("$ref", None)) is not None:  # a recursive model; vendors want the object on top
            schema = {**schema["$defs"][reference.rpartition("/")[2]], **schema}
        self.schema: dict[str, Any] = schema

    def read(self, value: Any) -> Any:
        """Raises `ValueError` if the type refuses this JSON value."""
        return self._adapter.validate_json(msgspec.json.encode(value))


def parameters_reader(parameters: Iterable[inspect.Parameter]) -> Reader:
    """It reads a call's arguments into a dict. A model's fields could not have every name that a parameter can."""

    def collect(**values: Any) -> dict[str, Any]:
        return values

    named = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    collect.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
    collect.__annotations__ = {each.name: each.annotation for each in named}
    return Reader(collect)
