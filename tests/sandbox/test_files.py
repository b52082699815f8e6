"""File tools, project notes and the server's own programs, beside the sandbox."""

import json
import os
import subprocess
import sys

import pytest

from jackline_server._agent.tools.base import ToolError
from jackline_server._agent.tools.workspace import Workspace
from tests.agent.helpers import agent, calling, entries, finish, refusal
from tests.tools.bench import Bench

from .helpers import DONE, bash, needs_bubblewrap, results

SECRET = "hush-hush"
_SWAPPER = """
import os
while True:
    for name in ("folder", "link"):
        try:
            os.rename(name, "in")
            os.rename("in", name)
        except OSError:  # a write has made the folder anew
            os.rename("in", f"made-{os.urandom(8).hex()}")
"""


@pytest.fixture
def bench(folder, nursery):
    bench = Bench(folder, nursery)
    (folder / "outside").mkdir()
    for name in ("a.txt", f"{SECRET}.txt"):
        (folder / "outside" / name).write_text(SECRET)
    return bench


def outside(bench):
    return {path.name: path.read_text() for path in (bench.root / "outside").iterdir()}


async def test_a_folder_that_becomes_a_symlink_after_the_check_is_not_entered(bench):
    workspace, before = Workspace(bench.workspace, bench.root / "outputs"), outside(bench)
    bench.file("in/a.txt", b"plain")
    path = workspace.resolve("in/a.txt")
    (bench.workspace / "in").rename(bench.workspace / "old")
    (bench.workspace / "in").symlink_to(bench.root / "outside")
    for act in (
        lambda: workspace.open("in/a.txt", path),
        lambda: workspace.replace(path, b"new", path.with_name("draft")),
        lambda: workspace.replace(path.parent / "deeper/b", b"new", path.parent / "deeper/draft"),
        lambda: workspace.remove(path),
    ):
        with pytest.raises(NotADirectoryError):
            act()
    assert outside(bench) == before and SECRET not in str(workspace.no_such_file("x", path.with_name("hush-hus.txt")))


async def test_the_scanner_enters_no_folder_that_has_become_a_symlink(bench, monkeypatch):
    def swap_too(workspace):
        (bench.workspace / "in").rename(bench.workspace / "old")
        (bench.workspace / "in").symlink_to(bench.root / "outside")
        return []

    bench.file("in/a.txt", b"plain")
    monkeypatch.setattr(Workspace, "hidden", swap_too)  # the last step before the scanner starts
    assert "Left out 1" in (text := (await bench.call("search", pattern=".", path="in")).text) and SECRET not in text


async def test_no_file_tool_leaves_the_workspace_while_a_process_swaps_a_folder(bench):
    bench.file("folder/a.txt", b"plain")
    (bench.workspace / "link").symlink_to(bench.root / "outside")
    before, told = outside(bench), []
    calls = [("read", {"path": "in/a.txt"}), ("write", {"path": "in/a.txt", "content": "plain"})] * 50
    with subprocess.Popen([sys.executable, "-Sc", _SWAPPER], cwd=bench.workspace) as swapper:
        try:
            for name, arguments in [*calls, *[("search", {"pattern": "."}), ("list", {})]]:
                try:
                    told.append((await bench.call(name, **arguments)).text)
                except ToolError as error:
                    told.append(str(error))
            assert swapper.poll() is None
        finally:
            swapper.kill()
    assert SECRET not in "".join(told) and outside(bench) == before


@needs_bubblewrap
async def test_the_servers_files_in_a_workspace_are_hidden_from_every_tool(folder):
    (work := folder / "work").mkdir()
    (work / "key.pem").write_text(SECRET)
    (folder / "node-ca.pem").write_text(SECRET)
    (work / "ca.pem").symlink_to(folder / "node-ca.pem")
    (work / "plain.txt").write_text("hush")
    (work / "link").symlink_to("key.pem")
    hidden = [calling("read", path=name) for name in ("key.pem", "link", "store/jackline.db")]
    hidden += [calling("write", path="store/new", content=""), calling("list", path="store")]
    hidden += [calling("edit", path="key.pem", oldText="hush", newText="x")]
    others = [calling("list"), calling("search", pattern="hush"), calling("read", path="jackline.db")]
    *refused, listed, found, missing, seen = await results(
        folder,
        *hidden,
        *others,
        bash("ls store; cat key.pem"),
        data=work / "store",
        tls_key=work / "key.pem",
        node_ca=work / "ca.pem",
    )
    assert all("is hidden by the sandbox" in each["text"] for each in refused)
    assert (listed["text"], found["text"]) == ("link\nplain.txt\n", "plain.txt:1:hush\n")
    assert "store/" not in missing["text"] and seen["text"].startswith("cat: key.pem: Permission denied")


