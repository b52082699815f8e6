"""Section 13: client tools. The server's model plays tool-script.jsonl, which calls one tool in each of two turns."""

from collections.abc import Callable
from typing import Any

import trio

from jackline_protocol._services import AGENT, SESSIONS, TOOL_CALLS, TOOLS, TRANSCRIPT

from ._bytes import call
from ._link import Message, ProbedLink, ReplicaWatch, check, same
from ._trial import Group, ServerTrial, Skipped, unique

tools = Group("tools", needs="tools")

TOOL = "conformance_tool"
NEEDS_SCRIPT = "needs a model that plays tool-script.jsonl"
_DECLARED = {"name": TOOL, "description": "A tool of the conformance kit.", "parameters": {"type": "object"}}
_LONGEST_LEASE = 30.0


class _Scene:
    """A session that declares the tool, and a connection that follows its transcript."""

    def __init__(self, link: ProbedLink, transcript: ReplicaWatch) -> None:
        self.link, self.transcript = link, transcript
        self.run_id = ""

    @classmethod
    async def idle(cls, t: ServerTrial, **traits: Any) -> "_Scene":
        link, name = await t.ready(), t.session_id()
        await link.ask(call(SESSIONS, "create", {"id": name, "settings": {"tools": [_DECLARED | traits]}}))
        await link.attach(name)
        scene = cls(link, await link.watch(TRANSCRIPT))
        if not scene.transcript.state["scripted"]:
            raise Skipped(NEEDS_SCRIPT)
        await link.ask(call(AGENT, "configure", {"approve": "all"}), link.session)
        return scene

    @classmethod
    async def offering(cls, t: ServerTrial, **traits: Any) -> "_Scene":
        scene = await cls.idle(t, **traits)
        await scene.prompt()
        await scene.offered()
        return scene

    async def prompt(self) -> None:
        self.run_id = (await self.link.ask(call(AGENT, "prompt", {"text": "Go."}), self.link.session))["runId"]
        await self.until(lambda: self.entries("assistant", "run_end"), "the model's answer")
        if [each["name"] for each in self.entries("assistant", "run_end")[0].get("toolCalls", ())] != [TOOL]:
            raise Skipped(NEEDS_SCRIPT)

    def entries(self, *types: str) -> list[Message]:
        return [entry for entry in self.transcript.state["entries"] if entry["type"] in types]

    async def until(self, done: Callable[[], object], what: str) -> None:
        await self.link.until(done, what, _LONGEST_LEASE)

    async def start_next(self, tool: str = TOOL) -> str:
        return await self.link.start(
            call(TOOLS, "next", {"tools": [tool], "sessionId": self.link.session["sessionId"]})
        )

    async def offered(self, id: str = "") -> None:
        id = id or await self.start_next()
        await self.until(lambda: self.link.responses[id], "an offer")
        same((await self.link.result(id))["sessionId"], self.link.session["sessionId"], "the session that `next` names")

    async def ask(self, member: str, argument: Any) -> Any:
        return await self.link.ask(call(TOOL_CALLS, member, argument), self.link.session)

    async def claim(self, claim_id: str, **more: Any) -> Any:
        return await self.ask("claim", {"claimId": claim_id, "tools": [TOOL], **more})

    async def take(self, task: str = "run") -> tuple[str, Message]:
        job = await self.claim(claim_id := unique())
        check(job is not None, "the call on offer was not granted")
        same(job["task"], task, "the job's task")
        return claim_id, job

    async def finish(self, claim_id: str, **report: Any) -> None:
        while (answer := await self.ask("finish", {"claimId": claim_id, **report})) == "pending":
            await trio.sleep(0.02)
        same(answer, "closed", "the answer to `finish`")

    async def stored_results(self) -> list[str]:
        page = await self.link.ask(call(TRANSCRIPT, "history"), self.link.session)
        return [entry["text"] for entry in page["entries"] if entry["type"] == "tool_result"]

    async def lapses_to_a_verdict(self) -> None:
        id = await self.start_next()
        await self.until(lambda: self.link.responses[id] or self.transcript.state["questions"], "the claim to lapse")
        check(not self.link.responses[id], "a call that may have acted was offered again")
        await self.link.cancel(id)
        await self.link.response(id, "cancelled")


