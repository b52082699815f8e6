"""Pairing the lines of two texts, in nearly linear time. `difflib` alone takes minutes on many similar lines."""

import bisect
import difflib
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")

_ALIGNED_LINES = 200_000  # bounds the memory: a longer changed stretch counts as replaced whole


class _Watcher(Protocol):
    def __call__(self, items: Iterable[T], /) -> Iterator[T]: ...


class Alignment(difflib.SequenceMatcher[str]):
    """A patience diff: lines that occur once in each text are paired first, and then the lines between those.

    The result is always a true diff, though not always the shortest. Each long loop takes its items through
    `watched`, which can stop the work by raising.
    """

    def __init__(self, old: list[str], new: list[str], watched: _Watcher = iter) -> None:
        super().__init__()
        start, end = _shared_ends(old, new, watched)
        self._blocks = [difflib.Match(0, 0, start)]
        if max(len(old), len(new)) - start - end <= _ALIGNED_LINES:
            for i, j in watched(_pairs(old[start : len(old) - end], new[start : len(new) - end], watched)):
                self._add(start + i, start + j, 1)
        self._add(len(old) - end, len(new) - end, end)

    def get_matching_blocks(self) -> list[difflib.Match]:
        return self._blocks

    def _add(self, i: int, j: int, size: int) -> None:
        last = self._blocks[-1]
        if (last.a + last.size, last.b + last.size) == (i, j):
            self._blocks[-1] = difflib.Match(last.a, last.b, last.size + size)
        else:
            self._blocks.append(difflib.Match(i, j, size))


def _shared_ends(a: list[str], b: list[str], watched: _Watcher) -> tuple[int, int]:
    """Returns how many lines are the same at the start, and how many of the others at the end."""
    most = min(len(a), len(b))
    start = next((n for n in watched(range(most)) if a[n] != b[n]), most)
    return start, next((n for n in watched(range(most - start)) if a[~n] != b[~n]), most - start)


def _pairs(a: list[str], b: list[str], watched: _Watcher) -> Iterator[tuple[int, int]]:
    """Yields the indexes of the lines that are kept, in order."""
    i = j = 0
    for i_stop, j_stop in [*_anchors(a, b, watched), (len(a), len(b))]:
        if i < i_stop and j < j_stop:
            yield from ((i + x, j + y) for x, y in _nearest_pairs(a[i:i_stop], b[j:j_stop], watched))
        if i_stop < len(a):
            yield i_stop, j_stop
        i, j = i_stop + 1, j_stop + 1


def _anchors(a: list[str], b: list[str], watched: _Watcher) -> list[tuple[int, int]]:
    """Returns the indexes of the longest series of lines that occur once in each text, and in the same order."""
    in_a, in_b = _unique(a, watched), _unique(b, watched)
    pairs = {in_b[line]: i for line, i in watched(in_a.items()) if line in in_b}
    ends: list[int] = []  # for each length, the lowest index in `b` at which a series of that length ends
    previous: dict[int, int] = {}
    for j in watched(pairs):
        length = bisect.bisect(ends, j)
        previous[j] = ends[length - 1] if length else -1
        ends[length : length + 1] = [j]
    series, j = [], ends[-1] if ends else -1
    while j >= 0:
        series.append((pairs[j], j))
        j = previous[j]
    return series[::-1]


def _unique(lines: list[str], watched: _Watcher) -> dict[str, int]:
    indexes: dict[str, int] = {}
    for index, line in watched(enumerate(lines)):
        indexes[line] = -1 if line in indexes else index
    return {line: index for line, index in indexes.items() if index >= 0}


def _nearest_pairs(a: list[str], b: list[str], watched: _Watcher) -> Iterator[tuple[int, int]]:
    """After each difference, goes on from the nearest line that both have. It looks only as far as it then moves."""
    _, end = _shared_ends(a, b, watched)
    i, j, a_stop, b_stop = 0, 0, len(a) - end, len(b) - end
    while i < a_stop and j < b_stop:
        in_a: dict[str, int] = {}
        in_b: dict[str, int] = {}
        for step in watched(range(max(a_stop - i, b_stop - j))):
            x, y = min(i + step, a_stop - 1), min(j + step, b_stop - 1)
            in_a.setdefault(a[x], x)
            in_b.setdefault(b[y], y)
            if found := [(in_a[line], in_b[line]) for line in (a[x], b[y]) if line in in_a and line in in_b]:
                i, j = min(found, key=sum)
                break
        else:
            break
        yield i, j
        i, j = i + 1, j + 1
    yield from zip(range(a_stop, len(a)), range(b_stop, len(b)), strict=True)
