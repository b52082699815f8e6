"""Deciding whether a database still holds all that was acknowledged under its serverId. There is no I/O here.

The invariant: a store keeps its serverId only if it holds every commit that a node acknowledged. PostgreSQL cannot
show that by itself. A new timeline tells that a standby was promoted, but a standby never knows whether it was the
synchronous one, and a lagging standby's copy of any such record lags too. So the evidence is kept outside the database.
Each node counts its commits in the transactions themselves, and leaves the count as a `Mark` before it acknowledges
one. A database whose count is behind a mark has lost commits.

A mark is synced only while commits wait for a standby, and once more when they cease to. Without such a standby a
commit costs no second sync, but a loss of power can leave its mark behind. Such marks can prove that commits were lost,
but not that none were, so a promotion then always gives a new id.

Every change of primary begins a new generation. It is announced beside the marks before they are read, and a node looks
at the announcement after it leaves a mark. So a commit on the old primary is either seen here or never acknowledged.
"""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple


class Progress(NamedTuple):
    """One of a node's write transactions."""

    commits: int  # of this node, with this one
    position: int  # where the database's log stood when it began
    synchronous: bool  # its commit waits for a standby


class Mark(NamedTuple):
    """How far one node had got."""

    server_id: str
    generation: int
    timeline: int
    epoch: int
    progress: Progress


class Found(NamedTuple):
    """What a writable database says of itself."""

    server_id: str | None
    generation: int
    timeline: int
    known_timeline: int | None  # the one that nodes last used; None if the store is new, upgraded or vouched for
    latest_epoch: int
    commits: Mapping[int, int]  # by epoch. Nodes that ended long ago are left out.


class Verdict(Enum):
    """Each value is the reason, for the log."""

    UNCHANGED = "it is the primary that the nodes last used"
    ADOPTED = "it is new to the nodes, and nothing is known to be missing"
    FOLLOWED = "it was promoted, and holds every acknowledged commit"
    SUPERSEDED = "the nodes have since used another primary"
    UNNAMED = "it had no serverId"
    BEHIND = "it lacks commits that nodes acknowledged"
    ASYNCHRONOUS = "it was promoted or recovered, and the old primary's commits did not wait for a standby"
    UNWITNESSED = "it was promoted or recovered, and the data folder does not show which commits were acknowledged"

    @property
    def needs_new_id(self) -> bool:
        return self in (Verdict.UNNAMED, Verdict.BEHIND, Verdict.ASYNCHRONOUS, Verdict.UNWITNESSED)


def judge(found: Found, generation: int, marks: Sequence[Mark | None]) -> Verdict:
    """`generation` is the latest that was announced. `marks` were read before `found`, and a damaged one is None."""
    if found.server_id is None:
        return Verdict.UNNAMED
    promoted = found.timeline != found.known_timeline
    readable = [mark for mark in marks if mark is not None]
    # Marks of a later generation mean that this database missed a change of primary. It is an old primary, unless it
    # was itself promoted after that, in which case it lacks their commits.
    later_timelines = [mark.timeline for mark in readable if mark.generation > found.generation]
    if found.generation < generation and (not promoted or found.timeline <= max(later_timelines, default=0)):
        return Verdict.SUPERSEDED
    if later_timelines or not all(_holds(found, mark) for mark in readable if mark.server_id == found.server_id):
        return Verdict.BEHIND
    if not promoted:
        return Verdict.UNCHANGED
    if found.known_timeline is None:
        return Verdict.ADOPTED
    before_promotion = [mark.progress for mark in readable if mark.generation == found.generation]
    if None in marks or not before_promotion:
        return Verdict.UNWITNESSED
    latest = max(before_promotion, key=lambda progress: progress.position)
    return Verdict.FOLLOWED if latest.synchronous else Verdict.ASYNCHRONOUS


def _holds(found: Found, mark: Mark) -> bool:
    commits = mark.progress.commits
    return mark.epoch <= found.latest_epoch and found.commits.get(mark.epoch, commits) >= commits