@tools.case("bad-schema", "13.1", "Refuses a tool with an invalid schema", [{"parameters": {"type": 7}}], vary=False)
@tools.case("bad-name", "13.1", "Refuses a tool with a space in its name", [{"name": "a b"}], vary=False)
@tools.case("same-name", "13.1", "Refuses two tools of one name", [{}, {}], vary=False)
async def _refused(t: ServerTrial, changes: list[Message]) -> None:
    new = {"id": t.session_id(), "settings": {"tools": [_DECLARED | change for change in changes]}}
    await (await t.ready()).denied("service_invalid_value", call(SESSIONS, "create", new))


@tools.case("next-waits", "13.2", "Answers next once a call is on offer", vary=False)
async def _next(t: ServerTrial) -> None:
    scene = await _Scene.idle(t)
    own = await scene.start_next()
    await scene.link.ping()
    check(not scene.link.responses[own], "`next` was answered before there was a call")
    await scene.prompt()
    await scene.offered(own)


@tools.case("next-for-others", "13.2", "Does not answer next for a tool that nobody calls", vary=False)
async def _next_for_others(t: ServerTrial) -> None:
    scene = await _Scene.idle(t)
    other = await scene.start_next("another_tool")
    await scene.prompt()
    # Not learnt through a second `next`, which could take the news that a wrong server would give to the first.
    await scene.until(lambda: scene.link.responses[other] or scene.transcript.state["status"] == "waiting", "a wait")
    await scene.link.cancel(other)
    await scene.link.response(other, "cancelled")


@tools.case("next-again", "13.3", "Names a session again while nobody claims its call", vary=False)
async def _next_again(t: ServerTrial) -> None:
    await (await _Scene.offering(t)).offered()


@tools.case("job", "13.5", "Gives a claim the call's tool and arguments", vary=False)
async def _job(t: ServerTrial) -> None:
    _, job = await (await _Scene.offering(t)).take()
    same([job["tool"], job["arguments"]], [TOOL, {"turn": 1}], "the job")


@tools.case("other-tools", "13.5", "Gives no call to a claim for other tools", vary=False)
async def _other_tools(t: ServerTrial) -> None:
    same(await (await _Scene.offering(t)).claim(unique(), tools=["another_tool"]), None, "the job")


@tools.case("busy", "13.5", "Gives no call to a client that is busy with it", vary=False)
async def _busy(t: ServerTrial) -> None:
    scene = await _Scene.offering(t, repeatable=True)
    _, job = await scene.take()
    await scene.offered()
    same(await scene.claim(unique(), busy=[job["key"]]), None, "the job")


@tools.case("one-claim", "13.6", "Grants a call to one of several claims at once", vary=False)
async def _one_claim(t: ServerTrial) -> None:
    scene = await _Scene.offering(t)
    links = [await t.beside(scene.link) for _ in range(4)]
    claims = [call(TOOL_CALLS, "claim", {"claimId": unique(), "tools": [TOOL]}) for _ in links]
    ids = [await link.start(claim, link.session) for link, claim in zip(links, claims, strict=True)]
    jobs = [await link.result(id) for link, id in zip(links, ids, strict=True)]
    same(len(jobs) - jobs.count(None), 1, "the number of claims that were granted")


@tools.case("claim-again", "13.7", "Gives a repeated claim the same job", vary=False)
async def _claim_again(t: ServerTrial) -> None:
    scene = await _Scene.offering(t)
    claim_id, job = await scene.take()
    same(await scene.claim(claim_id), job, "the second answer")


@tools.case("lapsed-claim", "13.8", "Gives no job to a claim that has lapsed", vary=False)
async def _lapsed_claim(t: ServerTrial) -> None:
    scene = await _Scene.offering(t, repeatable=True)
    claim_id, _ = await scene.take()
    await scene.offered()
    same(await scene.claim(claim_id), None, "the job of a lapsed claim")


@tools.case("spent-claim", "13.8", "Gives no further call to a claim that has reported", vary=False)
async def _spent_claim(t: ServerTrial) -> None:
    scene = await _Scene.offering(t)
    claim_id, _ = await scene.take()
    await scene.finish(claim_id, text="first")
    await scene.offered()
    same(await scene.claim(claim_id), None, "the job of a spent claim")


