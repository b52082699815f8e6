"""A transaction as plain data, and what each of its writes does in the database.

The invariant: a transaction's receipt and writes are stored together or not at all, and memory follows only what was
stored. A transaction holds no callbacks, so whoever builds one can affect nothing until its `Commit` has run.
The store then hands the committed writes to their followers, in the order of the commits.

Being data, transactions can be added up. The sum of many takes hardly more statements than one of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from . import accounts, journal, labels, receipts, staging, tokens
from .accounts import Charge, Room, Spend
from .journal import AppendEntries as AppendEntries
from .journal import Checkpoint, EntryRow, SessionRow, Summary
from .receipts import Receipt, Ticket
from .sql import SLICE_BYTES, Sql
from .tokens import TokenRow


class AddSession(NamedTuple):
    row: SessionRow
    entries: list[EntryRow]


class RenameSession(NamedTuple):
    incarnation: str
    name: str
    keep_existing: bool = False


class LabelSession(NamedTuple):
    incarnation: str
    labels: str  # JSON


class RemoveSession(NamedTuple):
    """Removes a session and its tokens. `slices.discard` then deletes the rest of its entries and results."""

    row: SessionRow
    listed: int  # how many of the latest sessions the directory shows
    if_unchanged: bool = False  # only if the journal still ends where `row` says
    last_listed: SessionRow | None = None  # filled in by the commit: the session that moves up into a full directory


class CopyEntries(NamedTuple):
    """The last slice of a fork. The entries up to `after` were staged."""

    source: str
    incarnation: str
    after: int
    through: int


class StageEntries(NamedTuple):
    """A part of an import, which belongs to no session until `ClaimEntries`."""

    incarnation: str
    entries: list[EntryRow]


class ClaimEntries(NamedTuple):
    incarnation: str
    staged: int


class SaveCheckpoint(NamedTuple):
    incarnation: str
    checkpoint: Checkpoint


class SetInactive(NamedTuple):
    """The session has nothing to resume, so the next start need not open it."""

    incarnation: str
    summary: Summary


class AddToken(NamedTuple):
    row: TokenRow


class RevokeToken(NamedTuple):
    id: str


_WithEntries = AppendEntries | AddSession | StageEntries
_OfJournal = AppendEntries | CopyEntries | StageEntries | ClaimEntries | SaveCheckpoint
_OfSession = AddSession | RenameSession | LabelSession | RemoveSession | SetInactive
Write = _OfJournal | _OfSession | AddToken | RevokeToken | Charge | Spend | Room

_OF_AN_OPEN_SESSION = frozenset({AppendEntries, SaveCheckpoint, SetInactive})


class Transaction(NamedTuple):
    writes: list[Write]
    receipts: Sequence[tuple[Ticket, Receipt]] = ()  # taken first; if a key is taken already, nothing is written

    def size(self) -> int:
        """About how many bytes it writes."""
        size = sum(len(receipt.result or b"") for _, receipt in self.receipts)
        for write in self.writes:
            if isinstance(write, _WithEntries):
                size += sum(len(entry.body) for entry in write.entries)
            elif isinstance(write, SaveCheckpoint):
                size += len(write.checkpoint.body)
            elif isinstance(write, CopyEntries | RemoveSession):
                size += SLICE_BYTES
        return size


class Commit(Struct):
    """The job that stores a transaction. It returns the writes, with what the database filled in."""

    transaction: Transaction
    epoch: int

    def __call__(self, db: Sql) -> list[Write]:
        writes, claims = self.transaction
        if claims:
            receipts.take(db, claims)
        if appends := [write for write in writes if type(write) is AppendEntries]:
            journal.append(db, self.epoch, appends)
        return [write if type(write) is AppendEntries else _apply(write, self.epoch, db) for write in writes]

    @property
    def can_be_added(self) -> bool:
        """Whether it touches only an open session, whose lock keeps its other transactions out of the batch."""
        return all(type(write) in _OF_AN_OPEN_SESSION for write in self.transaction.writes)


def added_up(commits: Sequence[Commit]) -> Commit:
    writes = [write for commit in commits for write in commit.transaction.writes]
    claims = [claim for commit in commits for claim in commit.transaction.receipts]
    return Commit(Transaction(writes, claims), commits[0].epoch)


def _apply(write: Write, epoch: int, db: Sql) -> Write:
    match write:
        case AddSession(row, entries):
            journal.add_session(db, row)
            labels.index(db, row.incarnation, row.labels)
            journal.insert_entries(db, row.incarnation, epoch, entries)
        case RenameSession(incarnation, name, keep_existing):
            journal.rename_session(db, incarnation, name, keep_existing=keep_existing)
        case LabelSession():
            labels.replace(db, *write)
        case RemoveSession(row, listed, if_unchanged):
            journal.remove_session(db, row.incarnation, row.last_entry if if_unchanged else None)
            labels.remove(db, row.incarnation)
            tokens.remove_of_session(db, row.incarnation)
            accounts.forget_session(db, row.incarnation)
            return RemoveSession(row, listed, if_unchanged, *journal.latest_sessions(db, 1, offset=listed - 1))
        case CopyEntries(source, incarnation, after, through):
            staging.copy(db, source, incarnation, epoch, after, through)
        case StageEntries(incarnation, entries):
            if entries:  # only its first entry tells other nodes that an import is still under way
                staging.begin(db, incarnation)
            journal.insert_entries(db, incarnation, epoch, entries)
        case ClaimEntries():
            staging.claim(db, *write)
        case SaveCheckpoint():
            journal.write_checkpoint(db, *write)
        case SetInactive():
            journal.set_inactive(db, *write)
        case AddToken(token):
            tokens.add(db, token)
        case RevokeToken(token_id):
            tokens.remove(db, token_id)
        case Charge():
            accounts.charge(db, epoch, write)
        case Spend():
            accounts.spend(db, write)
        case Room():
            accounts.lock(db, write.account)
            accounts.check(db, write)
    return write
