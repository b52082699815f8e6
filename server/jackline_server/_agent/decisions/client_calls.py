"""Which client may take a tool call, and what follows when one goes silent. No I/O.

The invariant: a call runs a second time only if that is safe, or was found to be needed. A call is on offer from its
`ToolOffer` until the first `ToolClaim`, and both are committed while the journal holds still, so one client gets it. A
claim that goes silent may still have acted. Its call is offered to run again only if it reads or is repeatable, or
after a verification or a person has said that it did nothing. A client that comes back before then has its claim back.
"""

from collections.abc import Container, Iterator

from jackline_journal import entries as e

from ..state.agent_state import OpenCall, RunState
from ..tools.function import ClientTool
from . import approvals

_MAX_CLAIMS = 6  # of one call, which may itself be what kills its clients


def on_offer(run: RunState | None) -> Iterator[tuple[OpenCall, e.ToolOffer]]:
    """The calls that wait for a client, in order."""
    for call in () if run is None or run.aborting else run.calls:
        if call.offer is not None and call.claim is None:
            yield call, call.offer


def claimable(run: RunState | None, principal: str, tools: Container[str], busy: Container[str]) -> OpenCall | None:
    """`busy` has the keys of calls whose result is still to come from this very client."""
    for call, offer in on_offer(run):
        if offer.principal == principal and call.request.name in tools and call.key not in busy:
            return call
    return None


def claimed_with(run: RunState | None, principal: str, claim_id: str) -> OpenCall | None:
    """The open call for which this claim was made, even if the claim has gone silent since."""
    for call in () if run is None else run.calls:
        if claim_id in call.claims and call.offer is not None and call.offer.principal == principal:
            return call
    return None


def coming_back(run: RunState, call: OpenCall, claim_id: str) -> list[e.Entry]:
    """Gives the call back to a client that was taken for dead while it ran, unless another runs it by now."""
    is_run_by_one = call.claim is not None and call.claims[call.claim] == "run" and run.question is None
    if call.claims[claim_id] != "run" or is_run_by_one or call.answer is not None or run.aborting:
        return []
    text = f"The client that runs {call.request.name} is back, and its call goes on."
    claim = e.ToolClaim(run_id=run.id, call_id=call.request.id, claim_id=claim_id, task="run")
    return [claim, e.Notice(run_id=run.id, kind="client_back", text=text)]


def offer(call: OpenCall, tool: ClientTool, task: e.ClientTask) -> e.ToolOffer:
    return e.ToolOffer(call_id=call.request.id, principal=tool.principal, task=task, claims_late=tool.claims_late)


def after_silence(call: OpenCall, tool: ClientTool) -> e.ToolOffer | e.Question | e.ToolEnd:
    if tool.verifies and tool.risk != "read" and len(call.claims) < _MAX_CLAIMS:
        return offer(call, tool, "verify")
    return after_check(call, tool, did_nothing=False)


def after_check(call: OpenCall, tool: ClientTool, *, did_nothing: bool) -> e.ToolOffer | e.Question | e.ToolEnd:
    """For a call that was cut off, and is not known to have taken effect."""
    if (did_nothing or tool.repeatable or tool.risk == "read") and len(call.claims) < _MAX_CLAIMS:
        return offer(call, tool, "run")
    if tool.risk == "read":
        return approvals.result(call, f"Each of {len(call.claims)} clients that took this call went silent.")
    return approvals.verdict(call)


def silence_notice(call: OpenCall) -> e.Notice:
    return e.Notice(kind="client_lost", text=f"The client that took the call of {call.request.name} went silent.")


def waiting_notice(call: OpenCall, offered: e.ToolOffer) -> e.Notice:
    text = f"The run waits for a client that serves {call.request.name} as the principal {offered.principal}."
    return e.Notice(kind="no_client", text=text)


def given_up(call: OpenCall, why: str, *, only_reads: bool) -> e.ToolEnd:
    """For a call that is on offer, and that no client is to take."""
    if call.offer is not None and call.offer.claims_late:
        text = "Its client may have run it, but sent no result, so its effect is unknown."
        return approvals.result(call, f"{text} {why}", effect_unknown=True)
    unknown = bool(call.claims) and not only_reads
    text = "Its client went silent, and its effect is unknown." if unknown else "Not run."
    return approvals.result(call, f"{text} {why}", effect_unknown=unknown)
