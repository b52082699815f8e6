"""The programs in examples/embedding, against real servers. The model is scripted. The page is in test_console.py."""

import ast
import importlib
from pathlib import Path

import pytest
import trio
from starlette.testclient import TestClient

import jackline.sync
from examples.embedding import asyncio_web_app, blocking_script, own_server, trio_outbox
from jackline_testing._servers import prepare, running


def call(name, **arguments):
    return {"toolCalls": [{"name": name, "arguments": arguments}]}


def test_the_examples_use_only_public_names():
    for path in Path(own_server.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jackline"):
                assert "._" not in node.module
                assert {each.name for each in node.names} <= set(importlib.import_module(node.module).__all__)
            assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_")), path


def test_the_blocking_script_needs_nobody(jackline_serve, capsys):
    server = jackline_serve(
        [call("ask_human", question="Which?"), call("write", path="a", content=""), {"text": "No."}]
    )
    assert blocking_script.main(server.url, "Go") == 0
    assert capsys.readouterr().out == "No.\n"
    assert list(server.workspace.iterdir()) == []


def test_the_web_app_gives_one_run_for_one_key(jackline_serve, jackline_relay):
    relay = jackline_relay(jackline_serve([call("ask_human", question="Which?"), {"text": "Hello."}]).url)

    def post(app, text):
        return app.post("/ask", json={"text": text}, headers={"Idempotency-Key": "first"})

    with TestClient(asyncio_web_app.make_app(relay.url)) as app:
        lost = relay.lose_reply("prompt")
        first = post(app, "Hi").json()
        lost.wait()
    assert first["text"] == "Hello."
    with TestClient(asyncio_web_app.make_app(relay.url)) as app:
        assert post(app, "Hi").json() == first
        assert [post(app, text).status_code for text in ("Something else", 7)] == [400, 400]


@pytest.mark.parametrize("fault", ["lose_reply", "hold_request"])
def test_the_outbox_settles_a_prompt_at_the_next_start(jackline_serve, jackline_relay, folder, capsys, fault):
    server = jackline_serve()
    relay = jackline_relay(server.url)
    with jackline.sync.connect(server.url) as client:
        session = client.create_session()
        arguments = (relay.url, str(folder / "outbox"), session.id)
        getattr(relay, fault)("prompt")
        assert trio.run(trio_outbox.main, *arguments, "Deploy") == 5
        assert [trio.run(trio_outbox.main, *arguments) for _ in range(2)] == [0, 0]
        session.prompt("Next").wait()
        prompts = [each for each in session.history().entries if each["type"] == "user"]
    assert [each["text"] for each in prompts] == ["Deploy", "Next"]
    assert capsys.readouterr().out.splitlines()[1:] == [f"The earlier prompt is run {prompts[0]['runId']}."]


async def test_the_own_server_runs_its_tool_and_keeps_its_ratings(folder):
    model = prepare(folder, [call("in_stock", item="rope"), {"text": "Twelve."}])
    address = str(folder / "s.sock")
    async with running(own_server.make_server(folder, model)), jackline.connect(address) as client:
        session = await client.create_session("shop")
        result = await (await session.prompt("Any rope?")).wait()
        assert [each["text"] for each in (await session.history()).entries if each["type"] == "tool_result"] == ["12"]
        await session.call("shop.ratings", "rate", result.run_id, "good")
    async with running(own_server.make_server(folder, model)), jackline.connect(address) as client:
        ratings = await (await client.session("shop")).subscribe("shop.ratings")
        assert ratings.value == {result.run_id: "good"}
