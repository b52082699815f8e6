"""The JavaScript client, run by Node."""

import json
import shutil
import subprocess
import tomllib
from contextlib import ExitStack
from typing import get_args, get_type_hints

import msgspec

import jackline.sync
from jackline_conformance import _client
from jackline_server._agent.settings import AgentSettings
from tests.support.network import free_port, token_for
from tests.support.servers import ServerProcess

from .javascript import CLIENT, HERE, ROOT, needs_node, passed_in_node, write_examples

pytestmark = needs_node


def test_the_vectors():
    files = [ROOT / f"protocol/jackline_conformance/vectors/{name}.jsonl" for name in ("frames", "deltas")]
    assert passed_in_node("js_vectors.mjs") >= sum(len(file.read_bytes().splitlines()) for file in files) > 0


async def test_every_case_of_the_conformance_kit():
    results = []
    await _client.run(["node", str(HERE / "js_adapter.mjs")], wanted=lambda case: True, report=results.append)
    assert {result.case.id: result.message for result in results if result.status != "passed"} == {}
    assert len(results) == len(_client.CASES)


def test_the_manual_reloads_and_broken_links_on_a_real_server(folder):
    write_examples(folder)
    url = f"ws://127.0.0.1:{free_port()}"
    with ServerProcess(folder, "--probe", "--listen", url, script=[{"text": "Hello"}]) as server:
        assert passed_in_node("js_live.mjs", server.path, folder, url, JACKLINE_TOKEN=token_for(server.url)) > 0


def calling(name, **arguments):
    return {"toolCalls": [{"name": name, "arguments": arguments}]}


def test_tools_runs_and_lists_on_real_servers(folder):
    hello = {"text": "Hello", "repeat": True}
    long = " ".join(f"{index}😀{'é' * 4000}" for index in range(60))  # more than the transcript's state holds
    failure = {"kind": "transient", "text": "Half 😀 an", "retryAfter": 0}
    answers = [calling("final_answer", summary=summary) for summary in (7, "Refunded")]
    scripts = {
        "hello": [hello],
        "act": [calling("act", order="A1"), hello],
        "write": [calling("write", path="a.txt", content="new\n"), hello],
        "seven": [*(calling("act", way=way) for way in range(7)), hello],
        "support": [calling("refund", order="A1", cents=500), *answers],
        "long": [{"text": long, "delay": 0.03, "failures": [failure]}],
        "slow": [{"text": "Slow words", "delay": 60, "failures": [{"kind": "stall", "text": "Half"}]}],
    }
    write_examples(folder)
    with ExitStack() as servers:
        for name, script in scripts.items():
            (folder / name).mkdir()
            servers.enter_context(ServerProcess(folder / name, script=script))
        assert passed_in_node("js_agent.mjs", folder) > 0


def values_with_their_types(server):
    """A program in which `tsc` finds any field or word that the server gives and the package's types lack."""
    with jackline.sync.connect(server.url, token=token_for(server.url, "member", principal="ann")) as client:
        session = client.create_session()
        result = session.prompt("Hi").wait()
        with session.transcript() as transcript:
            values = [("Transcript", transcript.value), ("RunResult", result), ("Access", client.access)]
        values += [("SessionInfo", client.sessions()[0])]
    values += [("Settings", {"approve": word}) for word in get_args(get_type_hints(AgentSettings)["approve"])]
    return "".join(
        f'({msgspec.json.encode(value).decode()}) satisfies import("jackline").{name};\n' for name, value in values
    )


def test_another_project_installs_the_package_with_its_types_and_uses_it_in_react(folder, node_programs):
    programs = node_programs("web")

    def run(where, *command, env=programs.env):
        done = subprocess.run(command, cwd=where, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    (folder / "node_modules").symlink_to(programs.folder / "node_modules")  # where the project finds React
    source, project = shutil.copytree(CLIENT, folder / "source"), folder / "project"
    packed = run(source, "npm", "pack", env=None).split()[-1]  # with the user's npm cache, which has TypeScript
    assert packed == f"jackline-{tomllib.loads((ROOT / 'pyproject.toml').read_text())['project']['version']}.tgz"
    assert {file.name for file in source.iterdir()} == {packed, *(file.name for file in CLIENT.iterdir())}

    project.mkdir()
    (project / "package.json").write_text(json.dumps({"type": "module"}))
    run(project, "npm", "install", "--offline", "--no-audit", "--no-fund", source / packed)
    shutil.copy(HERE / "js_typed.ts", project)
    assert (project / "node_modules/jackline/LICENSE").read_text() == (ROOT / "LICENSE").read_text()

    write_examples(project)
    for name in ("js_react.mjs", "js_support.mjs", "js_unix.mjs"):
        shutil.copy(HERE / name, project)
    with ServerProcess(folder, script=[{"text": "Hello"}]) as server:
        (project / "values.ts").write_text(values_with_their_types(server))
        run(project, "tsc", "--strict", "--noEmit", "--module", "nodenext", "js_typed.ts", "values.ts")
        assert "# pass 1" in run(project, "node", "--test-reporter=tap", "js_react.mjs", server.path)
