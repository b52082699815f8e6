"""Bugs to plant in the real code, to show that the simulation can fail. Each is given a way to patch."""

from msgspec.structs import replace

from jackline._calls import Calls
from jackline._records import Receipt as ClientReceipt
from jackline._subscription import Subscription as Replica
from jackline_journal.entries import RunEnd
from jackline_protocol._receipts import receipt_id
from jackline_server._agent.decisions import approvals, client_calls
from jackline_server._agent.service import Agent
from jackline_server._agent.state.agent_state import AgentState
from jackline_server._agent.tools.base import Tool
from jackline_server._hosting.caller import Caller
from jackline_server._hosting.change import Change
from jackline_server._hosting.change_runner import ChangeRunner
from jackline_server._hosting.send_queue import SendQueue
from jackline_server._hosting.state import State
from jackline_server._store import receipts, writes
from jackline_server._store.store import Store, _Waiter

PLANTED = {}  # each bug, the promises that it can break, the kind of seed that finds it soonest, and the first to try


def breaks(*promises, seed=0, **kind):
    def register(plant):
        PLANTED[plant] = promises, kind, seed
        return plant

    return register


@breaks(1, menu=["increment"])
def respond_before_the_commit(patch):
    async def hasty(self, transaction, fold=None):
        self._submit(self._writes, _Waiter(writes.Commit(transaction, self.epoch), task=None))
        self._publish(fold, transaction.writes)

    patch(Store, "commit", hasty)


@breaks(2)
def resend_blindly(patch):
    attempt = Calls._attempt

    async def blind(self, channel, call, request, place, *, sent):
        while (outcome := await attempt(self, channel, call, request, place, sent=sent))[0] is None:
            request = replace(request, request_id=receipt_id("0", self.context.token(64)))
        return outcome

    patch(Calls, "_attempt", blind)


@breaks(2, menu=["prompt"])
def run_a_tool_again_after_a_crash(patch):
    patch(Tool, "repeatable", True)


@breaks(3, menu=["increment"])
def skip_the_fence(patch):
    def unfenced(db, ticket):
        return receipts.look_up(db, ticket) or receipts.Receipt(ticket.attempt, "", "fenced")

    patch(receipts, "fence", unfenced)


@breaks(2, 3, menu=["act"])
def call_an_unknown_outcome_failed(patch):
    resolve = Calls._ask_for_receipt

    async def sure(self, request):
        receipt = await resolve(self, request)
        return ClientReceipt("not_committed") if receipt.status == "unknown" else receipt

    patch(Calls, "_ask_for_receipt", sure)


@breaks(3, menu=["act"])
def call_a_running_change_unknown(patch):
    patch(ChangeRunner, "_is_running", lambda self, receipt: False)


@breaks(4, menu=["increment"])
def skip_an_update(patch):
    apply = State.apply

    def lossy(self, ops):
        if ops[0] == ("s", ["counter"], 2):
            return self._document.apply(ops)
        apply(self, ops)

    patch(State, "apply", lossy)


@breaks(4)
def hide_that_a_replica_is_stale(patch):
    patch(Replica, "stale", False)


@breaks(5, menu=["create"], seed=223)
def keep_the_old_attachment(patch):
    check = Caller.attached_session
    patch(Caller, "attached_session", lambda self, target: self.session or check(self, target))


@breaks(6, seed=27)
def forget_runs_at_a_restart(patch):
    async def on_open(self):
        await self._view.open(self._state, self.settings, None)
        self._is_open = True

    patch(Agent, "on_open", on_open)


@breaks(6)
def call_an_aborted_run_complete(patch):
    append = Change.append

    def untrue(self, entry):
        return append(self, replace(entry, stop_reason="complete") if isinstance(entry, RunEnd) else entry)

    patch(Change, "append", untrue)


@breaks(7, menu=["create"])
def queue_without_a_bound(patch):
    patch(SendQueue, "full", False)


@breaks(2, menu=["prompt"], client_tools=True)
def grant_a_call_to_two_claims(patch):
    def still_on_offer(run):
        return [(call, call.offer) for call in (run.calls if run else ()) if call.offer is not None]

    patch(client_calls, "on_offer", still_on_offer)


@breaks(2, menu=["prompt"], client_tools=True)
def offer_any_call_again_after_silence(patch):
    patch(client_calls, "after_silence", lambda call, tool: client_calls.offer(call, tool, "run"))


@breaks(3, menu=["prompt"], client_tools=True)
def call_a_silent_clients_call_failed(patch):
    patch(client_calls, "after_silence", lambda call, tool: approvals.result(call, "Not run."))


@breaks(6, menu=["prompt"], client_tools=True)
def wait_for_a_client_unseen(patch):
    status = AgentState.status.fget
    patch(
        AgentState, "status", property(lambda self: "running" if self.run and self.run.awaits_client else status(self))
    )
