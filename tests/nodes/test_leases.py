"""Nodes on one database: who has a session, and what they share. Every model here is scripted."""

import signal
import time
from contextlib import asynccontextmanager, suppress

import pytest
import trio

import jackline
from jackline_protocol._services import DIRECTORY, DOCTOR, MANAGEMENT, PROBE, SESSIONS
from jackline_server import Service, tool
from tests.agent.helpers import calling, entries, question, until
from tests.agent.test_recovery import BLOCKS, is_alive, tool_says
from tests.network.links import ACCESS, TCP, WS, http, open_link
from tests.support.servers import ServerProcess, running_server
from tests.support.wire import open_wire, refusal

from .faults_relay import Relay

FOR_EVER = 600  # a lease that no test outlasts


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def node(folder, url):
    """Starts a node in this process. All share one data folder and one workspace."""

    @asynccontextmanager
    async def start(name, script=None, listen=(), **options):
        path = folder / f"{name}.sock"
        options = {"database": url, "lease": FOR_EVER, "approve": "all", "probe": True} | options
        async with running_server(folder, script, listen=[str(path), *listen], **options) as server:
            server.path = path
            yield server

    return start


@pytest.fixture
def query(postgres, url):
    def run(text):
        with postgres.connect(url) as db:
            return db.execute(text).fetchall()

    return run


@pytest.fixture
async def relay(url, nursery):
    relay = Relay(url)
    await nursery.start(relay.run)
    return relay


async def eventually(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.02)


async def until_ready(server):
    with trio.fail_after(30):
        while True:
            with suppress(trio.BrokenResourceError):  # a node that joins drops those whom it was turning away
                if (await http(server.urls[1], "/readyz"))[0] == 200:
                    return
            await trio.sleep(0.02)


async def test_a_killed_nodes_run_is_taken_over_without_a_client_and_its_processes_end(folder, url, node, query):
    script = [calling("bash", command=BLOCKS), {"text": "Done"}]
    with ServerProcess(folder, "--database", url, "--lease", 1, "--approve", "all", script=script) as first:
        async with jackline.connect(first.url) as client:
            session = await client.create_session("s")
            await session.prompt("Go")
            await until(session, tool_says("started"))
        pid = int((first.work / "pid").read_text())
        async with node("b", script) as second:
            await trio.sleep(1.2)  # longer than the lease: a tool keeps it, and a new node spares its processes
            assert (is_alive(pid), query("SELECT owner, status FROM sessions")) == (True, [(1, "running")])
            first.kill()
            await eventually(lambda: query("SELECT owner FROM sessions") == [(2,)] and not is_alive(pid))
            async with jackline.connect(second.url) as client:
                assert (await question(await client.session("s")))["kind"] == "verdict"
        assert (first.work / "log").read_text() == "once\n"
        assert url.split(":")[2].partition("@")[0] not in first.log


async def test_a_paused_node_writes_nothing_and_starts_no_tool_while_a_client_sees_its_run_end(
    folder, url, node, query
):
    script = [calling("bash", command="echo once >> log") | {"text": "Now", "delay": 0.5}, {"text": "Done"}]
    with ServerProcess(folder, "--database", url, "--lease", 1, "--approve", "all", script=script) as first:
        async with node("b", script) as second, open_wire(first.path, session="s") as wire:
            async with jackline.connect(second.url) as client:
                session = await client.session("s")
                run = await session.prompt("Go")
                first.process.send_signal(signal.SIGSTOP)
                assert (await run.wait()).text == "Done"
                journal = query("SELECT id, epoch, body FROM entries ORDER BY id")
                assert (journal[1][1], journal[-1][1]) == (1, 2)
                first.process.send_signal(signal.SIGCONT)
                await wire.until_closed()
                await eventually(lambda: "as node 3" in first.log)
                assert query("SELECT id, epoch, body FROM entries ORDER BY id") == journal
        assert (first.work / "log").read_text() == "once\n"


async def test_a_node_that_stalls_between_recording_a_tool_and_running_it_does_not_run_it(node):
    ran, stalls = [], [1.1]

    class Stall(Service):
        service_id = "stall"

        def on_entries(self, entries):
            if stalls and any(entry["type"] == "tool_start" for entry in entries):
                time.sleep(stalls.pop())

    @tool
    async def pay() -> str:
        """Pay the bill."""
        ran.append("pay")
        return "paid"

    async with node("a", [calling("pay")], lease=1, tools=[pay], services=[Stall]) as first:
        async with jackline.connect(first.url) as client:
            session = await client.create_session("s")
            await session.prompt("Go")
            assert ((await question(session))["kind"], ran) == ("verdict", [])


