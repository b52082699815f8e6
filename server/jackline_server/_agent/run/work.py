"""The parts that a step of a run works with."""

import math
from pathlib import Path

from ..._hosting import HostedSession, Session
from ..._world import now_ms
from ..decisions import approvals
from ..runtime import Runtime
from ..settings import AgentSettings, in_force
from ..state.agent_state import AgentState, RunState
from ..tools.confinement import Confinement
from ..tools.output_files import output_folder
from ..tools.toolbox import Toolbox
from ..tools.workspace import Workspace
from ..transcript.live import Live
from .clock import RunClock
from .desk import Desk
from .journal import RunJournal


class Work:
    """One for each open session."""

    def __init__(self, runtime: Runtime, session: Session, state: AgentState, live: Live) -> None:
        self.runtime = runtime
        self.session = session
        self.state = state
        self.live = live
        self.journal = RunJournal(session, state)
        self.clock = RunClock(state, lambda: self.settings)
        self.desk = Desk()
        self._toolbox: tuple[tuple[object, ...], Toolbox] | None = None  # with what it was made from
        self._overrides: object = None  # the session's settings from which `_settings` was made
        self._settings = runtime.settings

    @property
    def run(self) -> RunState:
        return self.state.current_run

    @property
    def settings(self) -> AgentSettings:
        """The server's, with the session's own over them. It is the same object until they change."""
        if self._overrides is not self.state.settings:
            self._overrides, self._settings = self.state.settings, in_force(self.runtime.settings, self.state.settings)
        return self._settings

    @property
    def confinement(self) -> Confinement | None:
        """None while the sandbox is off."""
        sandbox = self.runtime.sandbox
        return None if sandbox is None else sandbox.confinement(self.settings, self.session.folder)

    def workspace(self, root: Path) -> Workspace:
        confinement = self.confinement
        return Workspace(
            confinement.workspace if confinement else root, output_folder(self.session.folder), confinement
        )

    @property
    def toolbox(self) -> Toolbox:
        """The tools of the run under way."""
        shared, chosen, output = self.runtime.toolbox, self.state.settings.get("tools"), self.run.output_schema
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
            await self.clock.wait(HostedSession.of(self.session).doze if may_doze else None, math.inf)
        elif (left := timeout - (now_ms() - asked.time) / 1000) > 0 or self.run.aborting:
            await self.clock.wait(None, max(left, 0.001))
        else:
            denial = approvals.unanswered(asked, timeout)
            await self.journal.commit(lambda: [denial] if self.state.open_question is asked else [])
