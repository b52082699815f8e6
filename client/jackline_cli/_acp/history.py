"""A session's journal as the updates that load it, and where the runs that have not ended go on from. No I/O."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from jackline import events
from jackline_journal import entries as e

from .lent_tools import ChosenTools
from .updates import Teller, Update

_EVENT_OF: dict[type[e.Entry], type[events.Event]] = {
    e.ToolStart: events.ToolStarted,
    e.ToolEnd: events.ToolFinished,
    e.Question: events.Question,
    e.Notice: events.Notice,
    e.FailedAttempt: events.Notice,
    e.Compaction: events.Notice,
}


@dataclass
class ShownRun:
    """How much of a run the editor has. A run's events always begin at its start, so that much of them is skipped."""

    teller: Teller
    prompt: e.Queued | None = None  # of a run that still waits its turn
    _ahead: Counter[type[events.Event]] = field(default_factory=Counter)  # characters of text, and other events

    def entry(self, entry: e.AgentEntry) -> Iterator[Update]:
        if isinstance(entry, e.RunStart):
            self.prompt = None
        elif isinstance(entry, e.Assistant):
            self._ahead[events.Text] += len(entry.text)
            self._ahead[events.Thinking] += sum(len(block.text) for block in entry.thinking)
        elif kind := _EVENT_OF.get(type(entry)):
            self._ahead[kind] += 1
        return self.teller.entry(entry)

    def event(self, event: events.Event) -> Iterator[Update]:
        if self._ahead[type(event)] <= 0:
            return self.teller.event(event)
        self._ahead[type(event)] -= len(event.text) if isinstance(event, events.Text | events.Thinking) else 1
        return iter(())


class History:
    def __init__(self, workspace: str) -> None:
        self.unfinished: dict[str, ShownRun] = {}  # oldest first
        self.tools: ChosenTools = None
        self._workspace = workspace

    def entry(self, entry: e.AgentEntry) -> Iterator[Update]:
        """Take the journal's next entry."""
        run_id = entry.run_id or ""
        run = self.unfinished.get(run_id) or ShownRun(Teller(entry.run_id, self._workspace))
        match entry:
            case e.Config():
                self.tools = entry.settings.get("tools", self.tools)
            case e.Queued() if entry.kind != "steer":
                self.unfinished[run_id], run.prompt = run, entry if entry.kind == "prompt" else None
            case e.RunStart():
                self.unfinished[run_id] = run
            case e.RunEnd():
                self.unfinished.pop(run_id, None)
        return run.entry(entry)
