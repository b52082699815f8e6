"""The parts that a step of a run works with."""

import math
from pathlib import Path

from ..._hosting import HostedSession, Session
from ..._world import now_ms
from ..decisions import approvals
from ..runtime import Runtime
from ..settings import AgentSettings
from ..state.agent_state import AgentState, RunState
from ..tools.confinement import Confinement
from ..tools.output_files import output_folder
from ..tools.toolbox import ChosenTools, Toolbox
from ..tools.workspace import Workspace
from ..transcript.live import Live
from .clock import RunClock
from .desk import Desk
from .journal import RunJournal
from .loans import Loans


class Work:
    """One for each open session."""

    def __init__(self, runtime: Runtime, session: Session, state: AgentState, live: Live) -> None:
        self.runtime = runtime
        self.session = session
        self.member = HostedSession.of(session).member
        self.state = state
        self.live = live
        self.journal = RunJournal(session, state)
        self.clock = RunClock(state, lambda: self.settings)
        self.desk = Desk()
        self.loans = Loans(state, self.journal, shares=runtime.settings.share_environment)
        self.checkpointed_workspace: Path | None = None  # the one that the session's folder is known to name
        self.checkpoint_problem: str | None = None  # the code of the failure that a notice has told of
        self._toolbox: tuple[tuple[object, ...], Toolbox] | None = None  # with what it was made from
        self._overrides: object = None  # the session's settings from which `_in_force` was made
        self._in_force: tuple[AgentSettings, ChosenTools] = runtime.settings, None

    @property
    def run(self) -> RunState:
        return self.state.current_run

    @property
    def settings(self) -> AgentSettings:
        """The server's, with the session's own over them. It is the same object until they change."""
        return self._settings_and_tools()[0]

    def _settings_and_tools(self) -> tuple[AgentSettings, ChosenTools]:
        if self._overrides is not (stored := self.state.settings):
            self._overrides, self._in_force = stored, self.runtime.settings_of(self.member, stored)
        return self._in_force

    def find_workspace(self) -> Path:
        """Raises `ServiceError` if the server no longer offers it."""
        return (self.runtime.workspace if self.member is None else self.runtime.members_workspace)(self.settings)

    @property
    def confinement(self) -> Confinement | None:
        """None while the sandbox is off."""
        if (sandbox := self.runtime.sandbox) is None:
            return None
        # A member gives its own approvals, so asking would not guard the network.
        return sandbox.confinement(self.settings, self.session.folder, may_ask_for_network=self.member is None)

    def workspace(self, root: Path) -> Workspace:
        confinement = self.confinement
        root = confinement.workspace if confinement else root
        return Workspace(root, output_folder(self.session.folder), confinement, stands_alone=self.member is not None)

    @property
    def toolbox(self) -> Toolbox:
        """The tools of the run under way."""
        shared, chosen, output = self.runtime.toolbox, self._settings_and_tools()[1], self.run.output_schema
        sources = shared.specs, chosen, output
        if self._toolbox is None or any(old is not new for old, new in zip(self._toolbox[0], sources, strict=True)):
            self._toolbox = sources, shared.for_run(chosen, output)
        return self._toolbox[1]

    async def wait_for_answer(self) -> None:
        """Returns once no question is open. Raises as `RunClock.wait` does."""
        while self.run.question is not None:
            await self.wait_for_change(may_doze=False)

    async def wait_for_change(self, *, may_doze: bool) -> None:
        """A run that `may_doze` could be taken up again from its journal, so it need not stay in memory."""
        asked, timeout = self.run.question, self.settings.question_timeout
        if asked is None or asked.kind != "approval" or timeout is None:
            dozes = may_doze and not self.loans.any_held  # which would go with the session's memory
            await self.clock.wait(HostedSession.of(self.session).doze if dozes else None, math.inf)
        elif (left := timeout - (now_ms() - asked.time) / 1000) > 0 or self.run.aborting:
            await self.clock.wait(None, max(left, 0.001))
        else:
            denial = approvals.unanswered(asked, timeout)
            await self.journal.commit(lambda: [denial] if self.state.open_question is asked else [])
