"""`ask` when the link or the server fails. The model is scripted throughout."""

import json
import re
import signal
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

import jackline
from jackline_server import Verification, tool
from jackline_testing import Relay
from tests.cli.user import STALLS, call, finish, read_until
from tests.support.servers import ServerProcess, running_server

in_thread = partial(trio.to_thread.run_sync, abandon_on_cancel=True)


async def prompts(server):
    async with jackline.connect(server.url) as client:
        (info,) = await client.sessions()
        entries = (await (await client.session(info.session_id)).history()).entries
    return [entry["text"] for entry in entries if entry["type"] == "user"]


@pytest.mark.parametrize(
    ("fault", "member", "said"),
    [
        ("lose_reply", "prompt", "the prompt unknown. Asked the server: it had arrived"),
        ("cut_request", "prompt", "the prompt unknown. Asked the server: it had not arrived"),
        ("lose_reply", "create", "the session unknown. Asked the server: it had arrived"),
    ],
)
async def test_L2_an_unknown_outcome_is_settled_by_asking(user, folder, fault, member, said):
    async with running_server(folder, [{"text": "Once."}]) as server, Relay(server.url) as relay:
        getattr(relay, fault)(member)
        result = await in_thread(user.run, "ask", "--server", relay.url, "Go")
        assert (result.stdout, await prompts(server)) == ("Once.\n", ["Go"])
        assert said in result.stderr


async def test_what_cannot_be_settled_is_called_unknown_and_can_be_repeated(user, folder):
    async with running_server(folder, [{"text": "Once."}]) as server, Relay(server.url) as relay:
        lost = relay.lose_reply("prompt")
        ask = user.start("ask", "--server", relay.url, "--reconnect-timeout", 2, "Go")
        await lost.wait()
        relay.down()
        again = re.search("with (.*): it cannot", (await in_thread(finish, ask, 5)).stderr)[1].split()
        relay.up()
        result = await in_thread(user.run, "ask", "--server", relay.url, "Go", *again)
        assert (result.stdout, await prompts(server)) == ("Once.\n", ["Go"])


async def test_L3_a_cut_in_mid_answer_loses_and_repeats_nothing(user, folder):
    text = " ".join(f"w{number}" for number in range(150))
    async with running_server(folder, [{"text": text, "delay": 0.005}]) as server, Relay(server.url) as relay:
        ask = user.start("ask", "--server", relay.url, "Go")
        start = await in_thread(read_until, ask.stdout, "w10")
        relay.cut()
        assert start + (await in_thread(finish, ask)).stdout == text + "\n"


async def test_ctrl_c_while_connecting(user, folder):
    async with running_server(folder) as server, Relay(server.url) as relay:
        relay.stall()
        ask = user.start("ask", "--server", relay.url, "Go")
        while not relay.connections:
            await trio.sleep(0.01)
        ask.send_signal(signal.SIGINT)
        await in_thread(finish, ask, 130)


def test_C2_it_follows_a_run_through_a_crash(user, folder):
    with ServerProcess(folder, script=[STALLS]) as server:
        ask = user.start("ask", "--server", server.url, "Go")
        read_until(ask.stdout, "Half an")
        server.kill()
        (folder / "script.json").write_text('{"text": "A whole answer."}')
        server.start()
        result = finish(ask)
    assert result.stdout == "\nA whole answer.\n"
    assert "withdrawn" in result.stderr


def test_a_server_that_stays_away_does_not_hang_it(user, folder):
    with ServerProcess(folder, script=[STALLS]) as server:
        patient, hasty = (user.start("ask", "--server", server.url, "--reconnect-timeout", t, "Go") for t in (80, 2))
        for ask in (patient, hasty):
            read_until(ask.stdout, "Half an")
    patient.send_signal(signal.SIGINT)
    read_until(patient.stderr, "Ctrl-C again")
    patient.send_signal(signal.SIGINT)
    assert "may still be going" in finish(patient, 130).stderr
    assert "unknown" in finish(hasty, 5).stderr


def test_C3_a_verdict_lets_the_run_go_on(user, folder):
    script = [call("bash", command="echo x >> log; kill -9 $(cat pid); sleep 600"), {"text": "Thanks."}]
    with ServerProcess(folder, "--approve", "all", script=script) as server:
        (server.work / "pid").write_text(str(server.process.pid))
        ask = user.start("ask", "--server", server.url, "--session", "s", "--json", "Go")
        server.process.wait()
        server.start()
        result = finish(ask, 4)
        assert [question["kind"] for question in json.loads(result.stdout)["questions"]] == ["verdict"]
        assert "s done|not-done|go-on" in result.stderr
        assert user.run("answer", "--server", server.url, "s", "go-on").stdout == "Thanks.\n"
    assert (server.work / "log").read_text() == "x\n"


@asynccontextmanager
async def payment_cut_off(user, folder, *, confirmed):
    """Yields a server that took over from a crashed one, and the event that ends its look at the cut-off call."""
    called, examined = trio.Event(), trio.Event()

    async def look_in_ledger() -> Verification:
        await examined.wait()
        return Verification(source="the ledger", answer="It was read.", confirmed=confirmed)

    @tool(verify=look_in_ledger)
    async def pay() -> str:
        """Pay the bill."""
        called.set()
        await trio.sleep_forever()

    serving = partial(running_server, folder, [call("pay"), {"text": "Thanks."}], tools=[pay], approve="all")
    async with serving() as server:
        await in_thread(user.run, "ask", "--server", server.url, "--session", "s", "--detach", "Go")
        await called.wait()
        await finds_nothing_waiting(user, server)
    async with serving() as server:
        yield server, examined


async def finds_nothing_waiting(user, server, *args):
    refused = await in_thread(partial(user.run, "answer", "--server", server.url, "s", *args, status=1))
    assert refused.stderr == "Error: nothing in that session waits for an answer.\n"


async def waiting_answer(user, server, *args):
    answer = user.start("answer", "--server", server.url, "s", *args)
    await in_thread(read_until, answer.stderr, "what became of a call of pay")
    return answer


async def test_a_verdict_waits_while_a_restarted_server_examines_the_call_but_an_approval_does_not(user, folder):
    async with payment_cut_off(user, folder, confirmed=None) as (server, examined):
        await finds_nothing_waiting(user, server, "allow")
        answer = await waiting_answer(user, server, "done")
        examined.set()
        assert (await in_thread(finish, answer)).stdout == "Thanks.\n"


async def test_a_waiting_answer_is_told_that_the_server_settled_the_call(user, folder):
    async with payment_cut_off(user, folder, confirmed=True) as (server, examined):
        answer = await waiting_answer(user, server)
        examined.set()
        assert "needs no verdict" in (await in_thread(finish, answer, 1)).stderr


async def test_a_waiting_answer_gives_up_on_a_server_that_has_gone_again(user, folder):
    async with payment_cut_off(user, folder, confirmed=None) as (server, _):
        answer = await waiting_answer(user, server, "--reconnect-timeout", 2)
    assert "has been gone for 2 s" in (await in_thread(finish, answer, 5)).stderr
