"""Checking a user's JSON Schema, and a value against one. Everything here blocks.

It is also a program, which reads `[schema, value]` as JSON and prints what is wrong. So it imports none of the server.
"""

import itertools
import json
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jsonschema
import referencing
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

SECONDS = 3.0  # of processor time for one check
TOO_SLOW = "checking it took too long"


class _OutOfTime(Exception):
    pass


def fault_of(schema: dict[str, Any], pause: Callable[[], None]) -> str | None:
    """Says what makes a schema invalid, if anything does."""
    dialect = _dialect(schema)
    if fault := _first_fault(dialect(dialect.META_SCHEMA), schema, pause):
        return fault
    resolver = referencing.Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for keyword, text in _texts(schema):
        try:
            if keyword == "$ref":
                resolver.lookup(text)
            elif keyword == "pattern":
                re.compile(text)
        except (Unresolvable, ValueError, TypeError):
            return f"the reference {text[:100]!r} leads to nothing inside the schema"
        except (re.error, OverflowError, RecursionError):
            return f"the pattern {text[:100]!r} is not a regular expression that Python reads"
    return None


def misfit(schema: dict[str, Any], value: Any, pause: Callable[[], None]) -> str | None:
    """Says where a value does not fit a valid schema. `pause` is called between steps, and may raise."""
    # With a registry of our own, a reference is never fetched.
    return _first_fault(_dialect(schema)(schema, registry=referencing.Registry()), value, pause)


def _dialect(schema: dict[str, Any]) -> Any:
    named = {"$schema": str(schema.get("$schema"))}
    return jsonschema.validators.validator_for(named, default=jsonschema.Draft202012Validator)


def _first_fault(validator: Any, value: Any, pause: Callable[[], None]) -> str | None:
    deadline = time.thread_time() + SECONDS

    def watch() -> None:
        """References can multiply the work without end, and the library has no hook between its steps."""
        if time.thread_time() > deadline:
            raise _OutOfTime
        pause()

    tracing = sys.gettrace()
    sys.settrace(lambda frame, *_: watch() if frame.f_code.co_name == "descend" else None)
    try:
        error = jsonschema.exceptions.best_match(itertools.islice(validator.iter_errors(value), 20))
    except (_OutOfTime, RecursionError):
        return TOO_SLOW
    except (Unresolvable, re.error):
        return "the schema has a reference or a pattern that cannot be used"
    finally:
        sys.settrace(tracing)
    return None if error is None else f"{_shortened(error.message)} at {_shortened(error.json_path)}"


def _shortened(text: str) -> str:
    return text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"


def _texts(value: Any) -> Iterator[tuple[str, str]]:
    """Each text in a schema that is not example data, with its key."""
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str):
                yield key, item
            elif key not in ("const", "default", "enum", "examples"):
                yield from _texts(item)


if __name__ == "__main__":
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # the kernel ends this process, even inside a regular expression
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    given_schema, given_value = json.load(sys.stdin)
    json.dump(misfit(given_schema, given_value, lambda: None), sys.stdout)
