"""What our own server never does, played by hand over in-memory links on a virtual clock."""

from contextlib import asynccontextmanager
from itertools import pairwise
from random import Random

import anyio
import anyio.abc
import pytest
import trio

import jackline
from jackline_protocol import ClientMessageDecoder, encode_server_message
from tests.client.helpers import status, until

SERVER_ID = "11111111-1111-4111-8111-111111111111"


def instance(value, **more):
    return {"members": [{"name": "state", "kind": "state", "sequence": 0, "ops": [["r", value]]}], **more}


class Puppet(anyio.abc.ByteStream):
    """The server's end of one link. It answers the basics and records the rest."""

    def __init__(self):
        self.requests = []
        self.snapshots = 0
        self.attachments = 0
        self._decoder = ClientMessageDecoder()
        self._output, self._input = anyio.create_memory_object_stream(1000)
        self.say(type="hello", version=8, serverId=SERVER_ID)

    def say(self, **message):
        self._output.send_nowait(encode_server_message(message))

    def update(self, subscription_id=None, **update):
        self.say(type="service_update", subscriptionId=subscription_id or self.subscription_id, update=update)

    async def send(self, data):
        for message in self._decoder.push(data):
            if hasattr(message, "call"):
                self.requests.append(message)
                self.say(type="response", id=message.id, **self._answer(message))

    def _answer(self, request):
        result = None
        match request.call["member"], request.call["args"]:
            case "catalogue", _:
                result = []
            case "attach", [session_id]:
                self.attachments += 1
                ids = {"serverId": SERVER_ID, "sessionId": session_id, "attachmentId": str(self.attachments)}
                self.say(type="attachment", attachment=ids)
            case "subscribe", [subscription_id, service, mode]:
                self.subscription_id = subscription_id
                self.snapshots += 1
                instances = [instance({"snapshot": self.snapshots})] if mode == "singleton" else []
                result = {"serviceId": service, "mode": mode, "instances": instances}
            case "evict", _ if self.attachments == 1:
                self.say(type="attachment", attachment=None)
                return {"ok": False, "error": {"code": "session_not_attached", "message": ""}}
            case "evict", _:
                result = request.target.attachment_id
        return {"ok": True, "result": result}

    async def receive(self, max_bytes=65536):
        return await self._input.receive()

    async def send_eof(self):
        self._output.close()

    async def aclose(self):
        self._output.close()
        self._input.close()


@asynccontextmanager
async def puppets(**options):
    links = []

    async def connector():
        links.append(Puppet())
        return links[-1]

    async with jackline.connect(connector, **options) as client:
        yield client, links


@pytest.mark.parametrize(
    ("sequence", "op"), [(2, ["s", ["a"], 1]), (1, ["a", ["missing"], "x"])], ids=["a gap", "a bad op"]
)
async def test_a_bad_update_forces_a_fresh_snapshot_and_old_frames_are_dropped(sequence, op, autojump_clock):
    async with puppets() as (client, links):
        state, link = await client.subscribe("x"), links[0]
        old = link.subscription_id
        link.update(type="state", member="state", sequence=sequence, ops=[op])
        await until(state, lambda _: state.stale)
        assert state.value == {"snapshot": 1}
        await until(state, lambda _: not state.stale)
        link.update(old, type="state", member="state", sequence=1, ops=[["r", "old"]])
        await client.call("x", "y")
        assert state.value == {"snapshot": 2} and len(links) == 1


async def test_an_unavailable_service_is_stale_until_it_is_replaced(autojump_clock):
    async with puppets() as (client, links):
        state = await client.subscribe("x")
        links[0].update(type="state", member="state", sequence=1, ops=[["r", "last"]])
        links[0].update(type="unavailable")
        await client.call("x", "y")
        assert (state.value, state.stale) == ("last", True)
        links[0].update(type="replaced", snapshot=instance("new"))
        await client.call("x", "y")
        assert (state.value, state.stale) == ("new", False)


async def test_a_keyed_service(autojump_clock):
    async with puppets() as (client, links):
        states, address = await client.subscribe("x", keyed=True), {"key": "a", "generation": 1}
        links[0].update(type="spawned", instance=instance(1, instance=address))
        links[0].update(type="state", member="state", instance=address, sequence=1, ops=[["r", 2]])
        await until(states, lambda value: value == {"a": 2})
        links[0].update(type="closed", instance=address)
        assert await until(states, lambda value: not value) == {}


async def test_after_a_null_attachment_it_attaches_and_subscribes_again(autojump_clock):
    async with puppets() as (client, links):
        session = await client.session("a")
        state = await session.subscribe("x")
        assert await session.call("x", "evict") == "2"
        assert (state.value, state.stale, len(links)) == ({"snapshot": 2}, False, 2)


async def test_a_response_to_nothing_ends_the_link(autojump_clock):
    async with puppets() as (client, links):
        links[0].say(type="response", id="nothing", ok=True)
        assert "broke the protocol" in (await status(client, "reconnecting")).reason
        await status(client, "connected")


async def test_a_server_that_never_greets(autojump_clock):
    async def connector():
        link = Puppet()
        await link.receive()
        return link

    with pytest.raises(jackline.ConnectError, match="did not answer"):
        async with jackline.connect(connector):
            pass
    assert trio.current_time() == 5


async def delays_and_ids(seed):
    async with puppets(_random=Random(seed)) as (client, links):
        times = [trio.current_time()]
        for stable_for in [0] * 14 + [6]:
            await trio.sleep(stable_for)
            await links[-1].send_eof()
            await status(client, "reconnecting")
            await status(client, "connected")
            times.append(trio.current_time())
        await client.call("x", "y")
        return [round(later - earlier, 6) for earlier, later in pairwise(times)], links[-1].requests[-1].id


async def test_delays_grow_to_a_cap_reset_when_stable_and_follow_the_seed(autojump_clock):
    delays, request_id = await delays_and_ids(1)
    assert delays[0] <= 0.05 and 2.5 <= delays[-2] <= 5 and 6 < delays[-1] <= 6.05
    assert await delays_and_ids(1) == (delays, request_id)
    other_delays, other_id = await delays_and_ids(2)
    assert other_id != request_id and all(a != b for a, b in zip(delays, other_delays, strict=True))


async def test_a_server_that_refuses_is_not_said_to_be_missing():
    class Refusing(Puppet):
        def say(self, **message):
            super().say(type="hello_error", error={"code": "store_unavailable", "message": "no database"})

    async def connector():
        return Refusing()

    with pytest.raises(jackline.ConnectError, match="no database") as refused:
        async with jackline.connect(connector):
            pass
    assert "running there" not in str(refused.value)
