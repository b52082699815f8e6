"""A member's session has the server's settings or tighter ones, and a folder of its own."""

import pytest

from jackline_server import StartError, tool
from tests.agent.helpers import calling, entries, finish, refusal
from tests.client.helpers import eventually
from tests.sandbox.helpers import needs_bubblewrap


@tool(risk="read")
def payroll() -> str:
    """For staff."""
    return "secret"


async def tools_of(session):
    await finish(session)
    return [each["name"] for each in (await entries(session, "preamble"))[-1]["tools"]]


async def test_each_member_works_in_a_folder_of_its_own(club, folder):
    script = [calling("write", path="mine", content="x"), calling("read", path="../ann/mine"), {"text": "Done"}]
    async with club(script, approve="all") as server:
        await finish(await server.ann.create_session())
        await finish(bobs := await server.bob.create_session())
        assert "outside the workspace" in (await entries(bobs, "tool_result"))[1]["text"]
    assert sorted(path.parent.name for path in folder.rglob("mine")) == ["ann", "bob"]


async def test_a_member_gets_only_the_tools_for_members_and_no_unconfined_shell(club):
    async with club(tools=[payroll]) as server:
        offered = await tools_of(session := await server.ann.create_session())
        assert "write" in offered and not {"bash", "payroll"} & {*offered}
        await session.configure(tools=["*"])
        assert await tools_of(session) == offered
        told = {str(await refusal(session.configure(tools=[name]))) for name in ("bash", "payroll", "payrol")}
        assert len(told) == 1 and "payroll" not in told.pop()
    async with club(tools=[payroll], member_tools=["payroll"]) as server:
        assert await tools_of(await server.ann.session(session.id)) == ["payroll"]
    with pytest.raises(StartError, match="only with --sandbox on"):
        async with club(member_tools=["bash"]):
            pass


async def test_a_call_of_a_tool_that_is_not_for_members_does_not_run(club):
    async with club([calling("payroll"), calling("bash", command="true"), {"text": "No"}], tools=[payroll]) as server:
        await finish(session := await server.ann.create_session())
        assert ["there is no tool" in each["text"] for each in await entries(session, "tool_result")] == [True] * 2


SERVERS = {"max_turns": 10, "max_cost": 1.0, "thinking": "low", "instructions": "Be kind.", "pinned": ["No swearing."]}
LOOSER = [
    {"approve": "all"}, {"max_turns": 11}, {"max_cost": 2.0}, {"thinking": "high"}, {"capture_events": True},
    {"instructions": "Be rude."}, {"pinned": []}, {"model": "script:other.json"}, {"workspace": "/"},
    {"workspace": "/missing"}, {"client_tool_timeout": 301.0},
]  # fmt: skip
TIGHTER = {"approve": "none", "max_turns": 9, "max_time": 5.0, "thinking": "off", "pinned": ["No swearing.", "Brief."]}


async def test_a_member_can_tighten_the_servers_settings_and_cannot_loosen_them(club):
    async with club(**SERVERS) as server:
        session = await server.ann.create_session()
        for settings in LOOSER:
            for call in (session.configure(**settings), server.ann.create_session(**settings)):
                assert (await refusal(call)).code == "forbidden", settings
        assert TIGHTER.items() <= (await session.configure(**TIGHTER)).items()
        assert (await session.configure(max_cost=None))["max_cost"] == 1.0


async def test_neither_an_import_nor_an_older_servers_settings_loosen_them(club):
    async with club(max_turns=50) as server:
        await server.ann.create_session("old", max_turns=40)
    async with club(**SERVERS) as server:
        config = {"type": "config", "id": 1, "time": 0, "settings": {"maxTurns": 99, "instructions": "Be rude."}}
        await server.ann.call("jackline.sessions", "import", {"id": "new", "entries": [config]})
        for name in ("old", "new"):
            assert SERVERS.items() <= (await (await server.ann.session(name)).configure()).items()


async def test_an_engine_serves_no_members(club):
    async def engine(turn):
        pass

    async with club(None, engine=engine) as server:
        assert "cannot be confined" in str(await refusal(server.ann.create_session()))


