"""Each case of client tools against a server that a proxy makes break its rule. The model is the scripted one."""

import itertools

import pytest
import trio

from jackline_conformance._server import CASES, _tools
from tests.support.servers import ServerProcess, running_server

from .test_server_cases import TOOL_SCRIPT, failures, judge, proxy, recode


def asking(member, change):
    """Changes the first argument of each call of a member."""

    def mutate(message):
        if message["type"] == "request" and message["call"]["member"] == member:
            message["call"]["args"][0] = change(message["call"]["args"][0])
        return [message]

    return {"to_server": mutate}


def answering(change):
    return {"to_client": lambda m: [m | {"result": change(m["result"])} if "result" in m else m]}


def jobs(change):
    return answering(lambda result: result | change() if isinstance(result, dict) and "task" in result else result)


def declaring(**traits):
    return asking(
        "create", lambda new: new | {"settings": {"tools": [_tools._DECLARED | traits]}} if "settings" in new else new
    )


def later_calls(member, change):
    calls = itertools.count()
    return asking(member, lambda asked: asked | change if next(calls) else asked)


def never_waiting(message):
    ops = message.get("update", {}).get("ops", [])
    ops[:] = [["s", ["status"], "running"] if op == ["s", ["status"], "waiting"] else op for op in ops]
    return [message]


def breaks():
    numbers = itertools.count()
    any_tool = {"tools": [_tools.TOOL], "busy": []}
    new_claim = asking("claim", lambda claim: claim | {"claimId": f"new-{next(numbers)}"})
    lost_report = asking("finish", lambda report: report | {"claimId": "forgotten"})
    return {
        "bad-schema": (declaring(), "not service_invalid_value"),
        "bad-name": ({"to_client": recode("internal_error")}, "not service_invalid_value"),
        "same-name": (declaring(), "not service_invalid_value"),
        "next-waits": (asking("next", lambda asked: asked | {"tools": ["none"]}), "for an offer"),
        "next-for-others": (asking("next", lambda asked: asked | {"tools": [_tools.TOOL]}), "not cancelled"),
        "next-again": (later_calls("next", {"tools": ["none"]}), "for an offer"),
        "job": (jobs(lambda: {"arguments": {}}), "the job is"),
        "other-tools": (asking("claim", lambda claim: claim | any_tool), "not None"),
        "busy": (asking("claim", lambda claim: claim | any_tool), "not None"),
        "one-claim": (asking("claim", lambda claim: claim | {"claimId": "shared"}), "granted is 4"),
        "claim-again": (new_claim, "the second answer is None"),
        "lapsed-claim": (new_claim, "of a lapsed claim"),
        "spent-claim": (later_calls("claim", {"claimId": "new"}), "of a spent claim"),
        "new-link": (lost_report, "results is []"),
        "renew": (asking("renew", lambda _: "forgotten"), "not 'go_on'"),
        "abort": (answering(lambda result: "go_on" if result == "stop" else result), "not 'stop'"),
        "unknown-claim": (answering(lambda result: "go_on" if result == "stop" else result), "not 'stop'"),
        "stored": (lost_report, "results is []"),
        "report-again": (
            answering(lambda page: page | {"entries": page["entries"] * 2} if "'more'" in str(page) else page),
            "['first', 'first']",
        ),
        "verified": (declaring(repeatable=True), "not 'verify'"),
        "not-verified": (
            asking("finish", lambda report: report | {"verification": report["verification"] | {"confirmed": True}}),
            "results is 1",
        ),
        "not-twice": (declaring(repeatable=True), "offered again"),
        "keys": (jobs(lambda: {"key": str(next(numbers))}), "key of the second job"),
        "late-report": (lost_report, "results is []"),
        "waiting": ({"to_client": never_waiting}, "'waiting'"),
    }


async def test_each_case_fails_a_server_that_breaks_its_rule(folder, monkeypatch):
    monkeypatch.setattr(_tools, "_LONGEST_LEASE", 0)
    found = {}

    async def try_one(case, mutations):
        (link := folder / case / "s").parent.mkdir()
        link.symlink_to(server.path)
        async with proxy(link, **mutations) as path:
            found[case] = failures(await judge(path, f"tools.{case}", patience=5)).get(f"tools.{case}", "it passed")

    async with running_server(folder, TOOL_SCRIPT, client_tool_lease=2) as server, trio.open_nursery() as nursery:
        for case, (mutations, _) in breaks().items():
            nursery.start_soon(try_one, case, mutations)
    assert {case: found[case] for case, (_, complaint) in breaks().items() if complaint not in found[case]} == {}
    assert {case.id for case in CASES if case.profile == "tools"} == {f"server.tools.{case}" for case in found}


async def test_a_server_that_forgets_its_claims_fails_the_restart_case(folder):
    server = ServerProcess(folder, script=TOOL_SCRIPT)
    forgetful = ["sh", "-c", 'rm -rf "$0"; exec "$@"', str(server.data), *server.command]
    assert list(failures(await judge(server.url, "tools.restart", spawn=forgetful))) == ["tools.restart"]


@pytest.mark.parametrize("script", [None, [{"text": "No tool."}]], ids=["no model", "another script"])
async def test_a_server_whose_model_does_not_call_the_tool_skips(folder, script):
    async with running_server(folder, script) as server:
        [result] = await judge(server.url, "tools.job")
    assert (result.status, result.message) == ("skipped", _tools.NEEDS_SCRIPT)
