"""What an app that serves many users asks of the client."""

import gc
import weakref

import pytest
import trio
import trio.testing

import jackline
from jackline import events
from tests.agent.helpers import agent, calling, finish, refusal
from tests.client.helpers import eventually, relayed, shown_text, status
from tests.support.network import make_token
from tests.support.servers import running_server

WORDS = " ".join(f"w{number}" for number in range(30))
BUSY = [
    {"thinking": "let me see", "text": WORDS, "delay": 0.004, "failures": [{"kind": "transient", "text": "Half an"}]}
    | calling("list"),
    {"text": WORDS, "delay": 0.004},
]


async def test_racing_programs_get_one_session_and_the_settings_of_one_of_them(folder):
    turns = set()

    async def get(number):
        async with jackline.connect(server.url) as client:
            session = await client.session("customer", create=True, max_turns=number)
            turns.add((await session.configure())["max_turns"])

    async with running_server(folder) as server, trio.open_nursery() as nursery:
        for number in range(1, 9):
            nursery.start_soon(get, number)
    assert len(turns) == 1


async def test_getting_or_creating_outlives_a_lost_reply(folder):
    async with relayed(folder) as (client, relay):
        relay.lose_reply("create")
        assert (await client.session("a", create=True)).id == "a"
        assert (len(await client.sessions()), client.unknown_requests) == (1, [])


async def test_handles_share_a_link_which_ends_with_the_last_of_them(folder):
    async with relayed(folder) as (client, relay):
        first = await client.session("a", create=True)
        await first.history()
        links = relay.connections
        handles = [await client.session("a") for _ in range(20)]
        await first.aclose()
        await handles[0].history()
        assert relay.connections == links
        del handles
        gc.collect()
        await eventually(lambda: any(each.kind == "closed" and each.session_id == "a" for each in client.evidence))


async def test_an_app_is_freed_with_its_closed_client_although_it_never_closed_its_handles(folder):
    class App:
        async def token(self):
            return await make_token(server.url)

        async def run(self):
            async with jackline.connect(server.url, token=self.token) as client:
                self.session = await client.create_session()
            return weakref.ref(self)

    async with running_server(folder) as server:
        app = await App().run()
        await trio.testing.wait_all_tasks_blocked()
        gc.collect()
        assert app() is None


async def test_a_session_that_was_made_anew_is_not_confused_with_the_old_one(folder):
    async with relayed(folder, [{"text": "Hi"}]) as (client, _):
        old = await client.session("a", create=True)
        await client.remove_session("a")
        new = await client.session("a", create=True)
        assert (await finish(new)).stop_reason == "complete"
        with pytest.raises(jackline.SessionRemoved):
            await old.history()


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_sessions_are_found_by_label_and_status_after_a_restart(folder, request, store):
    options = {} if store == "sqlite" else {"database": request.getfixturevalue("postgres").new_database()}

    async def found(client, **wanted):
        return [each.session_id for each in await client.sessions(**wanted)]

    async with agent(folder, [calling("ask_human", question="Which?")], **options) as session:
        client = session.client
        waits = await client.create_session("waits", labels={"shop": "a", "user": "7"})
        fails = await client.create_session("fails", labels={"shop": "a"}, ask_human=False)
        await client.label_session("s", {"shop": "b' OR 1=1 --"})
        await waits.prompt("Go")
        assert (await finish(fails)).stop_reason == "error"
        await anext(each async for each in client.watch_sessions(status="waiting") if each)
        assert (await refusal(client.label_session("s", {"": "x"}))).code == "service_invalid_value"
        await session.server.drain()
    async with running_server(folder, **options) as server, jackline.connect(server.url) as client:
        assert await found(client, labels={"shop": "a"}) == ["fails", "waits"]
        assert await found(client, labels={"shop": "a", "user": "7"}) == ["waits"]
        assert await found(client, labels={"shop": "b' OR 1=1 --"}) == ["s"]
        await anext(each async for each in client.watch_sessions(status="failed") if each)  # a node says so shortly
        assert await found(client, status="waiting") == ["waits"]
        assert await found(client, status="failed", labels={"shop": "a"}) == ["fails"]


