"""What the model and people are told of changed files. No I/O."""

import json
from collections.abc import Sequence
from typing import Any

from ..tools.printed import MAX_BYTES


def listing(summary: dict[str, Any]) -> str:
    """Returns a line for each path in one of the program's summaries."""
    lines = [f"{kind}: {_on_one_line(path)}" for path, kind in summary["named"]]
    lines += [f"and {count:,} more in {_on_one_line(folder)}" for folder, count in summary["rest"]]
    if others := summary["count"] - len(summary["named"]) - sum(count for _, count in summary["rest"]):
        lines.append(f"and {others:,} more elsewhere")
    return "\n".join(lines)


def _on_one_line(path: str) -> str:
    return path if path.isprintable() else json.dumps(path)


def effect(summary: dict[str, Any]) -> str:
    if not summary["count"]:
        return "No file in the workspace changed."
    return f"What changed in the workspace, ignored files included:\n{listing(summary)}"


def cut_off(printed: bytes | None, changed_files: str, other_folders: Sequence[str]) -> str:
    """What follows the output of a confined command that a crash cut off."""
    if not printed:
        output = "What it printed is lost." if printed is None else "It had printed nothing."
    else:
        output = "Above is what it had printed" + (", or the start of that." if len(printed) >= MAX_BYTES else ".")
    elsewhere = ", ".join(("/tmp", *other_folders))
    return "\n" * bool(printed and not printed.endswith(b"\n")) + (
        f"[The server stopped during this command, so it was cut off. It was not run again. {output} "
        f"It had no network, and could write only in the workspace and in {elsewhere}.\n{changed_files}]"
    )


def undone(run_id: str, summary: dict[str, Any]) -> str:
    return f"The user took back the changes that run {run_id} made to files. This undo has:\n{listing(summary)}"
