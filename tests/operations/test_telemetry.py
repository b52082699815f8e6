"""One real `jackline serve` has an eventful life, and each test reads what it told its operator."""

import hashlib
import http.client
import json
import os
import re
import socket
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio
from click.testing import CliRunner
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from prometheus_client.parser import text_string_to_metric_families

import jackline
from jackline_cli._commands.doctor import command as doctor
from jackline_protocol._services import CONTROL, PROBE, RECEIPTS
from jackline_server import StartError
from tests.support.mock_model import Gate, MockModel, answer, call, delta, finish, http_error, words
from tests.support.servers import ServerProcess, running_server
from tests.support.wire import open_wire, refusal

MARK = "SECRET"  # in every payload and secret below
KEYED = f"once:a:{MARK}-key"
ERROR = 2  # a span's status


@contextmanager
def collector(bodies):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def scrape(text_with_its_address):
    port = int(re.search(r"127.0.0.1:(\d+)/metrics", text_with_its_address)[1])
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def samples(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def spans_in(bodies):
    return [
        SimpleNamespace(raw=span, name=span.name, values={a.key: a.value.ListFields()[0][1] for a in span.attributes})
        for body in bodies
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


async def use(server, model, life):
    (server.work / f"{MARK}.txt").write_text(f"{MARK} output")
    async with jackline.connect(server.url) as client:
        session = await client.create_session("s", name=MARK)
        reads = [call("read", {"path": f"{MARK}.txt"}), call(f"{MARK}_tool", {})]
        model.add(answer(calls=reads, thinking=MARK, tokens=(100, 7)), answer(f"{MARK} answer", tokens=(120, 3, 64)))
        life.run = await (await session.prompt(f"{MARK} prompt", key=MARK)).wait()
        model.add(http_error(400, f"cannot take {MARK}"))
        await (await session.prompt(MARK)).wait()
        model.add([Gate()])
        held = await session.prompt(MARK)
        await model.request(3)
        await held.abort()
        await held.wait()
        life.journal = json.dumps((await session.history(whole=True)).entries)
    async with open_wire(server.path, session="s") as wire:
        life.attachment_id = wire.attachment["attachmentId"]
        assert await refusal(wire.call(PROBE, "fail", MARK, id=KEYED)) == "internal_error"
        await refusal(wire.call(MARK, MARK, target=wire.attachment | {"attachmentId": MARK}))
        for _ in range(2):
            await wire.call(PROBE, "increment", id=KEYED)
        await wire.call(RECEIPTS, "resolve", f"once:b:{MARK}-other")
        await wire.send({"type": MARK})
        await wire.until_closed()


@pytest.fixture(scope="module")
def life():
    life = SimpleNamespace(bodies=[])
    with tempfile.TemporaryDirectory(dir="/tmp") as name, MockModel() as model, collector(life.bodies) as otlp:
        folder = Path(name)
        env = {"PATH": os.environ["PATH"], "HOME": name, "OPENAI_API_KEY": f"sk-{MARK}", "JACKLINE_PINNED": MARK}
        flags = ["--model", "openai:m", "--base-url", f"{model.url}?key={MARK}", "--probe", "-v"]
        flags += ["--log-format", "json", "--metrics-port", 0, "--otlp-endpoint", otlp]
        with ServerProcess(folder, *flags, env=env) as server:
            trio.run(use, server, model, life)
            model.add(http_error(401, f"wrong key ...{MARK}"))
            mistake = {"JACKLINE_MAX_TURNS": MARK, "XDG_CONFIG_HOME": name, "JACKLINE_CONFIG": None}
            CliRunner().invoke(doctor, ["--server", server.url, "--report", f"{name}/report"], env=mistake)
            life.report, life.metrics = (folder / "report").read_text(), scrape(server.log)
            assert server.stop() == 0
            life.log = server.log
    life.spans = spans_in(life.bodies)
    return life


def test_no_payload_or_secret_gets_out(life):
    assert all(f"{MARK} {part}" in life.journal for part in ("prompt", "output", "answer"))
    for told in (life.log, life.metrics, life.report, b"".join(life.bodies).decode("latin-1")):
        assert told and MARK not in told


def test_the_report_has_the_failure_and_the_servers_sources(life):
    report = json.loads(life.report)
    assert report["failed"] == "model"
    assert report["server"]["settings"]["model"] == {"value": "openai:m", "source": "--model"}
    assert report["server"]["settings"]["pinned"] == {"value": ["[withheld]"], "source": "JACKLINE_PINNED"}


def test_log_lines_are_json_with_their_ids(life):
    lines = [json.loads(line) for line in life.log.splitlines()]
    [failure] = [line for line in lines if line["level"] == "error"]
    assert failure["request_id"] == hashlib.sha256(KEYED.encode()).hexdigest()[:16]
    assert (failure["attachment_id"], failure["session_id"]) == (life.attachment_id, "s")
    ended = next(line for line in lines if line["message"].endswith("ended: complete"))
    assert ended["run_id"] == life.run.run_id and "request_id" not in ended


def test_metrics_count_what_happened(life):
    expected = {
        ("jackline_connections_accepted_total",): 6,
        ("jackline_protocol_errors_total", "schema"): 1,
        ("jackline_calls_total", f"{PROBE}.fail", "refused"): 1,
        ("jackline_receipts_total", "repeat", "committed"): 1,
        ("jackline_receipts_total", "resolve", "not_committed"): 1,
        **{("jackline_runs_total", reason): 1 for reason in ("complete", "error", "aborted")},
        ("jackline_tokens_total", "input", "m", "openai"): 220,
        ("jackline_tokens_total", "cache_read", "m", "openai"): 64,
        ("jackline_model_calls_total", "m", "cancelled", "openai"): 1,
        ("jackline_tool_calls_total", "ok", "read"): 1,
        ("jackline_first_token_seconds_count", "m", "openai"): 2,
    }
    found = samples(life.metrics)
    assert {key: found.get(key) for key in expected} == expected


def test_a_run_is_one_trace_under_the_conventions(life):
    *children, run = [span for span in life.spans if span.values["jackline.run.id"] == life.run.run_id]
    assert [span.name for span in (run, *children)] == [
        "invoke_agent jackline",
        "chat m",
        "execute_tool read",
        "chat m",
    ]
    assert not run.raw.parent_span_id and {span.raw.parent_span_id for span in children} == {run.raw.span_id}
    assert children[0].values["gen_ai.usage.input_tokens"] == 100
    assert all(span.raw.status.code != ERROR for span in (run, *children))
    used = {name for span in life.spans for name in span.values if name.startswith("gen_ai.")}
    known = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert used - known <= {"gen_ai.usage.cache_write.input_tokens"}  # newer than the library's list
    assert children[1].values["gen_ai.agent.name"] == "jackline"


async def test_cache_writes_go_under_the_current_name_and_the_released_one(folder):
    with collector(bodies := []) as otlp:
        script = [{"text": "A scripted answer.", "usage": {"input": 9, "cacheWrite": 5}}]
        async with running_server(folder, script, otlp_endpoint=otlp) as server, jackline.connect(server.url) as client:
            await (await (await client.create_session()).prompt("Hi")).wait()
    chat = spans_in(bodies)[0].values
    assert [chat[f"gen_ai.usage.{name}.input_tokens"] for name in ("cache_write", "cache_creation")] == [5, 5]


async def test_the_first_token_is_timed_from_the_request_and_not_by_the_first_or_last_chunk(folder, caplog):
    caplog.set_level("INFO", "jackline")
    thinks, ends = Gate(), Gate()
    steps = [delta(role="assistant"), thinks, *words("Hello"), ends, *words(" there"), finish()]
    with MockModel(steps) as model, collector(bodies := []) as otlp:
        settings = {"model": "gemini:m", "base_url": model.url, "otlp_endpoint": otlp, "metrics_port": 0}
        async with running_server(folder, **settings) as server, jackline.connect(server.url) as client:
            session = await client.create_session()
            began, run = trio.current_time(), await session.prompt("Hi")
            await thinks.reached.seen()
            await trio.sleep(pause := 0.05)
            thinks.release()
            async for event in run.events():
                if isinstance(event, jackline.events.Text) and event.text.strip() == "Hello":
                    seen = trio.current_time()
                    ends.release()
            found = samples(await trio.to_thread.run_sync(scrape, caplog.text))
    chat, first_token = spans_in(bodies)[0].values, found["jackline_first_token_seconds_sum", "m", "gemini"]
    assert pause <= first_token <= seen - began
    assert 0 < chat["gen_ai.response.time_to_first_chunk"] < first_token
    assert (chat["gen_ai.provider.name"], chat["gen_ai.request.stream"]) == ("gcp.gemini", True)


def test_failed_and_cancelled_spans_have_a_status(life):
    failed = [span.values["error.type"] for span in life.spans if span.raw.status.code == ERROR]
    assert failed == ["fatal", "error", "cancelled", "aborted"]


async def test_a_stop_in_the_middle_of_a_call_still_sends_its_spans(folder):
    with MockModel([Gate()]) as model, collector(bodies := []) as otlp:
        async with running_server(folder, model="openai:m", base_url=model.url, otlp_endpoint=otlp) as server:
            async with jackline.connect(server.url) as client:
                await (await client.create_session()).prompt("Hi")
                await model.request()
    spans = ExportTraceServiceRequest.FromString(b"".join(bodies)).resource_spans[0].scope_spans[0].spans
    assert [(span.status.code, span.status.message) for span in spans] == [(ERROR, "cancelled")] * 2


async def test_a_subscriber_that_falls_behind_is_counted(folder, caplog):
    caplog.set_level("INFO", "jackline")
    async with running_server(folder, probe=True, metrics_port=0) as server:
        async with open_wire(server.path, session="s") as slow, open_wire(server.path, session="s") as wire:
            await slow.call(CONTROL, "subscribe", "p", PROBE, "singleton")
            await wire.call(PROBE, "stream", 120, "x" * 100_000)
            found = samples(await trio.to_thread.run_sync(scrape, caplog.text))
    assert (found["jackline_resyncs_total",], found["jackline_connections",]) == (1, 2)


async def test_what_cannot_be_exported_stops_the_start_and_says_why(folder, monkeypatch):
    async def complaint(**settings):
        with pytest.raises(StartError) as raised:
            async with running_server(folder, **settings):
                pass
        return str(raised.value)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "metrics_port" in await complaint(metrics_port=taken.getsockname()[1])
        said = await complaint(otlp_endpoint=f"http://me:{MARK}@127.0.0.1:{taken.getsockname()[1]}")
        assert "OTEL_EXPORTER_OTLP_HEADERS" in said and MARK not in said
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert "jackline[telemetry]" in await complaint(metrics_port=0)
