"""Lengths of time as people write them in flags and settings."""

import re

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> int:
    """Returns seconds. Raises `ValueError`, with advice."""
    if not re.fullmatch(r"[1-9][0-9]{0,8}[smhd]", text):
        raise ValueError("write a whole number and a unit, such as 90s, 30m, 12h or 7d")
    return int(text[:-1]) * _SECONDS[text[-1]]
