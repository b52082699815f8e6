"""Debian 12 has Python 3.11.2. The source avoids what that release gets wrong, which a later one would not show."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [path for part in ("client", "protocol", "server") for path in (ROOT / part).glob("jackline*/**/*.py")]


def places(is_faulty):
    nodes = [(path, node) for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))]
    assert nodes
    return [f"{path.relative_to(ROOT)}:{node.lineno}" for path, node in nodes if is_faulty(node)]


def test_no_new_exception_is_raised_in_a_handler_of_groups():
    """Before 3.11.4 it is wrapped in a group, and so passes by the caller's `except`."""

    def raises_anew(node):
        handlers = node.handlers if isinstance(node, ast.TryStar) else []
        return any(isinstance(inner, ast.Raise) and inner.exc for each in handlers for inner in ast.walk(each))

    assert places(raises_anew) == []


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5 such a pattern can keep the text of a repetition that failed halfway."""

    def is_possessive(node):
        return isinstance(node, ast.Constant) and re.search(r"(?<![\\(])\)[*+?]\+", str(node.value))

    assert places(is_possessive) == []