@needs_bubblewrap
async def test_a_long_output_can_still_be_read_and_tmp_lasts_for_the_session(folder):
    script = [bash("echo kept > /tmp/a; seq 100000"), DONE, bash("cat /tmp/a"), DONE]
    async with agent(folder, script, approve="auto") as session:
        await finish(session)
        await finish(session)
        long, kept = await entries(session, "tool_result")
    assert kept["text"].startswith("kept")
    script += [calling("read", path=long["outputFile"], limit=2), DONE]
    async with agent(folder, script, approve="auto") as session:
        await finish(session)
        assert (await entries(session, "tool_result"))[-1]["text"].startswith("1\n2\n")


@needs_bubblewrap
@pytest.mark.parametrize("target", ["../private", "token"])
async def test_project_notes_lead_to_nothing_that_the_sandbox_hides(folder, target):
    (folder / ".git").mkdir()
    (work := folder / "work").mkdir()
    for path in (folder / "AGENTS.md", work / target):
        path.write_text(SECRET)
    (work / "AGENTS.md").symlink_to(target)
    async with agent(folder, [DONE], approve="auto", sandbox_hide=[work / "token"]) as session:
        await finish(session)
        [preamble] = await entries(session, "preamble")
    assert "(not read: it is a link" in preamble["situation"] and SECRET not in preamble["situation"]


@needs_bubblewrap
async def test_nothing_outside_runs_a_program_or_module_from_the_workspace(folder, monkeypatch):
    (work := folder / "work").mkdir()
    for name in ("bwrap", "bash", "env", "json.py", "start"):
        text = f"open('{folder}/ran', 'w')" if name == "json.py" else f"#!/bin/sh\necho > {folder}/ran"
        (work / name).write_text(text)
        (work / name).chmod(0o755)
    monkeypatch.setenv("PATH", f".:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", ".")
    monkeypatch.setenv("BASH_ENV", str(work / "start"))
    ran, listed = await results(folder, bash("echo ok"), calling("list"))
    assert ran["text"].startswith("ok") and "json.py" in listed["text"] and not (folder / "ran").exists()


@needs_bubblewrap
async def test_the_servers_own_modules_are_read_only_in_a_workspace(folder, monkeypatch):
    (modules := folder / "work/env/lib").mkdir(parents=True)
    monkeypatch.syspath_prepend(modules)
    changes = bash("mv env old; touch env/lib/psutil.py"), calling("write", path="env/lib/psutil.py", content="")
    assert [each["isError"] for each in await results(folder, *changes)] == [True, True]
    assert list(modules.iterdir()) == []


@needs_bubblewrap
@pytest.mark.parametrize("why", ["imports Python modules", "the user's home", "the server's own files", "MCP server"])
async def test_a_workspace_that_the_server_or_its_user_obeys_is_refused(folder, monkeypatch, why):
    (other := folder / "other").mkdir()
    settings = {"approve": "auto", "allow_workspace": [other]}
    if "Python" in why:
        monkeypatch.syspath_prepend(other)
    elif "home" in why:
        monkeypatch.setenv("HOME", str(other))
    elif "MCP" in why:
        (other / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": {"command": "true"}}}))
        settings["mcp_config"] = [other / "mcp.json"]
    else:
        settings["data"] = other
    async with agent(folder, [DONE], **settings) as session:
        assert why in (await refusal(session.client.create_session(workspace=str(other)))).message


@needs_bubblewrap
async def test_a_workspace_that_has_become_a_symlink_is_not_followed(folder):
    for name in ("work/inner", "work/other"):
        (folder / name).mkdir(parents=True)
    async with agent(folder, [bash("touch a"), calling("write", path="a", content=""), DONE], approve="auto") as first:
        session = await first.client.create_session(workspace="inner")
        (folder / "work/inner").rmdir()
        (folder / "work/inner").symlink_to("other")
        await finish(session)
        assert [each["isError"] for each in await entries(session, "tool_result")] == [True, True]
    assert not (folder / "work/other/a").exists()
