"""The services of the server target."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from jackline_protocol._services import MANAGEMENT, RECEIPTS, SESSIONS

from .._hosting import Caller, Host, PendingChange, Service, ServiceError, local, read, ticket_for, transactional
from .._store import journal
from .._store.journal import SessionRow
from .._store.writes import ClaimEntries, RenameSession, StageEntries
from .directory import summary
from .lifecycle import Lifecycle
from .routing import Routing
from .uploads import Uploads

_NO_CONTROLS = r"^[^\x00-\x1f\x7f-\x9f]*\Z"
NewId = Annotated[str, Meta(min_length=1, max_length=200, pattern=_NO_CONTROLS)]
Name = Annotated[str, Meta(max_length=200, pattern=_NO_CONTROLS)]


class _Options(Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    pass


class PlainSession(_Options, frozen=True):
    id: NewId | None = None


class NewSession(_Options, frozen=True):
    id: NewId | None = None
    name: Name | None = None
    settings: dict[str, Any] | None = None


class ForkOptions(_Options, frozen=True):
    session_id: str
    at: Annotated[int, Meta(ge=1)] | None = None
    id: NewId | None = None
    name: Name | None = None


class ImportPart(NewSession, frozen=True, kw_only=True):
    entries: Annotated[list[dict[str, Any]], Meta(max_length=1000)]
    upload: str | None = None
    more: bool = False
    source: Name = ""


class ListOptions(_Options, frozen=True):
    cursor: Annotated[int, Meta(ge=1)] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


_PLAIN, _NEW, _FIRST_PAGE = PlainSession(), NewSession(), ListOptions()


class Management(Service):
    service_id = MANAGEMENT

    def __init__(self, host: Host, lifecycle: Lifecycle, routing: Routing) -> None:
        self._host = host
        self._routing = routing
        self._lifecycle = lifecycle

    @transactional
    def create(self, change: PendingChange, options: PlainSession = _PLAIN) -> dict[str, Any]:
        return summary(self._lifecycle.store.server_id, self._lifecycle.create(change, options.id, None, {}))

    @transactional
    async def remove(self, change: PendingChange, session_id: str) -> None:
        self._lifecycle.remove(change, await self._lifecycle.find(session_id))

    @local
    async def attach(self, caller: Caller, session_id: str) -> None:
        if self._host.draining:
            raise ServiceError("server_draining", "the server is stopping")
        await self._routing.attach(caller, session_id, self._lifecycle.registry)

    @local
    def detach(self, caller: Caller) -> None:
        caller.detach()


class Sessions(Service):
    service_id = SESSIONS

    def __init__(self, lifecycle: Lifecycle, uploads: Uploads) -> None:
        self._lifecycle = lifecycle
        self._uploads = uploads

    @read
    async def list(self, caller: Caller, listing: ListOptions = _FIRST_PAGE) -> dict[str, Any]:
        """Newest first. `cursor` is null on the last page."""
        if caller.grant is not None and caller.grant.session_id is not None:
            return {"sessions": [await self.get(caller, caller.grant.session_id)], "cursor": None}
        async with caller.large_response():
            store = self._lifecycle.store
            rows = await store.read(lambda db: journal.latest_sessions(db, listing.limit + 1, listing.cursor))
        page = rows[: listing.limit]
        cursor = page[-1].position if len(rows) > len(page) else None
        statuses = await self._lifecycle.registry.statuses(page)
        return {"sessions": [self._describe(row, statuses[row.id]) for row in page], "cursor": cursor}

    @read
    async def get(self, caller: Caller, session_id: str) -> dict[str, Any]:
        row = await self._lifecycle.find(session_id)
        return self._describe(row, (await self._lifecycle.registry.statuses([row]))[row.id])

    @transactional
    def create(self, change: PendingChange, options: NewSession = _NEW) -> dict[str, Any]:
        return self._describe(self._lifecycle.create(change, options.id, options.name, options.settings or {}))

    @transactional
    async def rename(self, change: PendingChange, session_id: str, name: Name) -> None:
        row = await self._lifecycle.find(session_id)
        change.writes.append(RenameSession(row.incarnation, name))

    @transactional
    async def fork(self, change: PendingChange, fork: ForkOptions) -> dict[str, Any]:
        source = await self._lifecycle.find(fork.session_id)
        row = await self._lifecycle.fork(change, source, fork.at or source.last_entry, fork.id, fork.name)
        return self._describe(row)

    @transactional
    async def import_(self, caller: Caller, change: PendingChange, part: ImportPart) -> dict[str, Any]:
        """With `more`, returns the `upload` that the next part names. The last part makes the session."""
        await self._lifecycle.check_new(part.id, part.settings or {})
        upload = await self._uploads.receive(caller, change, part.upload, part.entries)
        if part.more:
            change.writes.append(StageEntries(upload.incarnation, change.entries))
            return {"upload": upload.incarnation}
        change.writes.append(ClaimEntries(upload.incarnation, upload.stored))
        for entry in upload.history.closing(part.source, upload.stored + len(part.entries)):
            change.append(entry)
        row = self._lifecycle.create(change, part.id, part.name, part.settings or {}, upload.incarnation)
        return self._describe(row)

    def _describe(self, row: SessionRow, status: str = "idle") -> dict[str, Any]:
        return summary(self._lifecycle.store.server_id, row) | {
            "incarnation": row.incarnation,
            "name": row.name,
            "updatedAt": row.updated_at,
            "status": status,
        }


class Receipts(Service):
    service_id = RECEIPTS

    def __init__(self, host: Host) -> None:
        self._changes = host.changes

    @read  # it may store a fence, but asking twice gives the same answer
    async def resolve(self, caller: Caller, request_id: str) -> dict[str, Any]:
        return await self._changes.resolve(ticket_for(caller, request_id))
