"""Looking for the file that a model meant, when the path that it wrote names nothing.

The functions that give readings only rewrite text. Their callers decide whether a reading may be used.
"""

import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from msgspec import Meta

from .cancelling import cancellable
from .descriptors import opened_folder
from .matching import closest

PathArgument = Annotated[
    str, Meta(min_length=1, max_length=4096, description="The file's path, relative to the workspace or absolute.")
]

_SEARCHED_FILES = 5000
_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\}|%USERPROFILE%)(?=/|\Z)")
_ELSEWHERE = re.compile(r"(?:~[\w.+-]+|\$[A-Z_][A-Z0-9_]+|\$\{\w+\})(?=/)")  # a user's home, or a variable
_QUOTES = {'""', "''", "``", "<>", "\u201c\u201d", "\u2018\u2019"}


def path_readings(name: str, workspace: Path) -> set[str]:
    """Returns `name` with every combination of the slips that models make undone."""
    rules: list[Callable[[str], str]] = [
        unwrapped,
        lambda each: unwrapped(each.removeprefix("@")),
        _from_url,
        lambda each: re.sub(r"\\([ ()\[\]'&])", r"\1", each),  # escaped for a shell
        _with_slashes,
        lambda each: each.removeprefix(f"{workspace}/").lstrip("/"),
        lambda each: _without_workspace(each, workspace),
    ]
    readings = {name}
    for rule in rules:
        readings |= {rule(each) for each in readings}
    return readings


def as_a_shell_reads(name: str) -> str | None:
    """Returns `name` with a leading `~`, `~user` or `$HOME` expanded, or None if it has no such start.

    An unknown user or another variable is left in place, so the result is absolute only if its meaning is known.
    """
    plain = _with_slashes(unwrapped(unwrapped(name).removeprefix("@")))
    if _HOME.match(plain) or _ELSEWHERE.match(plain):
        return os.path.expanduser(_HOME.sub("~", plain, 1) if _HOME.match(plain) else plain)
    return None


def glob_reading(glob: str, workspace: Path) -> str:
    """Returns `glob` without quotes or the workspace's path, and with a list such as `*.py, *.js` in braces."""
    plain = _with_slashes(unwrapped(glob))
    if (inner := _without_workspace(plain, workspace)) != plain:
        plain = f"/{inner}"  # the slash ties the glob to the top, as the workspace's path did
    plain = re.sub(r"\{([^{},]*)\}", r"\1", re.sub(r"\s*[,|]\s*", ",", plain))
    if "," in re.sub(r"\{.*\}", "", plain):
        return f"{{{plain}}}"
    return f"*{plain}" if re.fullmatch(r"\.\w+", plain) else plain


def unwrapped(text: str) -> str:
    """Returns `text` without the whitespace and the pairs of quotes around it."""
    text = text.strip()
    while len(text) > 1 and text[0] + text[-1] in _QUOTES:
        text = text[1:-1].strip()
    return text


def _as_typed(name: str) -> str:
    """Returns one form for names that look alike. macOS decomposes accents, and puts a narrow space before "PM"."""
    return re.sub(r"[\u00a0\u2000-\u200a\u202f]", " ", unicodedata.normalize("NFC", name)).replace("\u2019", "'")


def _from_url(name: str) -> str:
    url = re.fullmatch(r"file:(?://(?:localhost(?=/))?)?(.+)", name, re.IGNORECASE)
    return unquote(url[1]) if url else name


def _with_slashes(name: str) -> str:
    return re.sub(r"\\+", "/", name)


def _without_workspace(name: str, workspace: Path) -> str:
    """In /repo/parts/kiln, each of kiln/a, parts/kiln/a and /repo/parts/kiln/a becomes a."""
    parts = Path(name).parts
    for count in range(len(workspace.parts), 0, -1):
        if parts[:count] == workspace.parts[-count:]:
            return "/".join(parts[count:])
    return name


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def lookalikes(path: Path, roots: list[Path]) -> set[Path]:
    """Returns the real paths in `roots` that exist, and differ from `path` at most in ways that cannot be seen."""
    if (root := next(filter(path.is_relative_to, roots), None)) is None:
        return set()
    found = {root}
    for part in path.relative_to(root).parts:
        entries = (real(entry) for folder in found for entry in _entries_like(folder, part))
        found = {entry for entry in entries if entry.is_relative_to(root)}
    return set(filter(os.path.exists, found))


def _entries_like(folder: Path, name: str) -> list[Path]:
    if os.path.lexists(folder / name):
        return [folder / name]
    wanted = _as_typed(name)
    with suppress(OSError):
        return [folder / each for each in cancellable(os.listdir(folder)) if _as_typed(each) == wanted]
    return []


def looks_new(written: Path, reading: Path, workspace: Path) -> bool:
    """In a workspace named kiln that has a folder kiln, writing kiln/README.md must not replace README.md."""
    in_another_folder = written.parent not in (workspace, reading.parent) and written.is_relative_to(workspace)
    return not reading.is_file() or (in_another_folder and os.path.isdir(written.parent))


def _is_searched(folder: str) -> bool:
    return folder[0] != "." and folder not in ("node_modules", "__pycache__")


def nearest_files(path: Path, workspace: Path, hidden: Container[str]) -> list[str]:
    """Returns up to three files whose names are most like the missing `path`."""
    # Start beside the missing file, so that a huge workspace cannot use up the search first.
    start = next((folder for folder in path.parents if folder.is_dir()), workspace)
    files: set[str] = set()
    for root in {start, workspace}:
        found: list[str] = []
        with suppress(OSError), opened_folder(root) as top:
            for below, folders, names, _ in cancellable(itertools.islice(os.fwalk(dir_fd=top), _SEARCHED_FILES), 1):
                folder = os.path.normpath(root / below)
                folders[:] = [each for each in folders if _is_searched(each) and f"{folder}/{each}" not in hidden]
                paths = (f"{folder}/{each}" for each in names[:_SEARCHED_FILES])
                found += (os.path.relpath(each, workspace) for each in paths if each not in hidden)
                if len(found) >= _SEARCHED_FILES:
                    break
        files.update(found)
    namesakes = sorted(file for file in files if os.path.basename(file).lower() == path.name.lower())
    return list(dict.fromkeys(namesakes[:2] + closest(os.path.relpath(path, workspace), sorted(files), 3, 0.6)))[:3]
