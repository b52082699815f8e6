"""The server cases against real servers, and against servers that are broken on purpose."""

import json
import re
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
import trio

from jackline_conformance._export import vectors
from jackline_conformance._results import Unreachable
from jackline_conformance._server import CASES, run
from jackline_conformance._server._bytes import raw
from jackline_conformance._server._link import show
from jackline_protocol import FrameDecoder, ProtocolValidationError, decode_cbor, encode_cbor
from tests.support.servers import ServerProcess, running_server

HELLO = {"type": "hello", "version": 8, "serverId": "11111111-1111-4111-8111-111111111111"}
TOOL_SCRIPT = [json.loads(line) for line in vectors()["tool-script.jsonl"].splitlines()]


async def judge(url, *prefixes, spawn=None, **options):
    """The results of the cases whose ids, after "server.", start with one of the prefixes."""
    results = []
    wanted = tuple(f"server.{prefix}" for prefix in prefixes or [""])
    await run(str(url), spawn=spawn, wanted=lambda case: case.id.startswith(wanted), report=results.append, **options)
    assert sorted(r.case.id for r in results) == sorted(case.id for case in CASES if case.id.startswith(wanted))
    return results


def failures(results):
    return {r.case.id.removeprefix("server."): r.message for r in results if r.status == "failed"}


def frame(message):
    payload = encode_cbor(message)
    return len(payload).to_bytes(4) + payload


@asynccontextmanager
async def listening(path, handle):
    async def guarded(stream):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await handle(stream)

    with trio.socket.socket(trio.socket.AF_UNIX) as socket:
        await socket.bind(str(path))
        socket.listen(128)
        async with trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, guarded, [trio.SocketListener(socket)])
            yield path
            nursery.cancel_scope.cancel()


def proxy(path, to_server=None, to_client=None):
    """Each mutation turns one message into a list of them."""

    async def pump(source, sink, mutate):
        decoder = FrameDecoder()
        with suppress(trio.BrokenResourceError, ProtocolValidationError):
            async for chunk in source:
                if mutate:
                    chunk = b"".join(frame(m) for payload in decoder.push(chunk) for m in mutate(decode_cbor(payload)))
                await sink.send_all(chunk)
        with suppress(trio.BrokenResourceError):
            await sink.send_eof()

    async def handle(client):
        async with await trio.open_unix_socket(path) as server, trio.open_nursery() as nursery:
            nursery.start_soon(pump, client, server, to_server)
            await pump(server, client, to_client)

    return listening(path.with_name("proxy.sock"), handle)


def test_cases_are_many_and_distinct_and_cite_real_rules():
    rules = dict(
        re.findall(r"^\| (\d+\.\d+) \|(.*)", (Path(__file__).parents[2] / "docs/protocol.md").read_text(), re.M)
    )
    assert len({case.id for case in CASES}) == len({case.title for case in CASES}) == len(CASES) >= 200
    for case in CASES:
        assert case.level in rules[case.rule], case
        assert "†" not in rules[case.rule] or case.profile not in ("core", "probe"), case


async def test_jackline_passes_every_case(folder):
    server = ServerProcess(folder, "--probe", "--client-tool-lease", 4, script=TOOL_SCRIPT)
    results = await judge(server.url, spawn=server.command)
    assert failures(results) == {}
    assert {result.status for result in results} == {"passed"}
    with pytest.raises(Unreachable, match="cannot connect"):
        await judge(server.url)


async def test_the_stock_pi_server_passes_every_must_that_applies(folder, peer):
    results, path = [], str(folder / "pi.sock")
    command = ["node", str(peer / "server.mjs"), path]
    await run(path, spawn=command, wanted=lambda case: case.level == "MUST", report=results.append)
    assert failures(results) == {}
    assert {(r.case.profile, r.status) for r in results} == {
        *((profile, "passed") for profile in ("core", "probe")),
        *((profile, "skipped") for profile in ("jackline", "receipts", "tools", "restart")),
    }


