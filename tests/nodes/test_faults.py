import pytest
import trio

import jackline
from jackline_server._agent.state.context import MESSAGE_TYPES
from jackline_server._store import journal
from jackline_server._store.errors import CommitUnknown, StoreError
from tests.durability.accounts import TOOK_EFFECT
from tests.support.servers import running_server

from .faults import fault_run


def test_nothing_is_lost_or_doubled_through_each_kind_of_fault(folder, postgres):
    kinds = ["cut in a change's COMMIT", "kill -9", "SIGSTOP", "link silent", "database"]
    outcome = trio.run(fault_run, folder, postgres, kinds, 1)
    assert outcome.problems == []
    assert outcome.handovers > 0
    assert {"increment", "create", "prompt"} <= {each.kind for each in outcome.requests if each.fate in TOOK_EFFECT}
    assert any(each.fate.startswith("unknown, then") for each in outcome.requests)


async def test_a_run_waits_out_a_read_that_finds_the_database_away(folder, postgres, monkeypatch):
    read_entries, failures = journal.read_entries, [StoreError("the database cannot be reached")]

    def away_once(db, **query):
        if failures and query["types"] == MESSAGE_TYPES:
            raise failures.pop()
        return read_entries(db, **query)

    monkeypatch.setattr(journal, "read_entries", away_once)
    node = running_server(folder, [{"text": "Scripted"}], database=postgres.new_database(), lease=600)
    async with node as server, jackline.connect(server.url) as client:
        run = await (await client.create_session()).prompt("Go")
        assert (await run.wait()).stop_reason == "complete"
    assert failures == []


async def test_an_attach_whose_claim_is_cut_off_leaves_nothing_to_resolve(folder, postgres, monkeypatch):
    async def cut_off(self, session_id):
        raise CommitUnknown("the link to the database failed during a commit")

    monkeypatch.setattr("jackline_server._cluster.routing.NodeRouting.take", cut_off)
    node = running_server(folder, database=postgres.new_database(), lease=600)
    async with node as server, jackline.connect(server.url) as client:
        await client.create_session("a")
        with pytest.raises(jackline.ServerError, match="store_unavailable"):
            await client.session("a")
