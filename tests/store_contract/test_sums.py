"""Transactions that wait together are stored as their sum, and each still succeeds or fails by itself."""

import trio

from jackline_server._store import SessionGone, Store, journal, receipts, sharer
from jackline_server._store.receipts import KeyTaken, Ticket
from jackline_server._store.writes import AppendEntries, Transaction
from tests.store_contract.jobs import DONE, add_session, entry, page, read, take, write

ODD = 'a "quote", a \\, a {brace}, NULL and a \0'


def change(number, key=None):
    session = f"s{number}"
    receipt = DONE._replace(incarnation=session, result=bytes([number]) if number % 2 else None)
    append = AppendEntries(session, [entry(1, text=ODD), entry(2, run=ODD)], number)
    return Transaction([append], [(Ticket("me", key or f"key {number}", "first"), receipt)])


class Counting(Store):
    trips = 0

    async def _run(self, reads, writes):
        self.trips += 1
        self.jobs = len(writes)
        return await super()._run(reads, writes)


async def commit_together(database, transactions):
    store, failures, folded = Counting(database), {}, []

    async def commit(number, transaction):
        sharer.set(number)
        try:
            await store.commit(transaction, lambda write: folded.append(write.incarnation))
        except Exception as error:
            failures[number] = type(error)

    async with trio.open_nursery() as storage:
        async with trio.open_nursery() as nursery:
            for number, transaction in enumerate(transactions):
                nursery.start_soon(commit, number, transaction)
                await trio.testing.wait_all_tasks_blocked()
            storage.start_soon(store.serve)
        storage.cancel_scope.cancel()
    return store, failures, folded


async def test_many_changes_are_one_job_in_one_trip(store):
    for number in range(13):
        add_session(store, f"s{number}")
    served, failures, folded = await commit_together(store, [change(number) for number in range(13)])
    assert (served.trips, served.jobs, failures, len(set(folded))) == (1, 1, {}, 13)
    for number in range(13):
        [(ticket, receipt)] = change(number).receipts
        row = read(store, journal.find_session, f"s{number}")
        assert (row.last_entry, row.updated_at, read(store, receipts.look_up, ticket)) == (2, number, receipt)
        assert page(store, f"s{number}", run=ODD) == ([2], False)


async def test_a_repeated_key_a_fence_and_a_removed_session_fail_alone(store):
    for number in range(5):
        add_session(store, f"s{number}")
    write(store, take, Ticket("me", "key 1", "earlier"), DONE)
    write(store, receipts.fence, Ticket("me", "key 2", "first"))
    _, failures, folded = await commit_together(store, [*map(change, range(4)), change(4, "key 0"), change(5)])
    assert failures == {1: KeyTaken, 2: KeyTaken, 4: KeyTaken, 5: SessionGone}
    assert folded == ["s0", "s3"]
    assert [read(store, journal.find_session, f"s{number}").last_entry for number in range(5)] == [2, 0, 0, 2, 0]
    assert read(store, receipts.look_up, Ticket("me", "key 5", "first")) is None
