"""A command that a crash cuts off, on a server whose sandbox is on."""

from pathlib import Path

import pytest

import jackline
from jackline import ToolResult
from jackline_server import Hooks
from tests.agent.helpers import calling, entries, question, until
from tests.sandbox.helpers import needs_bubblewrap
from tests.support.servers import ServerProcess

from .helpers import bash, eventually, fill, kinds, picture, ran, serving, start

pytestmark = needs_bubblewrap


async def crash_during(work, call, **options):
    """The call makes the file `started`. Returns its run's id."""
    async with serving(work, **{"approve": "auto"} | options) as session:
        run = await start(session, call)
        await eventually((work / "started").exists)
    return run.id


async def test_the_model_is_told_its_output_and_its_files_and_the_run_goes_on(folder):
    command = """echo once >> log; rm old build/gone; echo 2 > build/deep/changed; mkdir build/new; touch build/new/x
        touch .env; printf 'first\\nhalf a line'; sleep 600"""
    server = ServerProcess(folder, "--approve", "auto", script=[calling("bash", command=command), {"text": "Done."}])
    names = ("old", "same", "build/gone", "build/same", "build/deep/changed")
    fill(server.work, dict.fromkeys(names, "1\n") | {".gitignore": "build\n.env\n"})
    with server:
        async with jackline.connect(server.url) as client:
            session = await client.create_session()
            run = await session.prompt("Go")
            await until(session, lambda state: any("half a line" in tool["output"] for tool in state["tools"]))
            server.kill()
            server.start()
            assert (await run.wait()).text == "Done."
            [result] = await entries(session, "tool_result", "question")
            assert (server.work / "log").read_text() == "once\n"
            await run.undo()
            assert (server.work / "old").exists() and not (server.work / "log").exists()
    assert (result["isError"], result["effectUnknown"]) == (True, False)
    lines = result["text"].removesuffix("]").split("\n")
    assert lines[:2] == ["first", "half a line"] and "it was cut off. It was not run again." in lines[2]
    assert lines[4:] == [
        "added: .env", "modified: build/deep/changed", "removed: build/gone", "added: build/new/", "added: build/new/x",
        "added: log", "removed: old",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("options", "shows_files"), [({"sandbox_network": True}, True), ({"checkpoints": "off"}, False)]
)
async def test_with_the_network_or_without_a_checkpoint_it_stays_unknown(work, options, shows_files):
    await crash_during(work, bash("touch started; sleep 600"), **options)
    async with serving(work, approve="auto") as session:
        asked = await question(session)
    assert (asked["kind"], "added: started" in asked["text"]) == ("verdict", shows_files)


async def test_a_flood_of_files_is_summed_up(work):
    run_id = await crash_during(work, bash("mkdir many; touch many/{1..500} started; sleep 600"))
    async with serving(work, approve="auto") as session:
        await session.run(run_id).wait()
        [result] = await entries(session, "tool_result")
    assert "It had printed nothing." in result["text"]
    assert result["text"].endswith("added: started\nand 402 more in many/]")


async def test_an_earlier_commands_output_that_a_loss_of_power_brings_back_is_not_told(work):
    await crash_during(work, bash("echo earlier; touch started; sleep 600"))
    [file] = work.parent.glob("data/sessions/*/printed")
    earlier = file.read_bytes()
    async with serving(work, approve="auto") as session:
        run = await start(session, bash("touch again; sleep 600"))
        await eventually((work / "again").exists)
    file.write_bytes(earlier)
    async with serving(work, approve="auto") as session:
        await session.run(run.id).wait()
        result = (await entries(session, "tool_result"))[-1]
    assert "What it printed is lost." in result["text"] and "earlier" not in result["text"]


async def test_output_that_a_hook_has_not_seen_is_not_kept(work):
    class Redacting(Hooks):
        async def after_tool(self, use, result):
            return ToolResult(result.text.replace("started", "[a file]"), is_error=result.is_error)

    hooks = Redacting()
    run_id = await crash_during(work, bash("echo s3''cret; touch started; sleep 600"), hooks=hooks)
    assert not any(b"s3cret" in (content or b"") for _, content in picture(work.parent / "data").values())
    async with serving(work, approve="auto", hooks=hooks) as session:
        await session.run(run_id).wait()
        [result] = await entries(session, "tool_result")
    assert "What it printed is lost." in result["text"] and "added: [a file]" in result["text"]


async def test_a_key_that_was_renewed_through_its_symlink_stays_out_of_checkpoints(work):
    fill(work, {"old.pem": "secret"})
    (key := work.parent / "key.pem").symlink_to(work / "old.pem")
    async with serving(work, approve="all", tls_key=str(key)) as session:
        renew = f"echo secret > new.pem; ln -sf {work}/new.pem {key}; echo 1 > a"
        assert await kinds(await ran(session, renew)) == {"a": "added"}


async def test_hidden_files_stay_out_of_a_fork_whose_commands_are_confined_to_it(work):
    fill(work, {"token": "secret", "a": "1"})
    async with serving(work, approve="auto", sandbox_hide=[str(work / "token")]) as session:
        fork = await session.fork(own_workspace=True)
        assert await kinds(await ran(fork, f"echo 2 > a; echo 2 > {work}/a")) == {"a": "modified"}
        assert list(picture(Path((await fork.configure())["workspace"]))) == ["a"]
    assert (work / "a").read_text() == "1"
