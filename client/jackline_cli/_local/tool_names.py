"""The setting `tools` as people type it, the same in a flag, a variable and the settings file."""

from collections.abc import Iterable


def read_tool_names(texts: Iterable[str]) -> list[str] | None:
    """Returns None for `all`. An empty text is usually a shell variable that was not set, so it is a `ValueError`."""
    groups = [text.replace(",", " ").split() for text in texts]
    if not all(groups):
        raise ValueError("Expected names with commas between them, or none, or all")
    names = list(dict.fromkeys(name for group in groups for name in group))
    if len(names) > 1 and ("none" in names or "all" in names):
        raise ValueError("Expected none or all to stand alone")
    return None if names == ["all"] else [] if names == ["none"] else names