async def test_the_kit_removes_its_sessions_and_no_others(folder):
    async def ask(service, member, *args):
        async with await trio.open_unix_socket(server.path) as stream:
            await stream.send_all(frame({"type": "hello", "version": 8}))
            decoder = FrameDecoder()
            async for chunk in stream:
                for message in map(decode_cbor, decoder.push(chunk)):
                    if message["type"] == "response":
                        return message["result"]
                    call = {"serviceId": service, "member": member, "args": list(args)}
                    target = {"serverId": message["serverId"]}
                    await stream.send_all(frame({"type": "request", "id": "1", "target": target, "call": call}))

    async with running_server(folder) as server:
        mine = await ask("pi.session-management", "create", {"id": "conformance-mine"})
        results = await judge(server.url, "sessions.id-of", "sessions.remove-another", "probe.sleep")
        snapshot = await ask("$chord.service", "subscribe", "s", "pi.session-directory", "singleton")
    assert snapshot["instances"][0]["members"][0]["ops"][0][1]["sessions"] == [mine]
    assert sorted(result.message for result in results) == ["", "", "needs conformance.probe"]


def when(kind, change):
    return lambda message: change(message) if message["type"] == kind else [message]


def recode(code):
    return lambda m: [m | {"error": m["error"] | {"code": code}} if "error" in m else m]


BREAKS = {
    "handshake.version-9": ({"to_client": recode("invalid_request")}, "not 'version'"),
    "framing.empty-frame": ({"to_client": when("hello_error", lambda m: [])}, "closed the connection"),
    "cbor.nan": ({"to_client": recode("oops")}, "'oops'"),
    "schema.request-with-an-extra-key": (
        {"to_server": lambda m: [{key: m[key] for key in m if key != "extra"}]},
        "should not have",
    ),
    "connection.second-hello-of": ({"to_client": when("hello_error", lambda m: [m, m])}, "rule 4.6"),
    "requests.id-of-digits": ({"to_client": when("response", lambda m: [m] * (1 + (m["id"] == "007")))}, "'007'"),
    "requests.another-server": ({"to_client": recode("internal_error")}, "not wrong_server"),
    "cancel.running-call": ({"to_client": recode("internal_error")}, "not cancelled"),
    "sessions.attachment-first": ({"to_client": when("attachment", lambda m: [])}, "rule 6.4"),
    "subscriptions.sequence": ({"to_client": when("service_update", lambda m: [m, m])}, "sequence 1 follows 1"),
    "probe.echo-false": ({"to_client": lambda m: [m | {"result": 0} if m.get("result") is False else m]}, "not False"),
    "sessions.summary": (
        {"to_client": lambda m: [m | {"result": 7} if "createdAt" in str(m.get("result")) else m]},
        "wrong shape",
    ),
    "receipts.repeat": (
        {
            "to_server": when("request", lambda m: [m | {"id": "_" + m["id"]}]),
            "to_client": when("response", lambda m: [m | {"id": m["id"][1:]}]),
        },
        "[1, 2], not [1, 1]",
    ),
}


@pytest.mark.parametrize("case", BREAKS)
async def test_a_broken_server_fails(folder, case):
    mutations, complaint = BREAKS[case]
    async with running_server(folder, probe=True) as server, proxy(server.path, **mutations) as path:
        [result] = await judge(path, case)
    assert (result.status, result.delivery) == ("failed", "whole")
    assert complaint in result.message
    assert {"kit", "target"} <= {line.sender for line in result.exchange}


async def test_a_server_that_forgets_fails_the_restart_cases(folder):
    server = ServerProcess(folder, "--probe")
    forgetful = ["sh", "-c", 'rm -rf "$0"; exec "$@"', str(server.data), *server.command]
    results = await judge(server.url, "restart.", spawn=forgetful)
    assert {result.status for result in results} == {"failed"}
    assert "the server's id" in failures(results)["restart.server-id"]


async def test_a_server_that_wants_whole_frames_fails_byte_by_byte(folder):
    async def handle(stream):
        await stream.receive_some()
        await stream.send_all(frame(HELLO))
        async for chunk in stream:
            if len(chunk) < 4 or int.from_bytes(chunk[:4]) != len(chunk) - 4:
                return
            await stream.send_all(frame({"type": "response", "id": decode_cbor(chunk[4:])["id"], "ok": True}))

    async with listening(folder / "s", handle) as path:
        [result] = await judge(path, "cbor.fraction")
    assert (result.status, result.delivery) == ("failed", "bytes")


