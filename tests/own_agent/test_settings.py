"""The settings `instructions` and `tools`, as the model sees them."""

import pytest

import jackline
from jackline_server import Server, Settings, StartError
from tests.agent.helpers import agent, entries, finish, refusal
from tests.support.mock_model import MockModel, answer, call

from .helpers import Bank


def tool_names(request):
    return [each["function"]["name"] for each in request.json.get("tools", [])]


async def test_a_support_bot_is_told_nothing_of_coding_or_a_workspace(folder):
    with MockModel(answer(calls=[call("bash", {"command": "touch x"})]), answer("Hello")) as model:
        async with agent(folder, model) as session:
            (session.server.work / "AGENTS.md").write_text("Use tabs.")
            await session.configure(instructions="You sell lamps.", tools=[Bank().refund, "ask_human"])
            await finish(session)
            assert "there is no tool 'bash'" in (await entries(session, "tool_result"))[0]["text"]
    request = model.requests[0]
    assert sorted(tool_names(request)) == ["ask_human", "refund"]
    assert request.messages[0]["content"].startswith("You sell lamps.")
    assert not any(word in str(request.json).lower() for word in ("workspace", "coding", "tabs", str(folder).lower()))


async def test_the_servers_settings_are_the_default_and_a_session_can_only_narrow_its_tools(folder):
    with MockModel(*[answer("Hi")] * 3) as model:
        async with agent(folder, model, instructions="Be brief.", tools=["read", "search"]) as session:
            await finish(session)
            assert "offers no tool 'bash'" in str(await refusal(session.configure(tools=["bash"])))
            for tools in ([], None):
                await session.configure(tools=tools)
                await finish(session)
    assert [tool_names(each) for each in model.requests] == [["read", "search"], [], ["read", "search"]]
    assert all(each.messages[0]["content"].startswith("Be brief.") for each in model.requests)


async def test_a_star_keeps_the_servers_tools_beside_a_clients_which_can_replace_one(folder):
    with MockModel(answer("Hi")) as model:
        async with agent(folder, model, tools=["read", "search"]) as session:
            await session.configure(tools=["*", Bank().refund, with_schema({"type": "object"}, "read")])
            await finish(session)
    assert tool_names(model.requests[0]) == ["search", "refund", "read"]


async def test_the_settings_in_force_can_be_sent_back_and_a_clients_tool_stays_the_clients(folder):
    async with agent(folder) as session:
        in_force = await session.configure(tools=["read", with_schema({"type": "object"}, "bash")])
        assert await session.configure(**in_force) == in_force
        assert in_force["tools"][1]["principal"] == "local"


def with_schema(schema, name="look"):
    def look(arguments: dict):
        """Looks."""

    return jackline.tool(name=name, schema=schema)(look)


@pytest.mark.parametrize(
    ("tools", "told"),
    [
        (["reed"], "Did you mean read"),
        ([Bank().refund, Bank().refund], "two tools have the name refund"),
        (["read", with_schema({"type": "object"}, "read")], "two tools have the name read"),
        ([with_schema({"type": "object"}, "final_answer")], "the server's own"),
        ([with_schema({"type": "object"}, "two words")], "1 to 64 ASCII"),
        ([with_schema({"type": "string"})], "must have the type object"),
        ([with_schema({"type": "object", "required": 7})], "cannot be used"),
        ([with_schema({"type": "object", "$ref": "other.json"})], "leads to nothing inside the schema"),
        ([with_schema({"type": "object", "description": "x" * 70_000})], "the limit is 65,536"),
    ],
)
async def test_bad_tools_are_refused_where_they_are_given(folder, tools, told):
    async with agent(folder) as session:
        assert told in str(await refusal(session.client.create_session(tools=tools)))


async def test_a_client_refuses_what_it_could_not_serve():
    for tools, told in (([Bank().refund, Bank().refund], "two tools"), ([len], "put @jackline.tool")):
        with pytest.raises((ValueError, TypeError), match=told):
            async with jackline.connect("unix:///nowhere", tools=tools):
                pass


def test_a_server_refuses_to_offer_a_tool_that_it_lacks(folder):
    with pytest.raises(StartError, match="offers no tool 'reed'"):
        Server(Settings(data=str(folder / "data"), tools=["reed"]))
