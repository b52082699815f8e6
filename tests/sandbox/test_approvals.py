"""`approve auto`, asking for the network, and allowing a command's prefix."""

import os
import socket

import pytest

from jackline_journal._prefixes import begins_with, plain_words
from jackline_server import tool
from tests.agent.helpers import agent, calling, entries, finish, question, refusal, until

from .helpers import DONE, bash, needs_bubblewrap, processes_with, results


async def answer(session, *decision):
    asked = await question(session)
    await session.answer(asked["questionId"], *decision)
    await until(session, lambda state: asked not in state["questions"])
    return asked


@pytest.fixture
def connect():
    """A command that connects to a listener of the test's own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f": < /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"


@needs_bubblewrap
async def test_auto_asks_only_about_what_runs_outside_the_sandbox(folder):
    @tool
    def deploy() -> str:
        """Deploys."""
        return "deployed"

    script = [calling("write", path="a", content="1"), calling("edit", path="a", oldText="1", newText="2")]
    async with agent(folder, [*script, bash("cat a"), calling("deploy"), DONE], approve="auto", tools=[deploy]) as s:
        run = await s.prompt("Go")
        assert (await answer(s, "deny"))["text"] == "Allow deploy? It runs outside the sandbox."
        await run.wait()
        assert [each["sandbox"] for each in await entries(s, "tool_start")] == [None, None, "no_network"]
        assert (await entries(s, "tool_result"))[2]["text"].startswith("2")


@needs_bubblewrap
async def test_auto_asks_about_a_clients_tool_that_says_it_only_writes(folder):
    declared = {"name": "save", "description": "Saves.", "parameters": {"type": "object"}, "risk": "write"}
    async with agent(folder, [calling("save"), DONE], approve="auto") as session:
        await session.call("jackline.agent", "configure", {"tools": [declared]})
        await session.prompt("Go")
        assert (await question(session))["tool"] == "save"


@needs_bubblewrap
@pytest.mark.parametrize("approve", ["auto", "all"])
async def test_the_network_is_asked_for_each_time(folder, connect, approve):
    script = [bash(connect), bash(connect, network=True), bash(connect, network=True), DONE]
    async with agent(folder, script, approve=approve, sandbox="on") as session:
        run = await session.prompt("Go")
        assert (await answer(session, "allow"))["text"] == "Allow bash, with the network?"
        await answer(session, "deny")
        await run.wait()
        blocked, allowed, denied = await entries(session, "tool_result")
        assert [each["sandbox"] for each in await entries(session, "tool_start")] == ["no_network", "network"]
    assert "run it again with network: true" in blocked["text"] and not allowed["isError"] and denied["isError"]


@needs_bubblewrap
async def test_a_server_can_give_every_command_the_network(folder, connect):
    found = await results(folder, bash(connect), bash(connect, network=True), sandbox_network=True)
    assert [each["isError"] for each in found] == [False, False]


@needs_bubblewrap
@needs_bubblewrap
@pytest.mark.parametrize("decision", [("allow_session",), ("allow_prefix", "echo")])
async def test_leave_for_the_session_never_covers_a_looser_sandbox(folder, decision):
    script = [bash("echo 1"), bash("echo 2"), bash("echo 3", network=True), bash("echo 4", network=True), DONE]
    script += [bash("echo 5"), DONE]
    async with agent(folder, script, approve="ask", sandbox="on") as session:
        run = await session.prompt("Go")
        assert [(await answer(session, *decision))["preview"] for _ in range(2)] == ["echo 1", "echo 3"]
        await run.wait()
    async with agent(folder, script, approve="ask") as session:
        await session.prompt("Go")
        assert (await question(session))["preview"] == "echo 5"


@needs_bubblewrap
async def test_a_server_without_the_sandbox_asks_again_and_runs_nothing_on_auto(folder):
    script = [bash("touch a"), DONE]
    async with agent(folder, script, approve="ask", sandbox="on") as session:
        await session.prompt("Go")
        await question(session)
        await session.configure(approve="auto")
    async with agent(folder, script, approve="all") as session:
        assert (await answer(session, "allow"))["sandbox"] == "no_network"
        assert (await question(session))["sandbox"] is None and not (folder / "work/a").exists()
        assert "--sandbox on" in (await refusal(session.configure(approve="auto"))).message


async def test_without_the_sandbox_bash_takes_no_network(folder):
    [result] = await results(folder, bash("true", network=True), approve="all")
    assert result["text"].endswith("It takes {command, timeout?}")


async def test_a_prefix_is_allowed_for_the_session_and_not_for_a_fork(folder):
    script = [bash("echo one two"), bash("echo 'one' three"), bash("echo one; touch a"), DONE, bash("echo one"), DONE]
    async with agent(folder, script, approve="ask") as session:
        run = await session.prompt("Go")
        asked = (await question(session))["questionId"]
        assert "first words" in (await refusal(session.answer(asked, "allow_prefix", "echo on"))).message
        await answer(session, "allow_prefix", "echo one")
        chained = await question(session)
        assert chained["preview"] == "echo one; touch a"
        assert "plain bash" in (await refusal(session.answer(chained["questionId"], "allow_prefix", "echo"))).message
        await answer(session, "deny")
        await run.wait()
    async with agent(folder, script, approve="ask") as session:
        fork = await session.fork()
        await fork.prompt("Go")
        assert (await question(fork))["preview"] == "echo one"
        assert (await finish(session)).stop_reason == "complete"


@pytest.mark.parametrize("rest", ["", " -s", "\t'a b;c'", ' "x y" HEAD~1 --format=%s\n'])
def test_a_plain_command_matches_its_prefix(rest):
    assert begins_with(plain_words(f"git status{rest}"), "git  status")


@pytest.mark.parametrize(
    "rest",
    [
        "; rm -r .", " && a", " | a", " & a", "\na", "\ra", " > a", " <(a)", " $(a)", " `a`", ' "$(a)"', " $A", " *",
        " {a,b}", " ~", " a=~", " \\\na", " #'\na\n'", " 'a", " $'\\''; a '", ' "\\""; a "', "x", "\u00a0a", "-x",
    ],
)  # fmt: skip
def test_anything_else_does_not(rest):
    assert not begins_with(plain_words(f"git status{rest}"), "git status")


def test_an_assignment_is_no_plain_command():
    assert plain_words("PATH=. git status") is None


@needs_bubblewrap
async def test_a_timeout_gives_a_grace_and_the_runs_end_leaves_no_process(folder):
    seconds = f"200.{os.getpid()}"
    slow = bash("trap 'sleep 0.1; echo tidied; exit' TERM; sleep 60 & wait", timeout=1)
    script = [bash(f"setsid env -i sleep {seconds} &"), slow, calling("ask_human", question="Well?"), DONE]
    async with agent(folder, script, approve="auto") as session:
        run = await session.prompt("Go")
        await question(session)
        assert len(processes_with(seconds)) == 1
        await answer(session, "reply", "Fine")
        await run.wait()
        assert not processes_with(seconds)
        assert (await entries(session, "tool_result"))[1]["text"].startswith("tidied\n[Timed out")


@needs_bubblewrap
async def test_a_command_outlives_the_thread_that_started_it(folder, monkeypatch):
    from trio._core import _thread_cache

    monkeypatch.setattr(_thread_cache, "IDLE_TIMEOUT", 0.01)
    [result] = await results(folder, bash("sleep 0.6; echo alive"))
    assert result["text"].startswith("alive")
