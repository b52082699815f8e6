"""Journals that arrive in parts. The parts are stored as they come, and belong to no session until the last."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, Protocol

import trio
from msgspec import Meta, Struct, field

from jackline_protocol._cbor import is_dense_value
from jackline_protocol._errors import ProtocolValidationError, convert

from .._hosting import Caller, PendingChange, ServiceError, size_of
from .._store import Store, slices
from .._store.writes import ClaimEntries, StageEntries
from .._world import new_id

MAX_UPLOADS = 64
_OF_A_MEMBER = 2
MAX_ENTRIES = 5_000_000
PATIENCE = 600.0  # seconds from one part to the next
_ENTRIES_PER_TURN = 50


class History(Protocol):
    """Judges one journal. It refuses with a `ServiceError` or a `ProtocolValidationError`."""

    def admit(self, fields: dict[str, Any]) -> dict[str, Any]: ...

    def closing(self, source: str, at: int) -> Sequence[Struct]: ...


class _Stamp(Struct):
    type: str
    id: int
    time: Annotated[int, Meta(ge=0, lt=253_370_764_800_000)]  # before the year 9999


class Upload(Struct):
    history: History
    member: str | None
    incarnation: str = field(default_factory=lambda: new_id(10))
    stored: int = 0
    stored_bytes: int = 0
    waiting: bool = False  # for the next part. Otherwise `history` may be ahead of the store.
    expiry: trio.CancelScope = field(default_factory=trio.CancelScope)

    @contextmanager
    def ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.expiry.cancel()
            raise


class Uploads:
    def __init__(self, store: Store, nursery: trio.Nursery, new_history: Callable[[], History]) -> None:
        self._store = store
        self._nursery = nursery
        self._new_history = new_history
        self._open: dict[str, Upload] = {}
        store.follow(StageEntries, self._staged)
        store.follow(ClaimEntries, self._claimed)

    async def receive(
        self, caller: Caller, change: PendingChange, upload_id: str | None, entries: Sequence[dict[str, Any]]
    ) -> Upload:
        """Check a part and put it in `change`. A refusal ends the upload."""
        upload = self._begin(caller.member) if upload_id is None else self._open.get(upload_id)
        if upload is None or upload.member != caller.member or (upload_id is not None and not upload.waiting):
            raise ServiceError("upload_not_found", "that upload was cut off or has expired; start the import again")
        upload.waiting, upload.expiry.deadline = False, trio.current_time() + PATIENCE
        change.start_after(upload.stored)
        with upload.ending_on_failure():
            for number, entry in enumerate(entries, upload.stored + 1):
                if is_dense_value(entry):
                    await caller.on_dense_thread(partial(_admit, change, upload.history, number, entry))
                else:
                    _admit(change, upload.history, number, entry)
                if number % _ENTRIES_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()
        return upload

    def _staged(self, part: StageEntries) -> None:
        if (upload := self._open.get(part.incarnation)) is not None:
            upload.stored, upload.waiting = upload.stored + len(part.entries), True
            upload.stored_bytes += size_of(part.entries)

    def _claimed(self, claim: ClaimEntries) -> None:
        if (upload := self._open.get(claim.incarnation)) is not None:
            upload.expiry.cancel()

    def _begin(self, member: str | None) -> Upload:
        most = MAX_UPLOADS if member is None else _OF_A_MEMBER
        if sum(upload.member == member for upload in self._open.values()) >= most:
            raise ServiceError("limit_exceeded", f"{most} imports are unfinished; try again in ten minutes")
        upload = Upload(self._new_history(), member)
        self._open[upload.incarnation] = upload
        self._nursery.start_soon(self._clear_up_after, upload)
        return upload

    async def _clear_up_after(self, upload: Upload) -> None:
        with upload.expiry:
            await trio.sleep_forever()
        del self._open[upload.incarnation]
        await slices.abandon(self._store, upload.incarnation)


def _admit(change: PendingChange, history: History, number: int, entry: dict[str, Any]) -> None:
    if number > MAX_ENTRIES:
        raise ServiceError("limit_exceeded", f"an import holds at most {MAX_ENTRIES:,} entries")
    try:
        if (found := convert(entry, _Stamp).id) != number:
            raise ServiceError("service_invalid_value", f"its id is {found}, so entries are missing or out of order")
        change.append_stamped(history.admit(entry))
    except ProtocolValidationError as error:
        raise ServiceError("service_invalid_value", f"entry {number}: {error.reason}") from None
    except ServiceError as error:
        raise ServiceError(error.code, f"entry {number}: {error.message}") from None
