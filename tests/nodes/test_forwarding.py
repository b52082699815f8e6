"""A client of a node that owns nothing sees what a client of the owner would."""

import logging
import signal
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import trio

from jackline_conformance._server import _ALL
from jackline_conformance._server._runner import run_cases
from jackline_conformance._server._target import ServerUnderTest
from jackline_conformance._server._tools import NEEDS_SCRIPT
from jackline_protocol._services import ACCESS, CONTROL, MANAGEMENT, PROBE, SESSIONS
from jackline_server import StartError
from tests.network.links import open_link
from tests.support.network import make_certificate, make_token
from tests.support.servers import ServerProcess, running_server
from tests.support.wire import open_wire, refusal

# The database gives each new session to the first node, and notes every owner that any session ever has.
FIRST_NODE_OWNS_ALL = """
CREATE TABLE owners_seen (epoch bigint);
CREATE FUNCTION note_owner() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF TG_OP = 'INSERT' THEN NEW.owner := (SELECT min(epoch) FROM nodes); NEW.epoch := NEW.owner; END IF;
    INSERT INTO owners_seen VALUES (NEW.owner);
    RETURN NEW;
END $$;
CREATE TRIGGER note_owner BEFORE INSERT OR UPDATE OF owner ON sessions FOR EACH ROW EXECUTE FUNCTION note_owner();
"""


@pytest.fixture
def two_nodes(folder, postgres):
    url = postgres.new_database()

    def node(name, **options):
        (folder / name).mkdir(0o700)
        return running_server(folder / name, **{"database": url, "probe": True, "lease": 30} | options)

    @asynccontextmanager
    async def start(*, hands_over=False, front=None, **options):
        with postgres.connect(url) as db:
            async with node("owner", **options) as owner:
                epoch, address, secret = db.execute("SELECT epoch, address, secret FROM nodes").fetchone()
                db.execute(FIRST_NODE_OWNS_ALL)
                async with node("front", **options | (front or {})) as other:
                    yield SimpleNamespace(owner=owner, front=other, db=db, epoch=epoch, address=address, secret=secret)
                    owners = {seen for (seen,) in db.execute("SELECT epoch FROM owners_seen")} - {None}
                    assert len(owners) == 2 if hands_over else owners <= {epoch}

    return start


async def test_the_conformance_kit_passes_through_a_node_that_owns_nothing(two_nodes):
    cases, results = [replace(case, deliveries=case.deliveries[-1:]) for case in _ALL], []
    async with two_nodes() as nodes:
        await run_cases(ServerUnderTest(nodes.front.url, 90), None, cases, results.append)
        assert nodes.db.execute("SELECT count(*) FROM owners_seen").fetchone()[0] > 20
    failures = [f"{result.case.id}: {result.message}" for result in results if result.status == "failed"]
    assert not failures, "\n".join(failures)
    assert {result.message for result in results if result.status == "skipped"} <= {"needs --spawn", NEEDS_SCRIPT}
    assert len(results) == len(cases)


async def test_calls_to_both_nodes_keep_their_order_and_share_their_ids(two_nodes):
    async with two_nodes() as nodes, open_wire(nodes.front.path, session="a") as wire:
        await wire.subscribe("pi.session-directory", "here", target=wire.server)
        await wire.subscribe(PROBE, "there")
        assert await refusal(wire.subscribe(PROBE, "here")) == "invalid_request"
        assert await refusal(wire.subscribe("pi.session-directory", "there", wire.server)) == "invalid_request"

        sleep = await wire.start(PROBE, "sleep", 60_000)
        assert await refusal(wire.call(CONTROL, "catalogue", id=sleep["id"], target=wire.server)) == "invalid_request"
        before = [wire.request(PROBE, "increment") for _ in range(5)]
        fork = wire.request(SESSIONS, "fork", {"sessionId": "a", "id": "b"})
        between = wire.request(PROBE, "increment")
        move = wire.request(MANAGEMENT, "attach", "b")
        late = wire.request(PROBE, "increment")
        await wire.send(*before, fork, between, move, late)
        assert [await wire.result(each) for each in (*before, between)] == [1, 2, 3, 4, 5, 6]
        assert await refusal(wire.result(late)) == "session_not_attached"
        assert await wire.call(PROBE, "increment") == 6  # the fork has five
        await wire.subscribe(PROBE, "there")

        await wire.cancel(sleep)  # still in flight on the session that was left
        assert await refusal(wire.result(sleep)) == "cancelled"


