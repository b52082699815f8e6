"""Running the rules over a journal, a run at a time."""

from ._findings import Finding, finding
from ._rules import RULES
from ._trace import Step, Tracer
from .entries import AgentEntry

_QUIET_MS = 15 * 60_000  # longer than the default wait for a model's first word


class Diagnoser:
    """Turns entries into findings. It judges each run alone, in bounded memory."""

    def __init__(self) -> None:
        self._tracer = Tracer()
        self._rules = [rule() for rule in RULES]
        self._found: list[Finding] = []

    def feed(self, entry: AgentEntry) -> list[Finding]:
        """Take the journal's next entry. If it ends a run, returns that run's findings, earliest step first."""
        steps = self._tracer.feed(entry)
        self._see(steps)
        if not (steps and steps[-1].stop_reason):
            return []
        for rule in self._rules:
            self._found += rule.end()
        self._rules = [rule() for rule in RULES]
        return self._take()

    def finish(self, now: int) -> list[Finding]:
        """Call this after the last entry. Returns the findings of a run that is still under way.

        `now`, in epoch milliseconds, tells whether that run has stalled.
        """
        steps = self._tracer.finish()
        self._see(steps)
        if self._tracer._open_run and (quiet := now - self._tracer._last_time) > _QUIET_MS:
            waiting = next((step for step in steps if step.tool and not step.result_entry), None)
            self._found.append(_stall(waiting, self._tracer._next_step(), quiet))
        return self._take()

    def _see(self, steps: list[Step]) -> None:
        for step in steps:
            for rule in self._rules:
                self._found += rule.see(step)

    def _take(self) -> list[Finding]:
        found, self._found = self._found, []
        return sorted(found, key=lambda each: each.step)


def _stall(call: Step | None, upcoming: Step, quiet_ms: int) -> Finding:
    evidence = f"The run has recorded nothing for {quiet_ms // 60_000} minutes: it waits for"
    if call is None:
        return finding("silent_stall", upcoming, f"{evidence} the model.")
    if call.question and not call.decision:
        check = "The open question: `jackline answer` shows it."
        found = finding("silent_stall", call, f"{evidence} a person ({call.question}).", layer="session", check=check)
    elif call.client == "offered":
        check = "Whether the program that serves the tool is connected, as the principal that declared it."
        waits = f"{evidence} a client that serves {call.tool}."
        found = finding("silent_stall", call, waits, layer="session", check=check)
    else:
        check = "Whether the tool waits for input, a lock or the network."
        found = finding("silent_stall", call, f"{evidence} {call.tool}.", layer="tool", check=check)
    found.retry_can_help = False
    return found