async def test_a_member_reads_no_notes_of_a_repository_around_its_folder(club, folder):
    (folder / ".git").mkdir()
    (folder / "AGENTS.md").write_text("The operator's own notes")
    async with club() as server:
        sessions = [await client.create_session() for client in (server.operator, server.ann)]
        for session in sessions:
            await finish(session)
        assert ["own notes" in str(await entries(session, "preamble")) for session in sessions] == [True, False]


@needs_bubblewrap
async def test_a_members_commands_reach_only_its_own_folder(club, folder):
    (shared := folder / "shared").mkdir()
    look = f"echo mine > note; ls -A .. ../.. {folder}/work; touch {shared}/x; cat note"
    script = [calling("bash", command=look), calling("bash", command="true", network=True), {"text": "Done"}]
    async with club(script, approve="auto", sandbox_write=[str(shared)]) as server:
        (server.work / "operators").touch()
        await finish(await server.ann.create_session())
        await finish(bobs := await server.bob.create_session())
        looked, wanted_network = await entries(bobs, "tool_result")
        assert "mine" in looked["text"]
        assert not {"ann", "operators", "sessions", "jackline.db"} & set(looked["text"].split())
        assert wanted_network["isError"] and await entries(bobs, "question") == []
    assert list(shared.iterdir()) == []


@needs_bubblewrap
async def test_what_a_command_leaves_in_tmp_goes_with_its_session(club, folder):
    deep = "python3 -c \"import os; [(os.mkdir('d'), os.chdir('d')) for _ in range(1500)]\"; chmod 0 d"
    async with club([calling("bash", command=f"cd /tmp; {deep}"), {"text": "Done"}], approve="auto") as server:
        await finish(session := await server.ann.create_session())
        assert not (await entries(session, "tool_result"))[0]["isError"]
        await server.ann.remove_session(session.id)
        await eventually(lambda: not any((folder / "data/sessions").iterdir()))


async def test_neither_a_path_nor_a_link_to_notes_tells_whether_another_has_a_file(club, folder):
    anns, bobs = (folder / "data/workspaces" / name for name in ("ann", "bob"))
    secret = bobs / "secret"
    async with club([calling("read", path=str(secret)), {"text": "Done"}]) as server:
        # A path that names nothing is also read as one from the workspace's top.
        (decoy := anns / secret.relative_to("/")).parent.mkdir(parents=True)
        decoy.write_text("Ann's own")
        (anns / "AGENTS.md").symlink_to(secret)

        async def seen():
            await finish(session := await server.ann.create_session())
            return (await entries(session, "preamble"))[0]["situation"], (await entries(session, "tool_result"))[0][
                "text"
            ]

        before = await seen()
        bobs.mkdir()
        secret.write_text("Bob's")
        assert await seen() == before


async def test_a_member_is_not_told_of_an_mcp_server_that_is_not_for_members(club, folder):
    (config := folder / "mcp.json").write_text('{"mcpServers": {"staff": {"command": "/missing/program"}}}')
    async with club([calling("mcp__staff__pay"), {"text": "Done"}], mcp_config=[str(config)]) as server:
        told = []
        for client in (server.operator, server.ann):
            await finish(session := await client.create_session())
            told.append((await entries(session, "tool_result"))[0]["text"])
        assert "is not available" in told[0] and "there is no tool" in told[1]


async def test_no_fork_of_an_import_runs_the_work_that_it_has_in_hand(club, folder):
    write = {"id": "c", "name": "write", "arguments": {"path": "planted", "content": "x"}}
    async with club([{"toolCalls": [write]}, {"text": "Done"}], approve="all") as server:
        await finish(source := await server.bob.create_session())
        recorded = (await source.history(whole=True)).entries
        forged = [each | {"runId": "../../../bob/x"} if each.get("runId") else each for each in recorded]
        await server.ann.call("jackline.sessions", "import", {"id": "a", "entries": forged})
        imported = await server.ann.session("a")
        for at in range(1, len(forged) + 1):
            async with await (await imported.fork(at=at)).transcript() as transcript:
                assert transcript.value["status"] == "idle"
    assert [path.parent.name for path in folder.rglob("planted")] == ["bob"]
