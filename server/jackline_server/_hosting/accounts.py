"""Members' limits: which writes go on an account, and which limits each must keep. The store does the sums."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from .._store import Store, accounts
from .._store.accounts import MICRO, Charge, Measure, Room, Spend
from .._store.journal import EntryRow
from .._store.writes import Transaction, Write
from .._world import now_ms
from .limits import Limits

_DAY_MS = 86_400_000


class Activity(NamedTuple):
    """What some entries do to a session's runs."""

    begun: Sequence[str]
    ended: Sequence[str]
    only_settles: bool  # they help work in hand to its end, so no limit may refuse them


ActivityOf = Callable[[Sequence[EntryRow]], Activity]


def size_of(entries: Sequence[EntryRow]) -> int:
    return sum(len(entry.body.encode()) for entry in entries)


def today() -> int:
    return now_ms() // _DAY_MS


class Accounts:
    def __init__(self, store: Store, limits: Limits, activity_of: ActivityOf) -> None:
        self._store = store
        self._limits = limits
        self._activity_of = activity_of

    def for_entries(self, account: str, incarnation: str, entries: Sequence[EntryRow], *, checked: bool) -> list[Write]:
        """Only a member's own request is `checked`. What a run has produced is always stored."""
        activity = self._activity_of(entries)
        charge = Charge(account, incarnation, size_of(entries), activity.begun, activity.ended)
        if not checked or activity.only_settles:
            return [charge]
        if not activity.begun:
            return [charge, self._room(account, "bytes")]
        return [charge, self._room(account, "bytes", "runs", "daily_cost")._replace(more={"daily_cost": 1 / MICRO})]

    def for_new_session(self, member: str, incarnation: str, stored_bytes: int) -> list[Write]:
        return [Charge(member, incarnation, stored_bytes), self._room(member, "sessions", "bytes")]

    async def check_new_session(self, member: str, stored_bytes: int) -> None:
        """Refuse a fork or an import before its entries are copied."""
        room = self._room(member, "sessions", "bytes")._replace(more={"sessions": 1, "bytes": stored_bytes})
        await self._store.read(partial(accounts.check, room=room))

    async def check_bytes(self, account: str) -> None:
        await self._store.read(partial(accounts.check, room=self._room(account, "bytes")))

    async def spend(self, account: str, day: int, dollars: float, *, checked: bool) -> None:
        spent: list[Write] = [Spend(account, day, round(dollars * MICRO))]
        await self._store.commit(Transaction([*spent, self._room(account, "daily_cost")] if checked else spent))

    def _room(self, account: str, *measures: Measure) -> Room:
        limits = {measure: getattr(self._limits, f"member_max_{measure}") for measure in measures}
        return Room(account, today(), {measure: limit for measure, limit in limits.items() if limit is not None})
