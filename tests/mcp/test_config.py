"""Files that list MCP servers, and the names and schemas of their tools."""

import json
import re

import pytest

from jackline_cli._local.settings import load_settings
from jackline_protocol import encode_cbor
from jackline_protocol._mcp import parameters, tool_name
from jackline_server import Server, Settings, StartError
from jackline_server._agent.mcp import config


def one(**entry):
    return json.dumps({"mcpServers": {"a": entry}})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{}", "lists no servers"),
        ("```json\n{}\n```", "Markdown fence"),
        ('{"mcpServers": {},}', "remove the comma"),
        ('{"mcpServers": {"a": {}, "a": {}}}', "'a' appears twice"),
        ('{"mcpServers": {"a b": {"command": "x"}, "a.b": {"command": "x"}}}', "rename it"),
        (one(), 'mcpServers.a: give one of "command" and "url"'),
        (one(comand="x"), "Did you mean 'command'"),
        (one(command="x", args="hunter2"), "Expected `array`, got `str` - at `args`"),
        (one(command="x", env={"K": "hunter2${NOT_SET_ANYWHERE}"}), "env.K needs the variable NOT_SET_ANYWHERE"),
        (one(command="x", env={"K": "hunter2\0"}), "env.K holds NUL"),
        (one(command="x", args="hunter2\ud800"), "mcpServers.a: args holds half a surrogate pair"),
        (one(command="x", **{"\ud800": 1}), "mcpServers.a: a key holds half a surrogate pair"),
        (one(command="x", disabledTools="hunter2"), "disabledTools must be a list of names"),
        (one(url="http://localhost:hunter2"), "url is no web address"),
        (one(url="http://localhost", headers={"K": "hunter2\nx"}), "one line of plain ASCII"),
        (one(url="http://localhost", type="sse"), "streamable HTTP"),
    ],
)
def test_a_bad_file_is_refused_by_name_without_its_values(folder, text, said):
    (path := folder / "mcp.json").write_text(text)
    with pytest.raises(StartError) as caught:
        Server(Settings(mcp_config=[str(path)]))
    assert str(path) in str(caught.value) and said in str(caught.value) and "hunter2" not in str(caught.value)


def test_the_settings_file_lists_servers_beside_another_programs_file(folder):
    theirs = {"b": {"url": "http://localhost/${NO:-mcp}", "autoApprove": ["x"]}, "c": {"disabled": True}}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": theirs}), "utf-16")
    (folder / "j.toml").write_text('mcp_config = "mcp.json"\n[mcp_servers.a]\ncommand = "./x"\nenv = {K = "hunter2"}')
    settings = load_settings({}, {}, folder / "j.toml").settings
    a, b = config.load(settings.mcp_config, {})
    assert (a.command, a.env, b.url) == ([str(folder / "x")], {"K": "hunter2"}, "http://localhost/mcp")
    assert "hunter2" not in repr([settings, a])


def test_names_fit_the_vendors_limits_and_stay_apart():
    tools = ["a.b", "a_b", "a/b", "é", "x" * 99 + "1", "x" * 99 + "2", "b__c", "c"]
    names = {tool_name(server, tool) for server in ("a", "a__b", "s" * 99, "日本") for tool in tools}
    assert len(names) == 4 * len(tools) and all(re.fullmatch(r"mcp__[A-Za-z0-9_-]{1,59}", name) for name in names)


def test_a_schema_becomes_a_plain_object_that_can_be_stored():
    schema = parameters({"anyOf": [{"properties": {"n": {"maximum": 2**64}}}, {"properties": {"s": {}}}]})
    assert schema == {"type": "object", "properties": {"n": {"maximum": 2**53 - 1}, "s": {}}}
    assert encode_cbor(schema)