@tools.case("new-link", "13.9", "Takes a report on another connection", False, vary=False)
@tools.case("restart", "13.9", "Takes a report after a restart", True, needs="restart", vary=False)
async def _outlasts(t: ServerTrial, restart: bool) -> None:
    scene = await _Scene.offering(t)
    claim_id, _ = await scene.take()
    await (t.restart() if restart else scene.link.close())
    scene.link = await t.beside(scene.link)
    await scene.finish(claim_id, text="first")
    same(await scene.stored_results(), ["first"], "the list of results")


@tools.case("renew", "13.10", "Keeps a claim that is renewed", vary=False)
async def _renew(t: ServerTrial) -> None:
    scene = await _Scene.offering(t)
    claim_id, job = await scene.take()
    same(await scene.ask("renew", claim_id), "go_on", "the answer to `renew`")
    same(await scene.claim(claim_id), job, "the job of the renewed claim")


@tools.case("abort", "13.11", "Tells a client to stop after an abort", vary=False)
async def _abort(t: ServerTrial) -> None:
    scene = await _Scene.offering(t)
    claim_id, _ = await scene.take()
    await scene.link.ask(call(AGENT, "abort", scene.run_id), scene.link.session)
    same(await scene.ask("renew", claim_id), "stop", "the answer to `renew`")


@tools.case("unknown-claim", "13.11", "Tells a claim that it never granted to stop", vary=False)
async def _unknown_claim(t: ServerTrial) -> None:
    link = await t.shared()
    same(await link.ask(call(TOOL_CALLS, "renew", unique()), link.session), "stop", "the answer to `renew`")


@tools.case("stored", "13.12", "Has stored a result when it says closed", ["first"], vary=False)
@tools.case("report-again", "13.13", "Keeps only the first of two reports", ["first", "second"], vary=False)
async def _reports(t: ServerTrial, texts: list[str]) -> None:
    scene = await _Scene.offering(t)
    claim_id, _ = await scene.take()
    for text in texts:
        await scene.finish(claim_id, text=text)
    same(await scene.stored_results(), ["first"], "the list of results")


@tools.case("verified", "13.14", "Has a lapsed call verified, and believes that it took effect", True, vary=False)
@tools.case("not-verified", "13.15", "Offers a call again that was found to have done nothing", False, vary=False)
async def _verified(t: ServerTrial, confirmed: bool) -> None:
    scene = await _Scene.offering(t, verifies=True)
    await scene.take()
    await scene.offered()
    claim_id, _ = await scene.take("verify")
    await scene.finish(claim_id, verification={"source": "the kit", "answer": "it looked", "confirmed": confirmed})
    same(len(await scene.stored_results()), int(confirmed), "the number of results")
    await scene.offered()
    same((await scene.take())[1]["arguments"], {"turn": 1 + confirmed}, "the next job's arguments")


@tools.case("not-twice", "13.15", "Does not offer a lapsed call again that may have acted", vary=False)
async def _not_twice(t: ServerTrial) -> None:
    scene = await _Scene.offering(t)
    await scene.take()
    await scene.lapses_to_a_verdict()
    same(await scene.claim(unique()), None, "the job")


@tools.case("keys", "13.16", "Gives the jobs of one call one key, and the next call another", vary=False)
async def _keys(t: ServerTrial) -> None:
    scene = await _Scene.offering(t, repeatable=True)
    _, first = await scene.take()
    await scene.offered()
    claim_id, again = await scene.take()
    same(again["key"], first["key"], "the key of the second job")
    await scene.finish(claim_id, text="first")
    await scene.offered()
    check((await scene.take())[1]["key"] != first["key"], "two calls have one key")


@tools.case("late-report", "13.17", "Lets a late report settle a verdict", vary=False)
async def _late_report(t: ServerTrial) -> None:
    scene = await _Scene.offering(t)
    claim_id, _ = await scene.take()
    await scene.lapses_to_a_verdict()
    await scene.finish(claim_id, text="late")
    same(await scene.stored_results(), ["late"], "the list of results")
    await scene.link.sees(scene.transcript, questions=[])


@tools.case("waiting", "13.18", "Shows a run as waiting when no client takes its call", vary=False)
async def _waiting(t: ServerTrial) -> None:
    scene = await _Scene.offering(t)
    await scene.link.sees(scene.transcript, status="waiting")
