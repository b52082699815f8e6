"""Why a job was not done, in words that the server passes on."""

from collections.abc import Sequence

_NAMED = 10


class Refused(Exception):
    code: str


class TooLarge(Refused):
    code = "too_large"


class Missing(Refused):
    code = "missing"


class Conflict(Refused):
    code = "conflict"

    def __init__(self, paths: Sequence[str], what: str) -> None:
        more = f" and {len(paths) - _NAMED:,} more" * (len(paths) > _NAMED)
        super().__init__(f"{what}: {', '.join(map(shown, paths[:_NAMED]))}{more}")


def shown(path: str) -> str:
    """Returns the path as valid text. A byte that is not UTF-8 is written as in `\\xff`."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