async def hang(stream):
    await trio.sleep_forever()


async def flood(stream):
    while True:
        await stream.send_all(frame({"type": "attachment", "attachment": None}) * 20)


async def die(stream):
    await stream.send_all(b"\0\0")


async def babble(stream):
    await stream.send_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")


@pytest.mark.parametrize("misbehave", [flood, die, babble])
async def test_a_target_that_misbehaves_after_hello_fails_its_cases(folder, misbehave):
    async def handle(stream):
        await stream.send_all(frame(HELLO))
        heard = b""
        async for chunk in stream:  # so that the fault cannot share a chunk with the hello
            if b"request" in (heard := heard + chunk):
                return await misbehave(stream)

    async with listening(folder / "s", handle) as path:
        results = await judge(path, "schema.request-with-an-extra-key")
    assert {result.status for result in results} == {"failed"}
    assert max(len(result.exchange) for result in results) <= 100


async def test_a_server_that_goes_mute_after_hello_ends_the_run_before_any_case(folder):
    async def handle(stream):
        await stream.send_all(frame(HELLO))
        await hang(stream)

    async with listening(folder / "s", handle) as path:
        with pytest.raises(Unreachable, match="said hello and then stopped"):
            await run(str(path), spawn=None, wanted=bool, report=pytest.fail, patience=0.5)


async def test_a_server_that_goes_away_is_one_error_and_untried_cases_have_no_result(folder):
    async def handle(stream):
        (folder / "s").unlink()
        await stream.send_all(frame(HELLO))

    results = []
    async with listening(folder / "s", handle) as path:
        with pytest.raises(Unreachable, match="ended early"):
            await run(str(path), spawn=None, wanted=bool, report=results.append)
    assert 0 < len(failures(results)) < 50
    assert all("cannot connect" in message for message in failures(results).values())


async def test_a_server_that_closes_on_anything_passes_nothing_and_its_survey_is_reported(folder):
    async def handle(stream):
        await stream.receive_some()
        await stream.send_all(frame(HELLO))
        await stream.receive_some()

    async with listening(folder / "s", handle) as path:
        assert len(failures(await judge(path, "framing.end-"))) == 3
        with pytest.raises(Unreachable, match=r"could not learn.*closed the connection"):
            await judge(path, "probe.fail")


async def test_a_server_that_ignores_the_target_of_a_cancel_fails(folder):
    targets = {}

    def retarget(message):
        if message["type"] == "request":
            targets[message["id"]] = message["target"]
        return [message | {"target": targets[message["id"]]} if message["type"] == "cancel" else message]

    async with running_server(folder, probe=True) as server, proxy(server.path, to_server=retarget) as path:
        [result] = await judge(path, "cancel.another-session")
    assert "did not name" in result.message


async def test_a_wrong_code_for_a_failure_fails_one_case(folder):
    async with running_server(folder, probe=True) as server, proxy(server.path, to_client=recode("oops")) as path:
        assert list(failures(await judge(path, "requests.failure", "probe.fail"))) == ["requests.failure"]


def test_frames_are_shown_in_wire_order_with_raw_cbor_as_hex():
    assert show({"z": raw("f97e00"), "a": {"y": b"x", "b": {}}}) == "{'z': <CBOR f97e00>, 'a': {'y': b'x', 'b': {}}}"


@pytest.mark.parametrize("misbehave", [hang, flood, die, babble])
async def test_a_target_without_a_handshake_is_unreachable(folder, misbehave):
    async with listening(folder / "s", misbehave) as path:
        with pytest.raises(Unreachable, match="no handshake"):
            await judge(path, patience=0.1)


async def test_what_cannot_be_reached_or_started_says_why(folder):
    with pytest.raises(Unreachable, match="unix://PATH"):
        await judge("gopher://")
    with pytest.raises(Unreachable, match="cannot run"):
        await judge(folder / "s", spawn=[str(folder / "absent")])
    with pytest.raises(Unreachable, match=r"status 1\. no config"):
        await judge(folder / "s", spawn=[sys.executable, "-Sc", "raise SystemExit('no config')"])
    async with listening(folder / "s", hang) as path:
        with pytest.raises(Unreachable, match="already"):
            await judge(path, spawn=["true"])
