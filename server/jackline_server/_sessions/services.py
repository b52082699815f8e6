"""The services of the server target."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from jackline_protocol._services import MANAGEMENT, RECEIPTS, SESSIONS

from .._hosting import (
    Caller,
    Host,
    PendingChange,
    Service,
    ServiceError,
    for_members,
    local,
    read,
    size_of,
    ticket_for,
    transactional,
)
from .._store.journal import SessionRow, Summary
from .._store.owners import shown_id
from .._store.writes import ClaimEntries, LabelSession, RenameSession, StageEntries
from .directory import summary
from .lifecycle import Blueprint, Lifecycle
from .listing import NO_CONTROLS, Filter, Labels, Listing
from .pruning import removal_if_unused
from .routing import Routing
from .uploads import Uploads

NewId = Annotated[str, Meta(min_length=1, max_length=200, pattern=NO_CONTROLS)]
Name = Annotated[str, Meta(max_length=200, pattern=NO_CONTROLS)]
Age = Annotated[float, Meta(ge=0)]


class _Options(Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    pass


class PlainSession(_Options, frozen=True):
    id: NewId | None = None


class NewSession(_Options, frozen=True):
    id: NewId | None = None
    name: Name | None = None
    settings: dict[str, Any] | None = None
    labels: Labels | None = None

    def by(self, caller: Caller) -> Blueprint:
        return Blueprint(caller.identity, caller.member, self.id, self.name, self.settings, self.labels)


class ForkOptions(_Options, frozen=True):
    session_id: str
    at: Annotated[int, Meta(ge=1)] | None = None
    id: NewId | None = None
    name: Name | None = None
    own_workspace: bool = False


class ImportPart(NewSession, frozen=True, kw_only=True):
    entries: Annotated[list[dict[str, Any]], Meta(max_length=1000)]
    upload: str | None = None
    more: bool = False
    source: Name = ""


class ListOptions(Filter, frozen=True, kw_only=True):
    cursor: Annotated[int, Meta(ge=1)] | None = None


class WatchOptions(Filter, frozen=True, kw_only=True):
    after: str | None = None


_PLAIN, _NEW, _FIRST_PAGE = PlainSession(), NewSession(), ListOptions()


class Management(Service):
    service_id = MANAGEMENT

    def __init__(self, host: Host, lifecycle: Lifecycle, routing: Routing) -> None:
        self._host = host
        self._routing = routing
        self._lifecycle = lifecycle

    @for_members
    @transactional
    async def create(self, caller: Caller, change: PendingChange, options: PlainSession = _PLAIN) -> dict[str, Any]:
        row = await self._lifecycle.create(change, Blueprint(caller.identity, caller.member, options.id))
        return summary(self._lifecycle.store.server_id, row._replace(id=shown_id(caller.member, row.id)))

    @for_members
    @transactional
    async def remove(self, caller: Caller, change: PendingChange, session_id: str) -> None:
        self._lifecycle.remove(change, await self._lifecycle.find(caller.member, session_id))

    @for_members(guests=True)
    @local
    async def attach(self, caller: Caller, session_id: str) -> None:
        if self._host.draining:
            raise ServiceError("server_draining", "the server is stopping")
        if caller.member is not None:
            session_id = (await self._lifecycle.find(caller.member, session_id)).id
        await self._routing.attach(caller, session_id, self._lifecycle.registry)

    @for_members(guests=True)
    @local
    def detach(self, caller: Caller) -> None:
        caller.detach()


class Sessions(Service):
    service_id = SESSIONS

    def __init__(self, lifecycle: Lifecycle, listing: Listing, uploads: Uploads) -> None:
        self._lifecycle = lifecycle
        self._listing = listing
        self._uploads = uploads

    @for_members(guests=True)
    @read
    async def list(self, caller: Caller, listing: ListOptions = _FIRST_PAGE) -> dict[str, Any]:
        """Newest first. `cursor` is null on the last page."""
        if (only := _only_session(caller)) is not None:
            return {"sessions": await self._listing.one(only, listing), "cursor": None}
        async with caller.large_response():
            sessions, cursor = await self._listing.page(listing, caller.member, listing.cursor)
        return {"sessions": sessions, "cursor": cursor}

    @for_members(guests=True)
    @read
    async def watch(self, caller: Caller, watching: WatchOptions) -> dict[str, Any]:
        """The list's first page, as soon as it is no longer the one whose `version` is `after`."""
        sessions, version = await self._listing.watch(watching, caller.member, _only_session(caller), watching.after)
        return {"sessions": sessions, "version": version}

    @for_members(guests=True)
    @read
    async def get(self, caller: Caller, session_id: str) -> dict[str, Any]:
        return self._listing.describe(await self._lifecycle.find(caller.member, session_id), caller.member)

    @for_members
    @transactional
    async def create(self, caller: Caller, change: PendingChange, options: NewSession = _NEW) -> dict[str, Any]:
        return self._describe(caller, await self._lifecycle.create(change, options.by(caller)))

    @for_members
    @transactional
    async def label(self, caller: Caller, change: PendingChange, session_id: str, labels: Labels) -> None:
        """Replaces all of a session's labels."""
        row = await self._lifecycle.find(caller.member, session_id)
        change.writes.append(LabelSession(row.incarnation, msgspec.json.encode(labels).decode()))

    @for_members
    @transactional
    async def rename(self, caller: Caller, change: PendingChange, session_id: str, name: Name) -> None:
        row = await self._lifecycle.find(caller.member, session_id)
        change.writes.append(RenameSession(row.incarnation, name))

    @for_members
    @transactional
    async def prune(self, caller: Caller, change: PendingChange, session_id: str, older_than: Age) -> None:
        """Removes a session, unless it has work in hand or had an entry in the last `older_than` seconds."""
        row = await self._lifecycle.find(caller.member, session_id)
        change.writes.append(await removal_if_unused(self._lifecycle.registry, row, older_than))

    @for_members
    @transactional
    async def fork(self, caller: Caller, change: PendingChange, fork: ForkOptions) -> dict[str, Any]:
        source = await self._lifecycle.find(caller.member, fork.session_id)
        row = await self._lifecycle.fork(change, source, fork.at, fork.id, fork.name, own_workspace=fork.own_workspace)
        return self._describe(caller, row)

    @for_members
    @transactional
    async def import_(self, caller: Caller, change: PendingChange, part: ImportPart) -> dict[str, Any]:
        """With `more`, returns the `upload` that the next part names. The last part makes the session."""
        await self._lifecycle.check_new(part.by(caller))
        upload = await self._uploads.receive(caller, change, part.upload, part.entries)
        if part.more:
            with upload.ending_on_failure():
                await self._lifecycle.check_room(caller.member, upload.stored_bytes + size_of(change.entries))
            change.writes.append(StageEntries(upload.incarnation, change.entries))
            return {"upload": upload.incarnation}
        change.writes.append(ClaimEntries(upload.incarnation, upload.stored))
        for entry in upload.history.closing(part.source, upload.stored + len(part.entries)):
            change.append(entry)
        row = await self._lifecycle.create(change, part.by(caller), upload.incarnation, upload.stored_bytes)
        return self._describe(caller, row)

    def _describe(self, caller: Caller, new: SessionRow) -> dict[str, Any]:
        return self._listing.describe(new, caller.member, Summary())


def _only_session(caller: Caller) -> str | None:
    return None if caller.grant is None else caller.grant.session_id


class Receipts(Service):
    service_id = RECEIPTS

    def __init__(self, host: Host) -> None:
        self._changes = host.changes

    @for_members(guests=True)
    @read  # it may store a fence, but asking twice gives the same answer
    async def resolve(self, caller: Caller, request_id: str) -> dict[str, Any]:
        return await self._changes.resolve(ticket_for(caller, request_id))
