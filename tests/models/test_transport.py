import socket
import ssl
import subprocess
import sys
from contextlib import aclosing

import pytest
import trio
import trio.testing

from jackline_journal.entries import ToolCall
from jackline_server._agent.models.base import AssistantMessage, ToolMessage, UserMessage
from jackline_server._agent.models.openai import OpenAIProvider
from tests.models.helpers import Heard, play
from tests.support.mock_model import CUT, STALL, Gate, MockModel, Response, answer, words


@pytest.mark.parametrize("suffix", ["", "/", "/chat/completions", "?api-version=1"])
async def test_the_request_and_its_reused_connection(suffix):
    with MockModel(answer("one"), answer("two")) as model:
        async with aclosing(OpenAIProvider("m", model.url + suffix, " key\n")) as provider:
            assert [(await Heard().ask(provider)).text for _ in range(2)] == ["one", "two"]
        first, second = model.requests
        assert first.headers["authorization"] == "Bearer key"
        assert first.client_port == second.client_port
        await first.hung_up.seen()


@pytest.mark.parametrize("before_headers", [False, True])
async def test_cancelling_closes_the_socket(before_headers):
    gate, heard = Gate(), Heard()
    with MockModel(Response(before=[gate]) if before_headers else [*words("a b"), gate], answer("next")) as model:
        async with aclosing(OpenAIProvider("m", model.url)) as provider:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(heard.ask, provider)
                await gate.reached.seen()
                assert not model.requests[0].hung_up.is_set()
                nursery.cancel_scope.cancel()
            await model.requests[0].hung_up.seen()
            assert heard.reply.finish is None and heard.error is None
            assert (await Heard().ask(provider)).text == "next"


async def test_silence_is_left_to_the_watchdog(mock_clock):
    gate, heard = Gate(), Heard()
    with MockModel([gate, *answer("late")]) as model:
        async with aclosing(OpenAIProvider("m", model.url)) as provider, trio.open_nursery() as nursery:
            nursery.start_soon(heard.ask, provider)
            await gate.reached.seen()
            mock_clock.jump(3600)
            await trio.testing.wait_all_tasks_blocked()
            gate.release()
    assert heard.text == "late"


async def test_no_request_waits_for_another():
    with MockModel(handler=lambda _: [STALL]) as model:
        async with aclosing(OpenAIProvider("m", model.url)) as provider, trio.open_nursery() as nursery:
            for _ in range(110):
                nursery.start_soon(Heard().ask, provider)
            assert "authorization" not in (await model.request(109)).headers
            nursery.cancel_scope.cancel()


async def test_a_refused_connection_and_a_dropped_one():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        async with aclosing(OpenAIProvider("m", f"http://{address}/v1")) as provider:
            error = (await Heard().ask(provider)).failure
    assert error.kind == "transient" and address in error.message
    assert (await play(Response(before=[CUT]))).failure.kind == "transient"


async def test_a_kept_connection_that_closes_as_it_is_used_again_costs_no_attempt(mock_clock):
    with MockModel(answer("one"), Response(before=[CUT]), answer("two"), *[Response(before=[CUT])] * 2) as model:
        async with aclosing(OpenAIProvider("m", model.url)) as provider:
            assert [(await Heard().ask(provider)).text for _ in range(2)] == ["one", "two"]
            assert (await Heard().ask(provider)).failure.kind == "transient"
        assert len(model.requests) == 5


async def test_loopback_uses_no_proxy_and_loads_no_certificates(monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", None)
    with MockModel() as proxy:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert (await play(answer("direct"))).text == "direct"
        assert not proxy.requests


def test_slow_imports_wait_for_the_first_use():
    code = (
        "import sys; from jackline_server._agent.models import prices, registry;"
        "registry.open_provider('openai:m', None, {'OPENAI_API_KEY': 'k'});"
        "assert not {'httpx2', 'genai_prices', 'openai'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


ASKED = AssistantMessage("", [ToolCall(id="1", name="f", arguments={})])
RESULT = ToolMessage("1", "f", "ok")


@pytest.mark.parametrize(
    "messages", [[ASKED], [RESULT], [ASKED, UserMessage("x"), RESULT], [ASKED, RESULT, RESULT], [ASKED, RESULT] * 2]
)
async def test_the_mock_refuses_a_broken_history(messages):
    with MockModel(answer("fine")) as model:
        async with aclosing(OpenAIProvider("m", model.url)) as provider:
            assert (await Heard().ask(provider, messages=messages)).failure.kind == "fatal"
            assert (await Heard().ask(provider, messages=[ASKED, RESULT])).text == "fine"
        assert len(model.rejected) == 1


async def test_a_host_that_never_accepts_is_given_up_soon(mock_clock):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        async with aclosing(OpenAIProvider("m", f"http://127.0.0.1:{full.getsockname()[1]}/v1")) as provider:
            mock_clock.autojump_threshold = 0.5
            error = (await Heard().ask(provider)).failure
    assert (error.kind, "Cannot reach" in error.message, trio.current_time()) == ("transient", True, 10)
