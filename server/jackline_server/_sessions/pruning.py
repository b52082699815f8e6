"""Removing sessions for their age: one that a client names, or all that the setting `retention` has outlived.

The invariant: no session with work in hand is pruned. Work begins only with an entry, so a session that was seen idle
at its last entry is idle for as long as that entry is its last. The removal commits on that condition. A prompt that
races it is either stored first, and then the session stays, or refused because the session is gone.
"""

import logging
from contextlib import suppress
from functools import partial

import trio

from .._hosting import ServiceError
from .._store import SessionGone, SessionInUse, Store, StoreError, journal
from .._store.journal import SessionRow
from .._store.writes import RemoveSession, Transaction
from .._world import now_ms
from .directory import SIZE
from .registry import Registry

log = logging.getLogger("jackline")

_PAGE = 500  # sessions
_LOOKS = 10  # in the time of one retention
_LEAST_PAUSE, _LONGEST_PAUSE = 1.0, 600.0  # seconds between looks


async def removal_if_unused(registry: Registry, row: SessionRow, seconds: float) -> RemoveSession:
    """Raises `SessionInUse` unless the session is idle and has had no entry for so long. So may the write's commit."""
    if not _is_older(row, seconds):
        raise SessionInUse("it was used more recently")
    if not row.active:
        is_idle = registry.summary_of(row).status == "idle" and not registry.is_at_work(row.id)
    else:  # the row's status may be out of date
        try:
            session = await registry.open(row.id)
        except ServiceError as error:
            if error.code == "session_not_found":
                raise
            raise SessionInUse("it is open on another node") from None
        is_idle = session.summary.status == "idle" and not registry.is_at_work(row.id)
    if not is_idle:
        raise SessionInUse("it has work in hand")
    return RemoveSession(row, SIZE, if_unchanged=True)


async def keep_pruning(store: Store, registry: Registry, retention: float) -> None:
    while True:
        with suppress(StoreError):
            await _prune_all(store, registry, retention)
        await trio.sleep(min(max(retention / _LOOKS, _LEAST_PAUSE), _LONGEST_PAUSE))


async def _prune_all(store: Store, registry: Registry, retention: float) -> None:
    before = None
    while rows := await store.read(partial(journal.latest_sessions, limit=_PAGE, before=before)):
        before = rows[-1].position
        for row in filter(partial(_is_older, seconds=retention), rows):
            try:
                removal = await removal_if_unused(registry, row, retention)
            except Exception:  # it is in use, or does not open, which was logged where it happened
                continue
            with suppress(SessionInUse, SessionGone):
                await store.let_calls_ahead()
                await store.commit(Transaction([removal]))
                log.info("session %r was removed, being older than the setting retention", row.id)


def _is_older(row: SessionRow, seconds: float) -> bool:
    return now_ms() - row.updated_at > seconds * 1000