async def test_the_list_is_pushed_and_outlives_a_cut_link(folder):
    async with relayed(folder, [{"failures": [{"kind": "fatal"}]}]) as (client, relay):
        lists = client.watch_sessions()
        assert await anext(lists) == []
        await finish(await client.create_session("a"))
        relay.cut()
        async for [session] in lists:
            if session.failed:
                break
        assert session.stop_reason == "error"
        await client.remove_session("a")
        assert await anext(lists) == []
        assert len(relay.seen("list")) == 0


def story(seen):
    kinds = events.Text | events.TextWithdrawn | events.Thinking | events.ToolOutput
    thought = "".join(event.text for event in seen if isinstance(event, events.Thinking))
    return shown_text(seen), thought, [event for event in seen if not isinstance(event, kinds)]


async def test_from_any_cursor_another_client_tells_the_rest_of_a_run(folder):
    async with agent(folder, BUSY) as session, jackline.connect(session.server.url) as other:
        run = await session.prompt("Go")
        seen = [event async for event in run.events()]
        again = (await other.session("s")).run(run.id)
        assert events.TextWithdrawn("Half an") in seen
        for place, event in enumerate(seen, 1):
            assert story(seen[:place] + [each async for each in again.events(after=event.cursor)]) == story(seen)


async def test_a_run_under_way_can_be_followed_one_event_for_each_connection(folder):
    async with agent(folder, BUSY) as session:
        run, seen = await session.prompt("Go"), []
        while not seen or not isinstance(seen[-1], events.Finished):
            async with jackline.connect(session.server.url) as other:
                again = (await other.session("s")).run(run.id)
                seen.append(await anext(again.events(after=seen[-1].cursor if seen else None)))
        assert story(seen) == story([event async for event in run.events()])


async def test_a_client_that_is_behind_a_cursor_repeats_nothing(folder):
    async with relayed(folder, [BUSY[1] | calling("list"), {"text": ""}, {"text": "End"}]) as (client, relay):
        run = await (await client.create_session("a")).prompt("Go")
        await anext(run.events())
        relay.down()
        async with jackline.connect(relay.server.url) as other:
            seen = [event async for event in (await other.session("a")).run(run.id).events()]
        place = [type(event) for event in seen].index(events.ToolFinished)
        relay.up()
        assert [event async for event in run.events(after=seen[place].cursor)] == seen[place + 1 :]


async def test_a_cursor_of_another_run_or_of_none_is_refused(folder):
    async with agent(folder, BUSY) as session:
        first, second = await session.prompt("One"), await session.prompt("Two")
        for cursor, told in (((await anext(first.events())).cursor, "another run"), ("7", "cursor of an event")):
            with pytest.raises(ValueError, match=told):
                second.events(after=cursor)


async def test_connect_outwaits_a_server_that_is_not_up(folder):
    url = f"unix://{folder}/s.sock"

    async def connect():
        async with jackline.connect(url, wait=60) as client:
            assert await client.sessions() == []
        done.set()

    with pytest.raises(jackline.ConnectError):
        async with jackline.connect(url, wait=0.05):
            pass
    done = trio.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(connect)
        await trio.testing.wait_all_tasks_blocked()
        async with running_server(folder):
            await done.wait()


async def test_a_token_function_is_asked_again_when_its_token_ends(folder):
    async with running_server(folder) as server, jackline.connect(server.url) as owner:
        tokens = [await make_token(server.url)]
        async with jackline.connect(server.url, token=lambda: tokens[-1]) as client:
            [first] = await owner.call("jackline.access", "list", change=False)
            tokens.append(await make_token(server.url))
            await owner.call("jackline.access", "revoke", first["id"])
            await status(client, "connected")
            assert await client.sessions() == []


async def test_a_token_function_that_fails_is_not_blamed_on_the_server(folder):
    with pytest.raises(jackline.ConnectError, match=r"the token's function failed with KeyError$"):
        async with jackline.connect(str(folder / "socket"), token=lambda: {}["token"]):
            pass
