"""A restored dump. The model is scripted."""

import subprocess

import pytest

import jackline
from jackline_server._store import leases
from jackline_server._store.postgres import PostgresDatabase
from tests.agent.helpers import calling, question
from tests.support.postgres import find_programs
from tests.support.servers import running_server


@pytest.mark.parametrize("claimed", [False, True], ids=["at once", "after a node claimed it and ended"])
async def test_no_run_goes_on_in_a_restored_dump(folder, postgres, claimed):
    url, copy, path = postgres.new_database(), postgres.new_database(), str(folder / "node.sock")
    script = [calling("bash", command="true"), {"text": "Done."}]
    async with running_server(folder, script, listen=[path], database=url, approve="ask") as original:
        async with jackline.connect(path) as client:
            session = await client.create_session("s")
            await session.prompt("Go")
            await question(session)
    dump = subprocess.run([find_programs() / "pg_dump", url], capture_output=True, check=True).stdout
    subprocess.run([find_programs() / "psql", copy], input=dump, capture_output=True, check=True)
    with postgres.connect(copy) as db:
        db.execute("UPDATE server SET id = NULL")
        if claimed:
            [(incarnation,)] = db.execute("SELECT incarnation FROM sessions")
            node = PostgresDatabase(copy, 600)
            [owner] = node.run([], [lambda link: leases.claim(link, incarnation, node.epoch)])
            assert owner.epoch == node.epoch
            assert node.run([lambda link: leases.resign(link, node.epoch)], []) == [None]
            node.close()
        async with running_server(folder, script, listen=[path], database=copy, approve="ask") as restored:
            assert restored.server_id != original.server_id
            async with jackline.connect(path) as client:
                await client.session("s")
            [(last,)] = db.execute("SELECT body FROM entries ORDER BY id DESC LIMIT 1")
            assert "interrupted" in last
