"""The `list` and `search` tools.

Their work is done in another process: a regular expression, or a pattern in a .gitignore, can take for ever,
and on a thread it would hold the interpreter's lock and could not be stopped.
"""

import json
import os
import re
import signal
import sys
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from jackline_protocol._text import READING_CODECS

from .base import CallContext, Tool, ToolError, ToolResult
from .paths import glob_reading, unwrapped
from .pools import SCANNERS
from .workspace import Workspace

SECONDS = 20.0  # of processor time
_PATIENCE = 120.0  # seconds in all, for a slow disk or a busy machine
_SCANNER = str(Path(__file__).with_name("scanner.py"))
_GLOB_PATH = re.compile(r"([^*?{]*/)?([^/]*[*?{].*)")  # the folders before the first wildcard, and the rest


class _Where(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    path: Annotated[str, Meta(max_length=4096, description="Where to look: the workspace unless given.")] = "."
    glob: Annotated[
        str, Meta(max_length=1000, description="Only files that match this, such as *.py or src/**/test_*.py.")
    ] = ""
    limit: Annotated[int, Meta(ge=1, le=5000, description="The most results to show.")] = 200


class ListArguments(_Where, kw_only=True):
    depth: Annotated[int, Meta(ge=0, description="Levels of folders to show; 0 for all.")] = 0


class SearchArguments(_Where, kw_only=True):
    pattern: Annotated[
        str, Meta(min_length=1, max_length=2000, description="A Python regular expression, tried on each line.")
    ]
    ignore_case: Annotated[bool, Meta(description="Whether upper and lower case match each other.")] = False


_WhereT = TypeVar("_WhereT", bound=_Where)


class _Scan(Tool[_WhereT]):
    risk = "read"
    repeatable = True

    async def path_meant(self, context: CallContext, arguments: _WhereT) -> str | None:
        return await context.workspace.other_reading(arguments.path)

    async def run(self, context: CallContext, arguments: _WhereT) -> ToolResult:
        name, workspace = arguments.path, context.workspace
        start, path_glob, note = await workspace.on_thread(name, lambda: _start(name, workspace))
        job = msgspec.to_builtins(arguments) | {"path": str(start), "root": str(workspace.root), "seconds": SECONDS}
        job |= {"patience": _PATIENCE, "hidden": await workspace.on_thread(name, workspace.hidden)}
        job |= {"pathGlob": path_glob, "otherGlob": glob_reading(arguments.glob, workspace.root)}
        job["codecs"] = {mark.hex(): codec for mark, codec in READING_CODECS.items()}
        # With -P, and away from the workspace, Python imports nothing from there, even by a relative PYTHONPATH.
        scanner = workspace.program([sys.executable, "-P", _SCANNER], context.process_mark)._replace(cwd="/")
        async with workspace.share_of(SCANNERS).place():
            done = await scanner.run(json.dumps(job).encode())
        text = done.stdout.decode(errors="replace")
        if done.returncode in (-signal.SIGPROF, -signal.SIGALRM):
            seconds = SECONDS if done.returncode == -signal.SIGPROF else _PATIENCE
            advice = "a simpler pattern or " * isinstance(arguments, SearchArguments) + "a narrower path"
            raise ToolError(f"{text}[Stopped after {seconds:g} s. Use {advice}.]")
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").strip()[-500:]
            raise ToolError(complaint or f"{self.name} was ended from outside")
        return ToolResult(text + note.lstrip())


def _start(name: str, workspace: Workspace) -> tuple[Path, str, str]:
    """Returns where to look, the glob that `name` ends in if it is one, and a note on how `name` was read."""
    glob = None if os.path.lexists(workspace.root / name) else _GLOB_PATH.fullmatch(unwrapped(name))
    place = glob[1] or "." if glob else name
    path = workspace.resolve(place, or_output=True)
    if not path.exists() or (glob and not path.is_dir()):
        raise workspace.no_such_file(name, path)
    note = workspace.reading_note(place, path)
    if glob is None:
        return path, "", note
    # As in the argument `glob`, *.py is looked for at any depth, and src/*.py only in src.
    return path, "/" * bool(glob[1]) + glob[2], f"{note}\n[The path was taken as a glob.]"


class List(_Scan[ListArguments]):
    name = "list"
    description = (
        "List the files and folders in the workspace, nearest first, or find files by name with a glob. What "
        ".gitignore names is left out, unless path points into it. Do not use it to look inside files: use search."
    )
    arguments = ListArguments


class Search(_Scan[SearchArguments]):
    name = "search"
    description = (
        "Find the lines that match a regular expression in the workspace's text files, as path:line:text. What "
        ".gitignore names is left out, unless path points into it. Do not use it to find files by name (use list) "
        "or to see a whole file (use read)."
    )
    arguments = SearchArguments
