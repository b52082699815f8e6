"""The environments that callers have lent to their runs.

They are only in memory, and only until their run ends. The journal says that a run had one, so its loss is noticed.
"""

import os
from collections.abc import Mapping

import trio

from jackline_journal import entries as e

from ..._hosting import Notifier, Unrecorded
from ..settings import invalid
from ..state.agent_state import AgentState
from ..tools.processes import Environment, ordinary
from .journal import RunJournal

_MAX_BYTES = 1024 * 1024
_PATIENCE = 6.0  # seconds: a client tries to reconnect at least every five
_WITHOUT = "Commands now run without the caller's variables."
_LOST = f"The environment that this run's caller lent is gone, because the server restarted. {_WITHOUT}"
_REVOKED = f"A guest has spoken to this run, and could have it print the environment that its caller lent. {_WITHOUT}"


class Loan(Unrecorded):
    variables: dict[str, str]

    def check(self) -> None:
        size = sum(len(name.encode()) + len(value.encode()) for name, value in self.variables.items())
        if size > _MAX_BYTES:
            raise invalid(f"the environment has {size:,} bytes, and the limit is {_MAX_BYTES:,}")
        if any(not name or "=" in name or "\0" in name + value for name, value in self.variables.items()):
            raise invalid("a variable's name cannot be empty or hold =, and no variable can hold NUL")


class Loans:
    """Those of one open session. Unless the server `shares` its own variables, other runs get only ordinary ones."""

    def __init__(self, state: AgentState, journal: RunJournal, *, shares: bool) -> None:
        self._state, self._journal, self._shares = state, journal, shares
        self._held: dict[str, Mapping[str, str]] = {}  # by run
        self._offered: tuple[str, Loan] | None = None
        self._arrivals = Notifier()
        self._patient_until = 0.0
        self._told_of: str | None = None

    @property
    def any_held(self) -> bool:
        return bool(self._held)

    def offer(self, run_id: str, loan: Loan) -> None:
        """It is held once the run is stored. That may never happen: the prompt could be a repeat."""
        self._offered = run_id, loan

    def renew(self, run_id: str, loan: Loan) -> None:
        if self._may_hold(run_id):
            self._held.setdefault(run_id, loan.variables)
            self._arrivals.notify()

    def revocation(self, run_id: str) -> e.Notice | None:
        """The entry that takes a run's loan away. It is stored, or the caller would lend again after a restart."""
        return e.Notice(run_id=run_id, kind="environment_revoked", text=_REVOKED) if self._may_hold(run_id) else None

    def expect_renewals(self) -> None:
        """The session has been taken up in the middle of its work, and its callers may be about to reconnect."""
        self._patient_until = trio.current_time() + _PATIENCE

    def follow(self) -> None:
        """Call it after each commit."""
        if self._offered is not None:
            self.renew(*self._offered)
        self._offered = None
        self._held = {run_id: held for run_id, held in self._held.items() if self._may_hold(run_id)}

    async def environment(self) -> Environment:
        """What the processes of the run under way start from."""
        run = self._state.current_run
        own = dict(os.environ) if self._shares else ordinary(os.environ)
        if not run.has_environment:
            return Environment(own)
        with trio.move_on_at(self._patient_until):
            while run.id not in self._held and self._may_hold(run.id):
                await self._arrivals.wait()
        if (variables := self._held.get(run.id)) is not None:
            return Environment(variables, is_lent=True)
        if self._told_of != run.id and self._may_hold(run.id):
            self._told_of = run.id
            await self._journal.record(e.Notice(kind="environment_lost", text=_LOST))
        return Environment(own, is_lost=True)

    def _may_hold(self, run_id: str) -> bool:
        """Whether the run is unfinished, was prompted with an environment, and has not had it revoked."""
        run = self._state.run
        found = run if run is not None and run.id == run_id else self._state.queued(run_id)
        return found is not None and found.has_environment and run_id not in self._state.revoked_loans
