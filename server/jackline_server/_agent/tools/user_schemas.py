"""Users' JSON Schemas, checked off the event loop, at a bounded cost, and so that an abort can stop the check."""

import json
import re
import sys
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from .cancelling import check_cancelled
from .output import printable
from .pools import SCANNERS, SCHEMA_THREADS, Share
from .processes import Program, command_environment

MAX_SCHEMA_BYTES = 64 * 1024
_MAX_DEPTH = 40  # so that it still fits inside an entry
_CHECKER = str(Path(__file__).with_name("schema_check.py"))
# These are one step of the check that nothing can interrupt, however long it takes.
_UNSTOPPABLE = re.compile(rb'"(pattern|patternProperties|uniqueItems)":["{t]')


async def fault_of(schema: dict[str, Any], whose: Hashable) -> str | None:
    """Says what makes a schema unusable, if anything does. `whose` share of the threads is used."""
    text = msgspec.json.encode(schema)
    if len(text) > MAX_SCHEMA_BYTES:
        return f"it has {len(text):,} bytes, and the limit is {MAX_SCHEMA_BYTES:,}"
    if _depth(schema) > _MAX_DEPTH:
        return f"it is nested more than {_MAX_DEPTH} deep"
    return await Share(SCHEMA_THREADS, whose).on_thread(lambda: _fault_of(text))


async def misfit(schema: dict[str, Any], value: Any, whose: Hashable, mark: str) -> str | None:
    """Says where a value does not fit a schema, if it does not."""
    if not _UNSTOPPABLE.search(msgspec.json.encode(schema)):
        found = await Share(SCHEMA_THREADS, whose).on_thread(lambda: _checker().misfit(schema, value, check_cancelled))
    else:
        program = Program.marked([sys.executable, "-P", _CHECKER], "/", command_environment(), mark)
        async with Share(SCANNERS, whose).place():
            done = await program.run(msgspec.json.encode([schema, value]))
        found = "checking it took too long" if done.returncode else json.loads(done.stdout)
    return printable(found) if found else None


@lru_cache(maxsize=256)  # a program declares the same tools for each of its sessions
def _fault_of(text: bytes) -> str | None:
    found: str | None = _checker().fault_of(msgspec.json.decode(text), check_cancelled)
    return found


def _checker() -> Any:
    """Imported on the thread, since its library is slow to load."""
    from . import schema_check

    return schema_check


def _depth(value: Any) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, items), default=0)
