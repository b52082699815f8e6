"""To a member, another's session is the same as none."""

import pytest
import trio

import jackline
from jackline_server import Access, Service, Session, State, for_members, read
from tests.agent.helpers import calling, entries, finish, question, refusal, until
from tests.own_agent.helpers import REFUNDING, Bank

SESSIONS = "jackline.sessions"


async def ids(client, **wanted):
    return [each.session_id for each in await client.sessions(**wanted)]


async def test_each_member_has_its_own_ids_and_an_operator_sees_all(club, store):
    async with club(**store) as server:
        for client, text in ((server.bob, "Bob's"), (server.ann, "Ann's"), (server.operator, "Ours")):
            await finish(await client.session("notes", create=True, labels={"a": "b"}), text)
        made_up = await server.ann.create_session()
        assert await ids(server.ann) == [made_up.id, "notes"]
        assert await ids(server.bob, labels={"a": "b"}) == ["notes"]
        assert [(each.session_id, each.owner) for each in await server.operator.sessions()] == [
            (made_up.id, "ann"),
            ("notes", "local"),
            ("@ann/notes", "ann"),
            ("@bob/notes", "bob"),
        ]
        for client, name in ((server.ann, "notes"), (server.operator, "@ann/notes")):
            assert [each["text"] for each in await entries(await client.session(name), "user")] == ["Ann's"]
        for taken in ("notes", made_up.id):
            assert (await refusal(server.ann.create_session(taken))).code == "session_exists"
        assert (await server.bob.create_session(made_up.id)).id == made_up.id
        await server.bob.remove_session("notes")
        assert await ids(server.ann) == [made_up.id, "notes"]


async def test_errors_do_not_tell_anothers_session_from_none(club):
    async with club() as server:
        theirs = [(await server.bob.create_session()).id, (await server.operator.create_session()).id, "@bob/x"]
        await server.bob.create_session("x")
        ann, told = server.ann, set()
        for name in ("missing", "x", *theirs):
            forking = ann.call(SESSIONS, "fork", {"sessionId": name})
            for call in (ann.session(name), ann.remove_session(name), ann.rename_session(name, "a"), forking):
                told.add(str(await refusal(call)))
        assert len(told) == 1


async def test_lists_and_their_cursors_are_the_same_whatever_others_do(club):
    async def pages(client):
        found = [await client.call(SESSIONS, "list", {"limit": 2}, change=False)]
        while cursor := found[-1]["cursor"]:
            found.append(await client.call(SESSIONS, "list", {"limit": 2, "cursor": cursor}, change=False))
        return [([each["sessionId"] for each in page["sessions"]], page["cursor"]) for page in found]

    async with club() as server:
        for name in "abcde":
            for client in (server.ann, server.operator, server.bob):
                await client.create_session(name)
        assert await pages(server.ann) == await pages(server.bob) == [(["e", "d"], 4), (["c", "b"], 2), (["a"], None)]

        lists = server.ann.watch_sessions()
        await anext(lists)
        await finish(await server.bob.create_session())
        await server.ann.remove_session("e")
        assert [each.session_id for each in await anext(lists)] == list("dcba")


async def test_forks_and_imports_are_the_members_own(club, store):
    async with club(**store) as server:
        await finish(source := await server.ann.create_session("a"))
        fork = await source.fork(id="b")
        assert (await entries(fork, "fork"))[0]["source"] == "a"
        assert (await (await server.operator.session("@ann/a")).fork(id="c")).id == "@ann/c"
        history = await entries(source)
        begun = await server.ann.call(SESSIONS, "import", {"entries": history[:2], "more": True})
        rest = {"id": "d", "entries": history[2:], "upload": begun["upload"]}
        assert (await refusal(server.bob.call(SESSIONS, "import", rest))).code == "upload_not_found"
        await server.ann.call(SESSIONS, "import", rest)
        assert (await ids(server.ann), await ids(server.bob)) == (list("dcba"), [])


