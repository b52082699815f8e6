import json
from contextlib import suppress

import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator

import jackline
from jackline_cli._main import _jackline
from jackline_protocol import FrameDecoder, ProtocolValidationError, decode_cbor
from jackline_protocol._services import AGENT, CONTROL, PROBE, SESSIONS, TRANSCRIPT
from tests.support.servers import running_server
from tests.support.wire import open_wire, refusal


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "new"
    assert CliRunner().invoke(_jackline, ["conformance", "export", str(folder)], catch_exceptions=False).exit_code == 0
    return folder


def validator(exported, file, name=None):
    schema = json.loads((exported / f"{file}.schema.json").read_text())
    return Draft202012Validator(schema if name is None else {"$defs": schema["$defs"], "$ref": f"#/$defs/{name}"})


def test_the_schemas_are_valid_and_have_nothing_of_python(exported):
    names = {"frames.jsonl", "deltas.jsonl", "tool-script.jsonl", "messages.schema.json", "services.schema.json"}
    assert {path.name for path in exported.iterdir()} == names
    for path in exported.glob("*.json"):
        Draft202012Validator.check_schema(json.loads(path.read_text()))
        assert "\\Z" not in path.read_text() and "jackline_server" not in path.read_text()


def test_the_message_schema_judges_the_vectors_as_a_decoder_does(exported):
    judges = {side: validator(exported, "messages", f"{side.title()}Message") for side in ("client", "server")}
    verdicts = []
    for case in map(json.loads, (exported / "frames.jsonl").read_bytes().splitlines()):
        if case.get("error", "schema") == "schema":
            with suppress(ProtocolValidationError):  # a byte string, which JSON cannot hold
                messages = map(decode_cbor, FrameDecoder().push(bytes.fromhex(case["hex"])))
                verdicts.append(all(map(judges[case["sender"]].is_valid, messages)))
                assert verdicts[-1] == ("error" not in case), case["name"]
    assert min(verdicts.count(True), verdicts.count(False)) > 10


async def test_real_traffic_fits_the_schemas(exported, folder):
    calls = validator(exported, "services")
    script = [{"toolCalls": [{"name": "write", "arguments": {"path": "a", "content": "b"}}]}, {"text": "Done"}]
    async with running_server(folder, script, approve="all", probe=True) as server:
        async with open_wire(server.path, session="s") as wire, jackline.connect(server.url) as client:

            async def call(service, member, *args, **options):
                request = await wire.start(service, member, *args, **options)
                validator(exported, "messages", "ClientMessage").validate(request)
                calls.validate(request["call"])
                result = await wire.result(request)
                validator(exported, "services", f"{service}.{member}.result").validate(result)
                return result

            for target in (wire.server, wire.attachment):
                catalogue = await call(CONTROL, "catalogue", target=target)
                validator(exported, "messages", "Catalogue").validate(catalogue)
                for service in (each["serviceId"] for each in catalogue):
                    snapshot = await call(CONTROL, "subscribe", service, service, "singleton", target=target)
                    validator(exported, "messages", "Snapshot").validate(snapshot)
                    methods = {each["name"] for each in snapshot["instances"][0]["members"] if each["kind"] == "method"}
                    assert {f"{service}.{name}.args" for name in methods} <= set(calls.schema["$defs"])
            run_id = (await call(AGENT, "prompt", {"text": "Write"}))["runId"]
            await (await client.session("s")).run(run_id).wait()
            await call(SESSIONS, "list")
            await call(PROBE, "increment")
            entries = (await call(TRANSCRIPT, "history"))["entries"]

            for args in ([], [{"text": 1}], [{"text": "a", "extra": 1}], [{"text": "a"}, 1]):
                assert await refusal(wire.call(AGENT, "prompt", *args)) == "service_invalid_value"
                assert not calls.is_valid({"serviceId": AGENT, "member": "prompt", "args": args})

    entries = [entry for entry in entries if not entry["type"].startswith("probe.")]
    assert {"user", "assistant", "tool_result", "run_end"} <= {entry["type"] for entry in entries}
    for file, name, values in (
        ("services", "Entry", entries),
        ("messages", "ServerMessage", wire.received),
        ("messages", "Update", wire.updates()),
    ):
        judge = validator(exported, file, name)
        assert values and [value for value in values if not judge.is_valid(value)] == []
