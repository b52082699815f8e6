"""What a session has heard from the clients that run its tool calls, and has not stored.

Nothing here has to outlive the server: a client repeats its report until the call has its result in the journal.
"""

from typing import Annotated

import trio
from msgspec import Meta

from jackline_protocol._messages import Strict

from ..._hosting import MIB, Notifier
from ..state.agent_state import OpenCall, RunState

ClaimId = Annotated[str, Meta(min_length=1, max_length=64)]


class Finding(Strict):
    source: str
    answer: str
    confirmed: bool | None


class Report(Strict, kw_only=True):
    claim_id: ClaimId
    text: Annotated[str, Meta(max_length=8 * MIB)] = ""
    is_error: bool = False
    effect_unknown: bool = False  # the function failed at a point where it may have acted
    stopped: bool = False  # the function was cancelled, as the server asked
    verification: Finding | None = None


class Desk:
    def __init__(self) -> None:
        self.changed = Notifier()
        self.stopping: set[str] = set()  # the keys of calls whose functions are to be cancelled
        self._reports: dict[str, Report] = {}  # by claim
        self._heard: dict[str, float] = {}  # by claim

    def hear(self, claim_id: str) -> None:
        self._heard[claim_id] = trio.current_time()

    def last_heard(self, claim_id: str) -> float:
        """A claim from before the session was opened counts from now."""
        return self._heard.setdefault(claim_id, trio.current_time())

    def take_in(self, report: Report) -> None:
        if report.claim_id not in self._reports:
            self._reports[report.claim_id] = report
            self.changed.notify()

    def report_on(self, call: OpenCall) -> Report | None:
        """A result of any client that ran the call, or else the finding of the one that now verifies it."""
        runs = [claim_id for claim_id, task in call.claims.items() if task == "run"]
        return next((self._reports[each] for each in (*runs, call.claim) if each in self._reports), None)

    def follow(self, run: RunState | None) -> None:
        """The agent's state has changed. Forget the calls that have their results."""
        if self._heard or self.stopping:
            calls = [] if run is None else run.calls
            claims = {claim_id for call in calls for claim_id in call.claims}
            self._heard = {claim_id: time for claim_id, time in self._heard.items() if claim_id in claims}
            self._reports = {claim_id: report for claim_id, report in self._reports.items() if claim_id in claims}
            self.stopping &= {call.key for call in calls}
        self.changed.notify()
