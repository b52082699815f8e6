"""A restored dump. The model is scripted."""

import shutil
import subprocess
from contextlib import closing

import pytest

import jackline
from jackline_server._cluster import leases
from jackline_server._cluster.database import PostgresDatabase
from jackline_server._store.errors import LeaseLost, StoreError
from tests.agent.helpers import calling, question
from tests.support.postgres import find_programs
from tests.support.servers import running_server


def dump(url):
    return subprocess.run(
        [find_programs() / "pg_dump", "--clean", "--if-exists", url], capture_output=True, check=True
    ).stdout


def load(statements, url):
    subprocess.run([find_programs() / "psql", url], input=statements, capture_output=True, check=True)


@pytest.mark.parametrize(("cleared", "same_id"), [("id", False), ("place", True)])
def test_a_loaded_dump_is_refused_until_someone_says_what_it_is(folder, postgres, cleared, same_id):
    url = postgres.new_database()
    with closing(PostgresDatabase(url, folder, 600)) as running:
        load(dump(url), url)
        [refusal] = running.run([], [lambda link: None])
        assert isinstance(refusal, LeaseLost)
    with pytest.raises(StoreError, match=f"UPDATE server SET {cleared} = NULL"):
        PostgresDatabase(url, folder)
    with postgres.connect(url) as db:
        db.execute(f"UPDATE server SET {cleared} = NULL")
    for _ in range(2):
        with closing(PostgresDatabase(url, folder)) as node:
            assert (node.server_id == running.server_id) == same_id


def test_a_copy_made_from_a_template_is_refused_too(folder, postgres):
    url = postgres.new_database()
    PostgresDatabase(url, folder).close()
    name = url.rpartition("/")[2]
    with postgres.connect() as db:
        db.execute(f"CREATE DATABASE {name}_copy TEMPLATE {name}")
    with pytest.raises(StoreError, match="is a copy"):
        PostgresDatabase(f"{url}_copy", folder)


@pytest.mark.parametrize("fate", ["lost", "an older copy", "copied with stray files"])
def test_the_same_primary_keeps_its_id_whatever_became_of_the_commits_folder(folder, postgres, fate):
    url, commits = postgres.new_database(), folder / "commits"
    with closing(PostgresDatabase(url, folder)) as first:
        shutil.copytree(commits, folder / "older")
        assert first.run([], [lambda link: None]) == [None]
    PostgresDatabase(url, folder).close()
    if fate == "copied with stray files":
        mark = next(commits.rglob("*.mark"))
        for name in (f"._{mark.name}", f"{mark.stem} copy.mark"):
            shutil.copy(mark, mark.with_name(name))
    else:
        shutil.rmtree(commits)
    if fate == "an older copy":
        (folder / "older").rename(commits)
    with closing(PostgresDatabase(url, folder)) as later:
        assert (later.server_id, later.run([], [lambda link: None])) == (first.server_id, [None])


def test_an_owner_who_is_no_superuser_can_be_a_node(folder, postgres):
    url = postgres.new_database()
    with postgres.connect() as db:
        db.execute(f"CREATE ROLE plain; ALTER DATABASE {url.rpartition('/')[2]} OWNER TO plain")
    with closing(PostgresDatabase(f"{url}?options=-crole%3Dplain", folder)) as node:
        assert node.run([lambda link: link.execute("SHOW is_superuser").fetchone()], []) == [("off",)]


@pytest.mark.parametrize("claimed", [False, True], ids=["at once", "after a node claimed it and ended"])
async def test_no_run_goes_on_in_a_restored_dump(folder, postgres, claimed):
    url, copy, path = postgres.new_database(), postgres.new_database(), str(folder / "node.sock")
    script = [calling("bash", command="true"), {"text": "Done."}]
    async with running_server(folder, script, listen=[path], database=url, approve="ask") as original:
        async with jackline.connect(path) as client:
            session = await client.create_session("s")
            await session.prompt("Go")
            await question(session)
    load(dump(url), copy)
    with postgres.connect(copy) as db:
        db.execute("UPDATE server SET id = NULL")
        if claimed:
            [(incarnation,)] = db.execute("SELECT incarnation FROM sessions")
            node = PostgresDatabase(copy, folder / "data", 600)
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
