"""Short ways to say what the store's tests do."""

import json
import threading
import time
from contextlib import contextmanager
from functools import partial

from jackline_server._cluster import leases
from jackline_server._store import journal, receipts, staging
from jackline_server._store.database import Database
from jackline_server._store.journal import EntryRow, SessionRow
from jackline_server._store.receipts import Receipt, Ticket

TICKET = Ticket("me", "key", "first")
DONE = Receipt("first", "print", "committed", b"\0\xff")


def job(query, *args, **options):
    return lambda db: query(db, *args, **options)


def _unwrap(outcomes):
    if isinstance(outcomes[0], Exception):
        raise outcomes[0]
    return outcomes[0]


def read(node, query, *args, **options):
    return _unwrap(node.run([job(query, *args, **options)], []))


def write(node, query, *args, **options):
    return _unwrap(node.run([], [job(query, *args, **options)]))


def add_session(node, session_id="s", name=None):
    """Its incarnation is its id, and the node owns it."""

    def add(db):
        journal.add_session(db, SessionRow(session_id, session_id, name, 2**41, 2**41, 0, node.epoch))
        if not isinstance(node, Database):
            leases.claim(db, session_id, node.epoch)

    write(node, add)


def entry(number, kind="note", run=None, text=""):
    return EntryRow(number, kind, run, json.dumps({"id": number, "text": text}, ensure_ascii=False))


def append(node, *entries, session="s"):
    write(node, journal.append, node.epoch, [journal.AppendEntries(session, entries, 2**41)])


def take(db, ticket, receipt):
    receipts.take(db, [(ticket, receipt)])


def stage(db, incarnation, epoch, entries):
    staging.begin(db, incarnation)
    journal.insert_entries(db, incarnation, epoch, entries)


def page(node, session="s", **options):
    defaults = {"after": 0, "before": 2**53, "newest_first": False, "limit": 100, "max_bytes": 2**20}
    query = partial(journal.read_entries, **defaults, types=None, run=None)
    found, _ = read(node, query, session, **options)
    return [each["id"] for each in found.entries], found.more


@contextmanager
def uncommitted(threads, node, first, *later):
    """The node has run `first`, and goes on when the block ends. Gives the future of its outcomes."""
    reached, go_on = threading.Event(), threading.Event()

    def pause(db):
        outcome = first(db)
        reached.set()
        go_on.wait(60)
        return outcome

    outcomes = threads.submit(node.run, [], [pause, *later])
    try:
        assert reached.wait(60)
        yield outcomes
    finally:
        go_on.set()


def until_blocked(postgres):
    """Returns once some transaction waits for a lock."""
    with postgres.connect() as db:
        deadline = time.monotonic() + 30
        while not db.execute("SELECT 1 FROM pg_locks WHERE NOT granted").rowcount:
            assert time.monotonic() < deadline, "nothing waits"
            time.sleep(0.002)
