"""C6: prompts, steering, aborts, compactions, forks and crashes, in any order."""

import collections
import random
import time
from contextlib import ExitStack, contextmanager

import anyio.from_thread
import msgspec
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, rule

import jackline
from jackline_server import ToolResult
from jackline_server._agent.tools.base import Tool
from tests.support.mock_model import MockModel, answer, call, http_error, words
from tests.support.scratch import scratch_folder

from .helpers import agent, entries

_DECISIONS = {"approval": ["allow", "deny"], "question": ["reply"], "verdict": ["done", "not_done", "go_on"]}


class Slow(Tool):
    name, description = "slow", "Takes a moment."
    arguments = msgspec.defstruct("Arguments", [])

    async def run(self, context, arguments):
        await anyio.sleep(0.02)
        return ToolResult(context.idempotency_key)


def whims(chance):
    def respond(request):
        menu = [("slow", {}), ("read", {"path": "a"}), ("ask_human", {"question": "?"}), ("nope", {}), ("read", "{")]
        calls = [call(*chance.choice(menu), id=chance.choice([None, "same"])) for _ in range(chance.randint(1, 3))]
        slow_text = [*words("Let me"), 0.02, *answer(" see.")]
        return chance.choice([answer(calls=calls)] * 3 + [slow_text] * 3 + [answer(""), http_error(400)])

    return respond


@contextmanager
def unless(*codes):
    try:
        yield
    except jackline.ServerError as error:
        assert error.code in codes


class AnyOrder(RuleBasedStateMachine):
    sessions = Bundle("sessions")
    runs = Bundle("runs")

    @initialize(target=sessions, seed=st.integers(0, 999), approve=st.sampled_from(["ask", "all"]))
    def start(self, seed, approve):
        self.chance, self.approve = random.Random(seed), approve
        self.stack, self.life = ExitStack(), ExitStack()
        self.folder = self.stack.enter_context(scratch_folder())
        self.model = self.stack.enter_context(MockModel(handler=whims(random.Random(seed))))
        self.portal = self.stack.enter_context(anyio.from_thread.start_blocking_portal("trio"))
        self.stack.push(self.life)
        self.accepted = {"s": []}
        self.crash()
        return "s"

    def session(self, name):
        if name not in self.open:
            self.open[name] = self.portal.call(self.open["s"].client.session, name)
        return self.open[name]

    @rule()
    def crash(self):
        self.life.close()
        life = agent(self.folder, self.model, tools=[Slow()], approve=self.approve, max_turns=4)
        self.open = {"s": self.life.enter_context(self.portal.wrap_async_context_manager(life))}

    @rule(target=runs, name=sessions, how=st.sampled_from(["prompt", "prompt", "compact"]))
    def prompt_or_queue(self, name, how):
        run = self.portal.call(getattr(self.session(name), how), "Words")
        self.accepted[name].append(run.id)
        return name, run.id

    @rule(run=runs)
    def steer(self, run):
        with unless("run_ended", "service_invalid_value"):
            self.accepted[run[0]].append(self.portal.call(self.session(run[0]).run(run[1]).steer, "Turn"))

    @rule(run=runs)
    def abort(self, run):
        self.portal.call(self.session(run[0]).run(run[1]).abort)

    @rule(target=sessions, name=sessions, back=st.integers(0, 5))
    def fork(self, name, back):
        last = self.portal.call(self.session(name).history).entries[-1]["id"]
        fork = self.portal.call(lambda: self.session(name).fork(at=max(1, last - back)))
        self.accepted[fork.id] = []
        return fork.id

    @rule(milliseconds=st.sampled_from([2, 10, 30]))
    def let_it_work(self, milliseconds):
        time.sleep(milliseconds / 1000)

    async def see_it_out(self, session):
        with anyio.fail_after(30):
            async with await session.transcript() as transcript:
                async for state in transcript:
                    for asked in state["questions"]:
                        with unless("question_closed"):
                            await session.answer(
                                asked["questionId"], self.chance.choice(_DECISIONS[asked["kind"]]), "So"
                            )
                    if state["status"] == "idle":
                        assert (state["partial"], state["tools"], state["queue"]) == (None, [], [])
                        return

    def teardown(self):
        with getattr(self, "stack", ExitStack()):
            for name in getattr(self, "accepted", ()):
                self.prompt_or_queue(name, "prompt")  # so that the model judges the final history
                self.portal.call(self.see_it_out, self.session(name))
                journal = self.portal.call(entries, self.session(name))
                outcomes = collections.Counter(
                    entry["runId"] if entry["type"] == "run_end" else entry["inputId"]
                    for entry in journal
                    if entry["type"] in ("run_end", "dropped")
                    or (entry["type"] == "user" and entry["inputId"] != entry["runId"])
                )
                assert [outcomes[each] for each in self.accepted[name]] == [1] * len(self.accepted[name])
                asked = [each["id"] for entry in journal for each in entry.get("toolCalls", ())]
                assert [entry["callId"] for entry in journal if entry["type"] == "tool_result"] == asked
                assert not any("unexpected" in (entry.get("error") or "") for entry in journal)
                assert self.model.rejected == []


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(
    max_examples=10,
    stateful_step_count=20,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