async def test_a_draining_node_hands_over_at_once_and_first_what_does_not_wait_for_a_tool(folder, node, query):
    script = [calling("bash", command="echo started; until [ -e go ]; do sleep 0.02; done"), {"text": "Done"}]
    async with node("a", script) as first, node("b", script) as second:
        async with jackline.connect(first.url) as client:
            busy, asking = await client.create_session("busy"), await client.create_session("asking")
            await asking.configure(approve="ask")
            await asking.prompt("Go")
            await question(asking)
            await busy.prompt("Go")
            await until(busy, tool_says("started"))
        async with open_wire(first.path, session="asking") as wire:
            first.stop()
            await wire.until_closed()
        await eventually(lambda: dict(query("SELECT id, owner FROM sessions")) == {"busy": 1, "asking": None})
        async with jackline.connect(second.url) as client:
            assert (await question(await client.session("asking")))["kind"] == "approval"
        (first.work / "go").touch()
        await first.drain()
        async with jackline.connect(second.url) as client:
            session = await client.session("busy")
            await until(session, lambda state: state["status"] == "idle")
            assert [end["stopReason"] for end in await entries(session, "run_end")] == ["complete"]


async def test_an_idle_session_is_given_up(node, query):
    async with node("a", idle_timeout=0.05) as first:
        async with open_wire(first.path, session="s") as wire:
            await wire.call(PROBE, "increment")
            assert query("SELECT owner, active FROM sessions") == [(1, 1)]
        await eventually(lambda: query("SELECT owner, active FROM sessions") == [(None, 0)])


async def test_the_list_removals_tokens_and_revocations_are_shared(node, url):
    async with node("a") as first, node("b", listen=[TCP]) as second, open_wire(first.path) as here:
        async with open_wire(second.path, session="old") as there:
            listed = await there.subscribe(DIRECTORY, target=there.server)
            await here.call(MANAGEMENT, "create", {"id": "new"})
            made = await here.call(ACCESS, "create", {"role": "viewer"})
            async with open_link(second.urls[1], made["token"]) as guest:  # at once, with no wait for a poll
                assert len((await guest.call(SESSIONS, "list"))["sessions"]) == 2
                await here.call(MANAGEMENT, "remove", "old")
                await here.call(ACCESS, "revoke", made["id"])
                assert [each["error"]["code"] for each in await guest.until_closed()] == ["unauthorized"]
            await there.until(lambda: [each["sessionId"] for each in listed()["sessions"]] == ["new"])
            await there.until(lambda: there.attachment is None)
        assert (await here.call(DOCTOR, "describe", target=here.server))["settings"]["database"][
            "value"
        ] == "[withheld]"
        assert (await here.call(DOCTOR, "check", "store", target=here.server))["status"] != "failed"


async def test_another_nodes_call_is_running_while_it_lives_and_unknown_afterwards(node):
    began = trio.Event()

    class Slow(Service):
        service_id = "slow"

        async def act(self):
            began.set()
            await trio.sleep_forever()

    async with node("b") as second, open_wire(second.path) as there:
        async with node("a", services=[Slow]) as first, open_wire(first.path, session="s") as here:
            await here.start("slow", "act", id="once:a:key")
            await began.wait()
            assert await there.resolve("once:a:key") == {"status": "running"}
        assert await there.resolve("once:a:key") == {"status": "unknown"}


async def test_a_new_node_spares_an_upload_that_another_is_receiving(node, query):
    config = {"type": "config", "id": 1, "time": 1, "settings": {}}
    async with node("a") as first, open_wire(first.path) as here:
        upload = await here.call(SESSIONS, "import", {"entries": [config], "more": True})
        async with node("b") as second, open_wire(second.path):
            assert (await here.call(SESSIONS, "import", {"entries": [], "id": "s"} | upload))["sessionId"] == "s"


async def test_a_commit_whose_answer_is_lost_is_acknowledged_and_the_node_keeps_its_sessions(node, relay, query):
    async with node("a", database=relay.url) as first, open_wire(first.path, session="s") as wire:
        async with trio.open_nursery() as losing:
            losing.start_soon(lambda: relay.lose_a_commits_answer(of_a_change=True))
            await wire.sync()
            assert await wire.call(PROBE, "increment", id="once:a:key") == 1
        assert await wire.call(PROBE, "increment") == 2
        assert query("SELECT epoch FROM nodes") == [(1,)]


async def test_while_the_database_is_away_calls_fail_and_the_node_is_not_ready_and_then_it_recovers(node, postgres):
    async def status(path):
        return (await http(first.urls[1], path))[0]

    async with node("a", listen=[WS], lease=1) as first:
        async with open_wire(first.path, session="s") as wire:
            await wire.call(PROBE, "increment")
            assert await status("/readyz") == 200
            postgres.stop()
            try:
                assert await refusal(wire.call(PROBE, "increment")) == "store_unavailable"
                await wire.until_closed()
                assert (await status("/readyz"), await status("/healthz")) == (503, 200)
                with pytest.raises(jackline.JacklineError, match="cannot reach its database"):
                    async with jackline.connect(first.url):
                        pass
            finally:
                postgres.start()
        await until_ready(first)
        async with open_wire(first.path, session="s") as wire:
            assert await wire.call(PROBE, "increment") == 2
