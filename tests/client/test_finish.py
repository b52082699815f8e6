"""`Client.finish`: asking about an unknown request, and sending it again only if it did nothing."""

import pytest
import trio

import jackline
from jackline_server import Service, ServiceError
from tests.client.helpers import PROBE, counter, eventually, relayed


async def lose(relay, fault, member, call):
    getattr(relay, fault)(member)
    with pytest.raises(jackline.OutcomeUnknown) as caught:
        await call
    return caught.value.request


@pytest.mark.parametrize(("fault", "sends"), [("lose_reply", 1), ("hold_request", 2)])
async def test_the_change_is_made_once_and_its_result_comes_back(folder, fault, sends):
    async with relayed(folder) as (client, relay):
        creating = await lose(relay, fault, "create", client.create_session("a"))
        assert (await client.finish(creating))["sessionId"] == "a"
        session = await client.session("a")
        request = await lose(relay, fault, "increment", session.call(PROBE, "increment"))
        assert await client.finish(request) == 1
        assert (len(relay.seen("increment")), client.unknown_requests) == (sends, [])
        assert await client.finish(request) == await counter(session) == 1


async def test_a_later_session_with_the_same_id_gets_nothing(folder):
    outbox = folder / "outbox"
    async with relayed(folder) as (owner, relay):
        await owner.create_session("a")
        async with jackline.connect(relay.url, outbox=outbox) as client:
            await lose(relay, "hold_request", "increment", (await client.session("a")).call(PROBE, "increment"))
        await owner.remove_session("a")
        successor = await owner.create_session("a")
        async with jackline.connect(relay.url, outbox=outbox) as heir:
            with pytest.raises(jackline.SessionRemoved):
                await heir.finish(*heir.unknown_requests)
            assert (heir.unknown_requests, await counter(successor)) == ([], 0)


async def test_a_second_lost_answer_leaves_the_new_attempt_in_place_of_the_old(folder):
    async with relayed(folder) as (client, relay):
        session = await client.create_session()
        first = await lose(relay, "hold_request", "increment", session.call(PROBE, "increment"))
        second = await lose(relay, "lose_reply", "increment", client.finish(first))
        assert client.unknown_requests == [second] and second.key == first.key
        assert await client.finish(second) == await counter(session) == 1


async def test_a_program_that_stops_between_asking_and_sending_loses_nothing(folder):
    outbox = folder / "outbox"
    async with relayed(folder) as (owner, relay):
        session = await owner.create_session("a")
        async with jackline.connect(relay.url, outbox=outbox) as client:
            request = await lose(
                relay, "hold_request", "increment", (await client.session("a")).call(PROBE, "increment")
            )
            attaching = relay.hold_request("attach")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(client.finish, request)
                await attaching.wait()
                nursery.cancel_scope.cancel()
            assert [fact.details["status"] for fact in client.evidence if fact.kind == "resolved"] == ["not_committed"]
        async with jackline.connect(relay.url, outbox=outbox) as heir:
            assert [await heir.finish(each) for each in heir.unknown_requests] == [1]
        assert await counter(session) == 1


async def test_wherever_finishing_stops_the_request_is_listed_once_and_in_its_place(folder):
    outbox = folder / "outbox"

    def keys(client):
        return [request.key for request in client.unknown_requests]

    async with relayed(folder, outbox=outbox) as (client, relay):
        session = await client.create_session()
        for key in "ab":
            await lose(relay, "hold_request", "increment", session.call(PROBE, "increment", key=key))
        before = len(outbox.read_text().splitlines())
        await lose(relay, "hold_request", "increment", client.finish(client.unknown_requests[0]))
        assert keys(client) == ["a", "b"]
        lines = outbox.read_text().splitlines(keepends=True)
        for written in range(before, len(lines) + 1):
            (folder / "crashed").write_text("".join(lines[:written]))
            for _ in range(2):  # opening rewrites the file
                async with jackline.connect(relay.url, outbox=folder / "crashed") as heir:
                    assert keys(heir) == ["a", "b"]
        assert [await client.finish(each) for each in client.unknown_requests] == [1, 2]


class Mail(Service):
    service_id = "test.mail"

    async def hang(self) -> None:
        await trio.sleep_forever()

    def refuse(self, code: str) -> None:
        raise ServiceError(code, "refused")

    def fail(self) -> None:
        raise OSError


@pytest.mark.parametrize(("code", "kept"), [("store_unavailable", True), ("server_draining", True), ("bad", False)])
async def test_only_a_lasting_refusal_ends_a_request(folder, code, kept):
    async with relayed(folder, settings={"services": [Mail]}) as (client, relay):
        session = await client.create_session()
        request = await lose(relay, "hold_request", "refuse", session.call("test.mail", "refuse", code))
        with pytest.raises(jackline.ServerError, match=code):
            await client.finish(request)
        assert client.unknown_requests == [request] * kept


async def test_a_cancelled_finish_leaves_only_the_attempt_that_is_under_way(folder):
    async with relayed(folder, settings={"services": [Mail], "grace_period": 0.01}) as (client, relay):
        first = await lose(relay, "hold_request", "hang", (await client.create_session()).call("test.mail", "hang"))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.finish, first)
            await eventually(lambda: len(relay.seen("hang")) == 2)
            nursery.cancel_scope.cancel()
        assert [each.request_id for each in client.unknown_requests] == [relay.seen("hang")[1].id]


async def test_a_request_that_nobody_can_settle_stays_in_the_outbox_of_a_resolving_client(folder):
    outbox = folder / "outbox"
    async with relayed(folder, settings={"services": [Mail]}) as (owner, relay):
        session = await owner.create_session("a")
        async with jackline.connect(relay.url, outbox=outbox) as client:
            await lose(relay, "hold_request", "fail", (await client.session("a")).call("test.mail", "fail", key="k"))
        with pytest.raises(jackline.OutcomeUnknown):
            await session.call("test.mail", "fail", key="k")
        for _ in range(2):
            async with jackline.connect(relay.url, outbox=outbox, on_unknown="resolve") as client:
                (request,) = client.unknown_requests
                with pytest.raises(jackline.OutcomeUnknown):
                    await client.finish(request)
