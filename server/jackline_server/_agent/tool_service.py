"""A session's side of client tools: a client claims a call, renews its claim while the function runs, and reports.

Each method may be repeated with the same claim, to the same effect. So none needs a receipt, and a client whose link
was cut simply asks again.
"""

from typing import Annotated, Any, Literal

import trio
from msgspec import Meta

from jackline_journal import entries as e
from jackline_protocol._messages import Strict
from jackline_protocol._services import TOOL_CALLS

from .._hosting import Caller, Change, Service, Session, for_members, transactional
from .decisions import client_calls
from .run.desk import ClaimId, Report
from .service import Agent
from .state.agent_state import OpenCall

_RENEWALS = 4  # in the time of one lease


class Claim(Strict):
    claim_id: ClaimId
    tools: Annotated[list[str], Meta(max_length=1000)]
    busy: Annotated[list[str], Meta(max_length=1000)] = []


class ToolCalls(Service):
    service_id = TOOL_CALLS

    def __init__(self, session: Session) -> None:
        self._work = session.service(Agent).work

    @for_members
    @transactional
    def claim(self, caller: Caller, change: Change, claim: Claim) -> dict[str, Any] | None:
        """The first call on offer that this client can serve, or null."""
        run, desk = self._work.state.run, self._work.desk
        if (call := client_calls.claimed_with(run, caller.identity, claim.claim_id)) is not None:
            if call.claim != claim.claim_id or (run is not None and run.question is not None):
                return None  # it was taken for dead, and must not start now
        elif claim.claim_id in self._work.state.latest_claims:
            return None  # a late copy. Granted another call, it would give that one the first call's report.
        elif (call := client_calls.claimable(run, caller.identity, claim.tools, claim.busy)) is None:
            return None
        elif desk.report_on(call) is not None:
            return None  # a client that was taken for dead has just brought the result
        assert run is not None and call.offer is not None
        task = call.claims.get(claim.claim_id, call.offer.task)
        if claim.claim_id not in call.claims:
            change.append(e.ToolClaim(run_id=run.id, call_id=call.request.id, claim_id=claim.claim_id, task=task))
        desk.hear(claim.claim_id)
        job = {"task": task, "tool": call.request.name, "key": call.key}
        return job | {"arguments": self._work.toolbox.as_checked(call.request)}

    @for_members
    async def renew(self, caller: Caller, claim_id: ClaimId) -> Literal["go_on", "stop"]:
        """Answers after a part of the lease, or at once when the function is to be cancelled."""
        desk = self._work.desk
        with trio.move_on_after(self._patience):
            while (call := await self._hear(caller, claim_id)) is not None and call.key not in desk.stopping:
                if self._work.clock.draining:
                    return "go_on"
                await desk.changed.wait()
            return "stop"
        return "go_on"

    @for_members
    async def finish(self, caller: Caller, report: Report) -> Literal["closed", "pending"]:
        """Answers `closed` once the report is stored or no longer wanted. After `pending`, send it again."""
        desk, claim_id = self._work.desk, report.claim_id
        with trio.move_on_after(self._patience):
            while (call := await self._hear(caller, claim_id)) is not None:
                if call.claims[claim_id] == "verify" and (call.claim != claim_id or self._work.run.question):
                    break
                if self._work.clock.draining:
                    return "pending"
                desk.take_in(report)
                await desk.changed.wait()
            return "closed"
        return "pending"

    @property
    def _patience(self) -> float:
        return self._work.settings.client_tool_lease / _RENEWALS

    async def _hear(self, caller: Caller, claim_id: str) -> OpenCall | None:
        """Returns the claim's call while that is open, and gives it back to a client that was taken for dead."""
        work = self._work

        def find() -> OpenCall | None:
            return client_calls.claimed_with(work.state.run, caller.identity, claim_id)

        if (call := find()) is None:
            return None
        work.desk.hear(claim_id)
        if client_calls.coming_back(work.run, call, claim_id):
            async with work.session.change() as change:
                for entry in [] if find() is None else client_calls.coming_back(work.run, call, claim_id):
                    change.append(entry)
        return find()