async def test_calls_with_receipts_outlive_their_connection(two_nodes):
    async with two_nodes() as nodes, open_wire(nodes.owner.path, session="a") as watcher:
        state = await watcher.subscribe()
        async with open_wire(nodes.front.path, session="a") as wire:
            calls = [wire.request(PROBE, "increment", id=f"once:x:{number}") for number in range(20)]
            calls.insert(10, wire.request(SESSIONS, "rename", "a", "half-way", id="once:x:name"))
            await wire.send(*calls)
        await watcher.until(lambda: state()["counter"] == 20)
        assert await watcher.resolve("once:x:19") == {"status": "committed", "result": 20}
        assert (await watcher.call(SESSIONS, "get", "a"))["name"] == "half-way"


async def test_a_slow_reader_is_resynced_and_a_removal_detaches(two_nodes):
    async with (
        two_nodes(max_unsent_bytes=65536) as nodes,
        open_wire(nodes.front.path, session="a") as slow,
        open_wire(nodes.owner.path, session="a") as writer,
    ):
        state = await slow.subscribe()
        await writer.call(PROBE, "stream", 2000, "x" * 1000)
        assert nodes.front._serving.built.host.backlog.unsent < 4 * 65536
        await slow.until(lambda: len(state()["text"]) == 2_000_000)
        assert "replaced" in {update["type"] for update in slow.updates()}
        await writer.call(MANAGEMENT, "remove", "a")
        await slow.until(lambda: slow.attachment is None)


async def test_a_viewer_stays_a_viewer_until_its_token_is_revoked(two_nodes):
    async with two_nodes() as nodes, open_wire(nodes.front.path, session="a") as operator:
        token = await make_token(nodes.front.url, "viewer")
        async with open_wire(nodes.front.path) as viewer:
            await viewer.call(ACCESS, "authenticate", token)
            await viewer.call(MANAGEMENT, "attach", "a")
            state = await viewer.subscribe()
            assert await refusal(viewer.call(PROBE, "increment")) == "forbidden"
            assert await refusal(viewer.call(PROBE, "clear")) == "forbidden"
            assert await refusal(viewer.call("jackline.node", "part", False)) == "service_not_allowed"
            await operator.call(PROBE, "increment")
            await viewer.until(lambda: state()["counter"] == 1)

            sleep = await viewer.start(PROBE, "sleep", 60_000)
            await viewer.call(PROBE, "echo", 1)
            await operator.call(ACCESS, "revoke", (await operator.call(ACCESS, "list"))[0]["id"])
            assert await refusal(viewer.result(sleep)) == "cancelled"
            assert (await viewer.until_closed())[-1]["error"]["code"] == "unauthorized"


async def test_a_node_admits_only_those_who_know_its_secret(two_nodes):
    async with two_nodes() as nodes:
        path, grant = nodes.address.removeprefix("unix://"), ["someone", "operator", None, None, "t"]
        token = await make_token(nodes.owner.url)
        for call in (
            ("jackline.node", "join", nodes.secret[:-1] + "é", grant),
            ("jackline.node", "join", "", grant),
            (ACCESS, "authenticate", token),
            (CONTROL, "catalogue"),
        ):
            async with open_wire(path) as wire:
                assert await refusal(wire.call(*call)) == "unauthorized"
                assert await wire.until_closed() == []
        async with open_wire(path) as wire:
            await wire.call("jackline.node", "join", nodes.secret, grant)
            assert await wire.call(CONTROL, "catalogue")


async def test_the_end_of_the_owner_closes_the_connection_and_attach_takes_over(two_nodes):
    async with two_nodes(hands_over=True) as nodes:
        async with open_wire(nodes.front.path, session="a") as wire:
            await wire.call(PROBE, "increment")
            sleep = await wire.start(PROBE, "sleep", 60_000)
            await wire.call(PROBE, "echo", 1)
            await nodes.owner.drain()
            assert sleep["id"] not in [message.get("id") for message in await wire.until_closed()]
        async with open_wire(nodes.front.path, session="a") as wire:
            assert await wire.call(PROBE, "increment") == 2


async def test_a_stopping_node_waits_for_the_changes_that_it_forwarded(two_nodes):
    async with two_nodes() as nodes, open_wire(nodes.front.path, session="a") as wire:
        with nodes.db.transaction():
            nodes.db.execute("LOCK TABLE receipts IN EXCLUSIVE MODE")
            begun = await wire.start(PROBE, "increment", id="once:x:begun")
            await wire.sync()
            nodes.front.stop()
            await wire.sync()
            assert await refusal(wire.call(PROBE, "increment", id="once:x:late")) == "server_draining"
        assert await wire.result(begun) == 1


