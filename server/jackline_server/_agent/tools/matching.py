"""Finding what texts have in common, in nearly linear time. `difflib` alone takes minutes on many similar lines."""

import difflib
import heapq
from collections.abc import Iterable

from jackline_checkpoints import alignment

from .cancelling import cancellable

_COMPARED_CHARACTERS = 200
_PIECES = 16
_SHORTLIST = 12


def closest(text: str, candidates: Iterable[str], count: int, cutoff: float) -> list[str]:
    """Like `difflib.get_close_matches`, but it compares only the candidates that hold the most pieces of `text`."""
    text = text[-_COMPARED_CHARACTERS:]
    size = max(2, len(text) // _PIECES)
    pieces = {text[start : start + size] for start in range(0, len(text), size)}

    def promise(candidate: str) -> tuple[int, int]:
        return sum(piece in candidate for piece in pieces), -abs(len(candidate) - len(text))

    shortlist = heapq.nlargest(_SHORTLIST, cancellable(dict.fromkeys(cancellable(candidates))), key=promise)
    return difflib.get_close_matches(text, shortlist, count, cutoff)


class Alignment(alignment.Alignment):
    """One that stops when the call that its thread works for is cancelled."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(old, new, cancellable)
