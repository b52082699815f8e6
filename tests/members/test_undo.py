from tests.agent.helpers import calling, finish, refusal


async def test_a_member_sees_and_undoes_changes_in_its_own_workspace_and_keeps_to_it(club, store, folder):
    script = [calling("write", path="notes", content="mine\n"), {"text": "Done."}]
    async with club(script, approve="all", **store) as server:
        session = await server.ann.create_session("s")
        run = session.run((await finish(session)).run_id)
        assert [(change.path, change.kind) for change in await run.changes()] == [("notes", "added")]
        refused = await refusal(session.fork(own_workspace=True))
        assert refused.code == "forbidden" and "one workspace" in refused.message
        assert (folder / "data/workspaces/ann/notes").exists()
        await run.undo()
        assert not (folder / "data/workspaces/ann/notes").exists()


async def test_it_works_where_the_members_folder_is_a_symlink(club, folder):
    (folder / "disk").mkdir()
    (folder / "data").mkdir(0o700)
    (folder / "data/workspaces").symlink_to(folder / "disk")
    async with club([calling("write", path="notes", content="mine\n"), {"text": "Done."}], approve="all") as server:
        session = await server.ann.create_session("s")
        run = session.run((await finish(session)).run_id)
        assert (folder / "data/workspaces/ann/notes").exists()
        await run.undo()
        assert not (folder / "data/workspaces/ann/notes").exists()