async def test_a_paused_owner_is_given_up_when_its_lease_ends(folder, postgres):
    url = postgres.new_database()
    (folder / "front").mkdir()
    with ServerProcess(folder, "--database", url, "--probe", "--lease", 30) as owner, postgres.connect(url) as db:
        db.execute(FIRST_NODE_OWNS_ALL)
        async with running_server(folder / "front", database=url, probe=True, lease=30) as front:
            async with open_wire(front.path, session="a") as wire:
                await wire.call(PROBE, "increment")
                owner.process.send_signal(signal.SIGSTOP)
                await wire.start(PROBE, "increment", id="once:x:lost")
                db.execute("UPDATE nodes SET expires_at = now() WHERE epoch = (SELECT min(epoch) FROM nodes)")
                assert "response" not in [message["type"] for message in await wire.until_closed()]
            async with open_wire(front.path, session="a") as wire:
                assert await wire.resolve("once:x:lost") == {"status": "not_committed"}
                assert await wire.call(PROBE, "increment") == 2


async def test_a_session_made_again_through_a_node_is_the_new_one_for_all(two_nodes):
    async with two_nodes() as nodes, open_wire(nodes.front.path, session="a") as wire:
        for remover in (nodes.front, nodes.owner):
            first = wire.attachment
            assert await wire.call(PROBE, "increment") == 1
            await wire.call(MANAGEMENT, "attach", "a")
            assert wire.attachment == first
            async with open_wire(remover.path) as other:
                await other.call(MANAGEMENT, "remove", "a")
                await other.call(MANAGEMENT, "create", {"id": "a"})
            await wire.call(MANAGEMENT, "attach", "a")
            assert wire.attachment not in (first, None)


async def test_thousands_of_quick_calls_meet_no_limit_and_are_answered_after_a_half_close(two_nodes):
    async with two_nodes(max_calls=4) as nodes, open_wire(nodes.front.path, session="a") as wire:
        await wire.send(*(wire.request(PROBE, "echo", number) for number in range(2000)))
        assert [(await wire.receive())["result"] for _ in range(2000)] == list(range(2000))
        await wire.start(PROBE, "echo", "last")
        await wire.stream.send_eof()
        assert [each["result"] for each in await wire.until_closed() if "id" in each] == ["last"]


async def test_nodes_on_different_hosts_talk_tls(two_nodes, folder):
    authority, certificate = make_certificate(folder)
    async with two_nodes(node_url="tls://127.0.0.1:0", node_ca=str(authority), **certificate) as nodes:
        assert nodes.address.startswith("tls://127.0.0.1:")
        async with open_wire(nodes.front.path, session="a") as wire:
            assert await wire.call(PROBE, "increment") == 1
            assert await wire.call(PROBE, "echo", "é" * 1_000_000) == "é" * 1_000_000


async def test_nodes_take_up_a_renewed_certificate_and_authority(two_nodes, folder):
    authority, certificate = make_certificate(folder)
    async with two_nodes(node_url="tls://127.0.0.1:0", node_ca=str(authority), **certificate) as nodes:
        async with open_wire(nodes.front.path, session="a") as earlier:
            make_certificate(folder)
            async with open_link(nodes.address, ca=authority):  # which now holds only the new authority
                pass
            async with open_wire(nodes.front.path, session="a") as later:
                assert [await wire.call(PROBE, "increment") for wire in (earlier, later)] == [1, 2]


async def test_an_owner_with_an_untrusted_certificate_is_not_used(two_nodes, folder, caplog):
    _, certificate = make_certificate(folder)
    (folder / "other").mkdir()
    front = {"node_ca": str(make_certificate(folder / "other")[0])}
    async with two_nodes(node_url="tls://127.0.0.1:0", front=front, **certificate) as nodes:
        with caplog.at_level(logging.WARNING, "jackline"):
            async with open_wire(nodes.front.path) as wire:
                await wire.call(MANAGEMENT, "create", {"id": "a"})
                attach = await wire.start(MANAGEMENT, "attach", "a")
                with trio.fail_after(30):
                    while "CERTIFICATE_VERIFY_FAILED" not in caplog.text:
                        await trio.sleep(0.01)
                await wire.cancel(attach)
                assert await refusal(wire.result(attach)) == "cancelled"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"node_url": "tcp://127.0.0.1:0"}, "must be tls://"),
        ({"node_url": "tls://127.0.0.1:0"}, "need a certificate"),
        ({"node_ca": "missing.pem"}, "cannot read missing.pem"),
    ],
)
async def test_bad_settings_for_the_link_stop_the_start(postgres, folder, options, advice):
    with pytest.raises(StartError, match=advice):
        async with running_server(folder, database=postgres.url(), **options):
            pass
