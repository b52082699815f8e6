"""Which of the agent's entries begin and end a run, for the limit on a member's runs."""

from collections.abc import Sequence

from .._hosting import Activity
from .._store.journal import EntryRow

_SETTLING = frozenset({"abort", "answer", "dropped", "run_end", "tool_claim"})


def activity_of(entries: Sequence[EntryRow]) -> Activity:
    return Activity(
        begun=[entry.run for entry in entries if entry.run and entry.type in ("queued", "run_start")],
        ended=[entry.run for entry in entries if entry.run and entry.type == "run_end"],
        only_settles=all(entry.type in _SETTLING for entry in entries),
    )
