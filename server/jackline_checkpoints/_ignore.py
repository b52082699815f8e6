"""What .gitignore files say. No I/O. A folder's path ends in a slash here."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any


class Rule:
    """A line of a .gitignore."""

    def __init__(self, folder: str, line: str) -> None:
        self.folder = folder
        self._line = line
        # Text that every matching path holds. Looking for it spares most rules their regular expression.
        plain_start = re.split(r"[\[\\]", line.removeprefix("!"))[0]
        self.clue = max(re.split(r"[*?/\s]", plain_start), key=len)

    @cached_property
    def _pattern(self) -> Any:
        from pathspec import GitIgnoreSpec  # slow to load, and many folders have no rule that applies

        with suppress(ValueError, re.error, IndexError):  # git passes over a bad pattern too
            return GitIgnoreSpec.from_lines([self._line]).patterns[0]
        return None

    def verdict(self, path: str) -> bool | None:
        """Whether the path is ignored, or None if this rule does not say."""
        if (pattern := self._pattern) is None or pattern.regex is None:
            return None
        matches = any(map(_is_about_the_last_part, pattern.regex.finditer(path[len(self.folder) :])))
        return bool(pattern.include) if matches else None


Rules = list[Rule]  # the one that decides comes first: the innermost file's last line


def with_lines(outer: Rules, folder: str, lines: Iterable[str]) -> Rules:
    """Returns the rules inside a folder whose .gitignore has these lines."""
    own = [Rule(folder, line.rstrip("\r\n")) for line in lines if line.strip() and not line.startswith("#")]
    return [*reversed(own), *outer] if own else outer


def is_ignored(path: str, rules: Rules) -> bool:
    for rule in rules:
        if rule.clue in path and (verdict := rule.verdict(path)) is not None:
            return verdict
    return False


def _is_about_the_last_part(found: re.Match[str]) -> bool:
    """pathspec also matches a folder's contents, up to a group for its slash. The walk has judged that folder."""
    return found.lastindex is None or found.end() == len(found.string)
