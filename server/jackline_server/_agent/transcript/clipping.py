"""Shortening entries, so that a snapshot stays small whatever a session holds."""

from typing import Any

import msgspec

_MAX_BYTES = 20 * 1024
_FREE_FORM = ("arguments", "files", "labels", "settings", "notApplied", "output", "outputSchema")
_FOR_THE_VENDOR = ("blocks", "route", "refusal")  # only whole entries have these
_WITH_IMAGES = ("user", "queued", "tool_result")
_ATTEMPTS = ((16_000, 200), (4000, 100), (500, 20), (100, 5))  # characters in a text, and items in a list


def clipped(entry: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """The entry with its size. Each text keeps its beginning, and an image keeps only its type."""
    entry = {name: value for name, value in entry.items() if name not in _FOR_THE_VENDOR}
    if entry.get("images") == [] and entry["type"] == "tool_result":
        del entry["images"]
    if entry.get("labels") == {}:
        del entry["labels"]
    if (size := len(msgspec.json.encode(entry))) <= _MAX_BYTES:
        return entry, size
    if entry["type"] in _WITH_IMAGES and entry.get("images"):
        entry = entry | {"images": [image | {"data": ""} for image in entry["images"]]}
    for characters, items in _ATTEMPTS:
        short = _shorten(entry, characters, items) | {"clipped": True}
        if (size := len(msgspec.json.encode(short))) <= _MAX_BYTES:
            break
    return short, size


def _shorten(value: Any, characters: int, items: int) -> Any:
    if isinstance(value, str):
        return value[:characters]
    if isinstance(value, list):
        return [_shorten(item, characters, items) for item in value[:items]]
    if isinstance(value, dict):
        last_resort = (characters, items) == _ATTEMPTS[-1]
        return {
            key: {}
            if last_resort and key in _FREE_FORM and isinstance(item, dict | list)
            else _shorten(item, characters, items)
            for key, item in value.items()
        }
    return value