async def test_a_member_shares_no_receipts_or_tool_calls_with_an_operator_of_its_name(club):
    bank = Bank()
    bank.may_return.set()
    async with club(REFUNDING, approve="all") as server:
        namesake = await server.join(role="operator", principal="ann")
        theirs = await namesake.create_session(key="k", tools=[bank.refund])
        await theirs.prompt("Go")
        mine = await server.ann.create_session("mine", key="k", tools=[bank.refund])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(mine.serve, [bank.refund])
            assert (await finish(mine)).text == "Refunded."
            nursery.cancel_scope.cancel()
        await until(theirs, lambda state: state["status"] == "waiting")
        with trio.move_on_after(0.1) as unanswered:
            await server.ann.call("jackline.tools", "next", {"tools": ["refund"]}, change=False)
        assert (unanswered.cancelled_caught, len(bank.paid)) == (True, 1)


async def test_a_member_reaches_its_own_sessions_and_no_others_through_another_node(club, postgres):
    database = postgres.new_database()
    async with club(place="one", database=database) as one, club(place="two", database=database) as two:
        held = [await client.create_session("a") for client in (one.ann, one.operator)]
        assert [(await finish(each)).text for each in held] == ["Hello"] * 2
        await finish(through := await two.ann.session("a"), "Again")
        assert [each["text"] for each in await entries(held[0], "user")] == ["Go", "Again"]
        assert (await refusal(two.bob.session("a"))).code == "session_not_found"
        assert (await refusal(through.configure(approve="all"))).code == "forbidden"
        await two.ann.remove_session("a")
        with pytest.raises(jackline.SessionRemoved):
            await through.history()


async def test_a_guest_replies_to_the_model_and_leaves_approvals_to_the_owner(club):
    script = [calling("ask_human", question="Which?"), calling("write", path="a", content=""), {"text": "Done"}]
    async with club(script) as server:
        owned = await server.operator.create_session("customer")
        guest = await (await server.join(sessionId="customer")).session("customer")
        run = await guest.prompt("Go")
        await guest.answer((await question(guest))["questionId"], "reply", "The lamp")
        state = await until(guest, lambda state: [each["kind"] for each in state["questions"]] == ["approval"])
        approval = state["questions"][0]["questionId"]
        for decision in ("allow", "deny"):
            assert (await refusal(guest.answer(approval, decision))).code == "forbidden"
        await owned.answer(approval, "allow")
        assert (await run.wait()).text == "Done"
        assert [each["by"].partition("@")[0] for each in await entries(owned, "answer")] == ["guest", "local"]


@pytest.mark.parametrize("principal", [None, "local", "..", "é"])
async def test_a_member_needs_a_name_of_its_own(club, principal):
    async with club() as server:
        wanted = {"role": "member", "principal": principal}
        assert "needs a principal" in str(await refusal(server.operator.call("jackline.access", "create", wanted)))


@for_members
class Greeter(Service):
    service_id = "greeter"

    def __init__(self, session: Session):
        self.state = State(session.owner)

    @for_members(guests=True)
    @read
    def greet(self, access: Access, word: str):
        return f"{word}, {access.role} {access.principal.partition('@')[0]} of {access.session_id}"

    @read
    def secret(self):
        return 1


async def test_a_users_service_sees_who_calls_and_opens_only_what_it_says(club):
    async with club(services=[Greeter]) as server:
        own = await server.ann.create_session("a")
        guest = await (await server.join(sessionId="@ann/a", principal="cy")).session("@ann/a")
        assert await own.call("greeter", "greet", "Hi") == "Hi, member ann of None"
        assert await guest.call("greeter", "greet", "Hi") == "Hi, member cy of @ann/a"
        assert (await own.subscribe("greeter")).value == "ann"
        for closed in (own.call("greeter", "secret"), guest.subscribe("greeter")):
            assert (await refusal(closed)).code == "forbidden"
