"""The list of sessions: filtered, in pages, and as it changes."""

import hashlib
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
import trio
from msgspec import Meta, Struct

from .._hosting import OWNER
from .._store import Store, journal, labels, owners
from .._store.journal import SessionRow, Summary
from .._store.writes import AddSession, LabelSession, RemoveSession, RenameSession
from .directory import summary
from .registry import Registry

NO_CONTROLS = r"^[^\x00-\x1f\x7f-\x9f]*\Z"
_LabelName = Annotated[str, Meta(min_length=1, max_length=64, pattern=NO_CONTROLS)]
Labels = Annotated[dict[_LabelName, Annotated[str, Meta(max_length=200, pattern=NO_CONTROLS)]], Meta(max_length=16)]

_Described = list[dict[str, Any]]
_GOOD_ENDS = (None, "complete", "aborted")
_GATHER = 0.05  # seconds for which a watcher lets changes gather


class Filter(Struct, rename="camel", forbid_unknown_fields=True, frozen=True, kw_only=True):
    labels: Labels = {}
    status: Literal["idle", "running", "waiting", "failed"] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class Listing:
    def __init__(self, store: Store, registry: Registry) -> None:
        self._store = store
        self._registry = registry
        self._turn = trio.StrictFIFOLock()
        for kind in (AddSession, LabelSession, RemoveSession, RenameSession):
            store.follow(kind, lambda _: registry.list_changed())

    async def page(self, wanted: Filter, member: str | None, cursor: int | None) -> tuple[_Described, int | None]:
        """Newest first, with the cursor of the next page if there may be one. A member gets only its own sessions."""
        if member is None:
            return await self._page(wanted, None, cursor)
        before = cursor and await self._store.read(partial(owners.position_at, member=member, rank=cursor))
        found, last = await self._page(wanted, member, before)
        return found, last and await self._store.read(partial(owners.rank_of, member=member, position=last))

    async def _page(self, wanted: Filter, member: str | None, before: int | None) -> tuple[_Described, int | None]:
        found: list[dict[str, Any]] = []
        stored_status = "idle" if wanted.status == "failed" else wanted.status
        size = wanted.limit + 1 if wanted.status is None else max(wanted.limit + 1, 200)
        query = partial(labels.latest_with, labels=wanted.labels, status=stored_status, member=member)
        while True:
            rows = await self._store.read(partial(query, limit=size, before=before))
            for row in rows:
                if _fits(described := self.describe(row, member), wanted):
                    if len(found) == wanted.limit:
                        return found, before
                    found.append(described)
                before = row.position
            if len(rows) < size:
                return found, None

    async def one(self, session_id: str, wanted: Filter) -> list[dict[str, Any]]:
        """The whole list, for a caller that may see one session only."""
        row = await self._store.read(lambda db: journal.find_session(db, session_id))
        return [described] if row is not None and _fits(described := self.describe(row, None), wanted) else []

    async def watch(
        self, wanted: Filter, member: str | None, only: str | None, seen: str | None
    ) -> tuple[_Described, str]:
        """The first page and its digest, as soon as that differs from the digest `seen`."""
        while True:
            async with self._turn:  # watchers take turns, and together leave the server half its time
                began, version = trio.current_time(), self._registry.list_version
                found = (await self._page(wanted, member, None))[0] if only is None else await self.one(only, wanted)
                if (digest := hashlib.sha256(msgspec.json.encode(found)).hexdigest()[:32]) != seen:
                    return found, digest
                await trio.sleep(min(trio.current_time() - began, _GATHER))
            if version == self._registry.list_version:
                await self._registry.list_changes.wait()
            await trio.sleep(_GATHER)

    def describe(self, row: SessionRow, member: str | None, now: Summary | None = None) -> dict[str, Any]:
        """A session as this member sees it."""
        now = now or self._registry.summary_of(row)
        return summary(self._store.server_id, row) | {
            "sessionId": owners.shown_id(member, row.id),
            "owner": row.member or OWNER.principal,
            "incarnation": row.incarnation,
            "name": row.name,
            "updatedAt": row.updated_at,
            "status": now.status,
            "labels": msgspec.json.decode(row.labels),
            "stopReason": now.stop_reason,
            "failed": now.status == "idle" and now.stop_reason not in _GOOD_ENDS,
        }


def _fits(described: dict[str, Any], wanted: Filter) -> bool:
    has_status = wanted.status in (None, described["status"]) or (wanted.status == "failed" and described["failed"])
    return has_status and wanted.labels.items() <= described["labels"].items()
