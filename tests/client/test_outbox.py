import codecs
import json
import sys

import pytest
import trio

import jackline
from tests.client.helpers import PROBE, counter, relayed
from tests.support.network import make_token
from tests.support.servers import running_server

HEADER = '{"format":"jackline-outbox","version":1}\n'
CHILD = """
import sys, jackline.sync
with jackline.sync.connect(sys.argv[1], outbox=sys.argv[2]) as client:
    session = client.session("a")
    session.call("conformance.probe", "increment")
    session.call("conformance.probe", "sleep", 600_000, key="mine")
"""


def sent(request_id, text="é"):
    request = {"requestId": request_id, "key": "k", "serverId": "s", "sessionId": None, "service": "x", "member": "y"}
    return json.dumps({"sent": request | {"args": [text]}}, ensure_ascii=False) + "\n"


async def test_a_killed_client_leaves_its_unanswered_change_to_the_next(folder):
    outbox = folder / "outbox"
    async with relayed(folder) as (client, relay):
        await client.create_session("a")
        child = await trio.lowlevel.open_process([sys.executable, "-c", CHILD, relay.url, str(outbox)])
        try:
            while not relay.seen("sleep"):
                assert child.poll() is None
                await trio.sleep(0.01)
        finally:
            child.kill()
            await child.wait()
        async with jackline.connect(relay.url, outbox=outbox) as heir:
            (request,) = heir.unknown_requests
            assert (request.request_id, request.key, request.args) == (relay.seen("sleep")[0].id, "mine", [600_000])
            assert (await heir.resolve(request)).status == "not_committed"
            assert await counter(await heir.session("a")) == 1
    assert outbox.read_text() == HEADER and outbox.stat().st_mode & 0o777 == 0o600


async def test_the_file_stays_small_and_keeps_what_is_unknown(folder):
    outbox = folder / "outbox"
    async with relayed(folder, outbox=outbox) as (client, relay):
        session = await client.create_session()
        relay.lose_reply("increment")
        with pytest.raises(jackline.OutcomeUnknown):
            await session.call(PROBE, "increment")
        for _ in range(20):
            await session.call(PROBE, "echo", "x" * 200_000)
        assert outbox.stat().st_size < 1_500_000
    async with running_server(folder) as server, jackline.connect(server.url, outbox=outbox) as heir:
        assert [await heir.resolve(request) for request in heir.unknown_requests] == [jackline.Receipt("committed", 1)]


@pytest.mark.parametrize(("sender", "other"), [("bot", None), (None, "bot"), ("bot", "cron")])
async def test_only_the_principal_that_sent_a_request_can_resolve_it(folder, sender, other):
    async with relayed(folder) as (owner, relay):

        async def connect_as(principal):
            token = principal and await make_token(relay.url, principal=principal)
            return jackline.connect(relay.url, token=token, outbox=folder / "outbox")

        await owner.create_session("a")
        async with await connect_as(sender) as client:
            relay.lose_reply("increment")
            with pytest.raises(jackline.OutcomeUnknown):
                await (await client.session("a")).call(PROBE, "increment")
        async with await connect_as(other) as stranger:
            (request,) = stranger.unknown_requests
            with pytest.raises(jackline.WrongPrincipal):
                await stranger.resolve(request)
            assert await counter(await stranger.session("a")) == 1
        async with await connect_as(sender or "local") as heir:  # `local` is also the Unix socket's principal
            assert heir.unknown_requests == [request]
            assert await heir.resolve(request) == jackline.Receipt("committed", 1)


async def test_an_operator_cannot_settle_the_request_of_a_member_with_the_same_name(folder):
    async with relayed(folder) as (_, relay):

        async def connect_as(role):
            token = await make_token(relay.url, role, principal="ann")
            return jackline.connect(relay.url, token=token, outbox=folder / "outbox")

        async with await connect_as("member") as member:
            relay.lose_reply("create")
            with pytest.raises(jackline.OutcomeUnknown):
                await member.create_session("a")
        async with await connect_as("operator") as operator:
            with pytest.raises(jackline.WrongPrincipal):
                await operator.resolve(*operator.unknown_requests)
        async with await connect_as("member") as member:
            assert (await member.resolve(*member.unknown_requests)).status == "committed"


GOOD = HEADER + sent("a") + sent("b") + '{"settled":"a"}\n'


@pytest.mark.parametrize(
    "content",
    [
        GOOD.encode(),
        codecs.BOM_UTF8 + GOOD.replace("\n", "\r\n").encode(),
        GOOD.encode("utf-16"),
        GOOD.encode().rstrip(),
        (GOOD + sent("c")).encode()[:-2],
        (GOOD + sent("c")).encode()[:-6],
    ],
    ids=["clean", "BOM and CRLF", "UTF-16", "no last newline", "torn", "torn in a character"],
)
async def test_files_that_can_be_read(folder, content):
    (folder / "outbox").write_bytes(content)
    async with running_server(folder) as server, jackline.connect(server.url, outbox=folder / "outbox") as client:
        assert [(request.request_id, request.args) for request in client.unknown_requests] == [("b", ["é"])]
        with pytest.raises(jackline.WrongServer):
            await client.resolve(client.unknown_requests[0])


@pytest.mark.parametrize(
    ("content", "words"),
    [("my notes\n", "other kind of file"), (HEADER.replace("1", "2"), "version 2"), (HEADER + "{x}\n", "line 2")],
)
async def test_files_that_are_refused_and_left_alone(folder, content, words):
    (folder / "outbox").write_text(content)
    with pytest.raises(jackline.JacklineError, match=words):
        async with jackline.connect(folder / "s.sock", outbox=folder / "outbox"):
            pass
    assert (folder / "outbox").read_text() == content


async def test_two_clients_cannot_share_one(folder):
    async with relayed(folder, outbox=folder / "outbox") as (_, relay):
        with pytest.raises(jackline.JacklineError, match="another client"):
            async with jackline.connect(relay.url, outbox=folder / "outbox"):
                pass


async def test_a_change_that_cannot_be_recorded_is_not_sent(folder):
    async with relayed(folder, outbox=folder / "box" / "outbox") as (client, relay):
        (folder / "box").rename(folder / "away")
        with pytest.raises(jackline.NotSent, match="outbox"):
            await client.create_session()
        (folder / "away").rename(folder / "box")
        await client.create_session()
        assert len(relay.seen("create")) == 1
