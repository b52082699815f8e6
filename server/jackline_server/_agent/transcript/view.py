"""The transcript's state: the latest entries, and a summary of the agent's state. It shows, and decides nothing."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec

from jackline_journal import entries as e
from jackline_journal._tokens import bounded
from jackline_journal._transcript import TranscriptSummary
from jackline_protocol._ops import Op

from ..._hosting import Session, State
from ..settings import AgentSettings, on_the_wire
from ..state.agent_state import AgentState
from .clipping import clipped
from .live import Live

SHOWN = frozenset(e.ENTRY_TYPES) - {"draft", "preamble", "tool_intent", "tool_offer", "tool_claim", "context_trim"}
_RECENT_ENTRIES = 100
_RECENT_BYTES = 384 * 1024


def shown(entry: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """An entry as clients get it, with its size. They rely on types, so one that borrows a type is replaced."""
    if e.misfit(entry):
        text = f"A service stored an entry with the type {entry['type']} but other fields. It is ignored."
        entry = msgspec.to_builtins(e.Notice(id=entry["id"], time=entry["time"], kind="ignored_entry", text=text))
    return clipped(entry)


class TranscriptView:
    def __init__(self, session: Session, state: State) -> None:
        self.live = Live(state)
        self._session = session
        self._state = state
        self._recent: deque[tuple[int, int]] = deque()  # the id and size of each entry in the state
        self._recent_bytes = 0
        self._summary: dict[str, object] = {}
        self._settings: tuple[AgentSettings | None, dict[str, Any]] = None, {}  # with their form on the wire

    async def open(self, agent: AgentState, settings: AgentSettings, window: int | None) -> None:
        entries, more = await self._session.history(newest_first=True, limit=_RECENT_ENTRIES, types=SHOWN)
        before = entries[-1]["id"] if more else None
        self._state.set([], {"entries": [], "before": before, "lastEntry": 0, "partial": None, "tools": []})
        self._state.apply(self._entry_ops(entries[::-1]) + self._summary_ops(agent, settings, window))
        for call in agent.run.calls if agent.run is not None else ():
            if call.offer is not None:  # a client's call goes on while the session is out of memory
                self._state.apply(self.live.ops_for_running(call.request.id, call.request.name))

    def show(
        self,
        stored: Sequence[dict[str, Any]],
        entries: Sequence[e.AgentEntry],
        agent: AgentState,
        settings: AgentSettings,
        window: int | None,
    ) -> None:
        """Make one update of one commit. `entries` are the agent's own among the `stored`, and `agent` has them."""
        ops = [op for entry in entries for op in self.live.ops_for(entry)]
        ops += self._entry_ops([entry for entry in stored if entry["type"] in SHOWN])
        if ops := ops + self._summary_ops(agent, settings, window):
            self._state.apply(ops)

    def _entry_ops(self, entries: Sequence[dict[str, Any]]) -> list[Op]:
        if not entries:
            return []
        held, added = len(self._recent), []
        for entry in entries:
            short, size = shown(entry)
            added.append(short)
            self._recent.append((entry["id"], size))
            self._recent_bytes += size
        dropped = 0
        while len(self._recent) > _RECENT_ENTRIES or self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= self._recent.popleft()[1]
            dropped += 1
        ops: list[Op] = [("p", ["entries"], held, 0, added[max(0, dropped - held) :])]
        if dropped:
            ops += [("p", ["entries"], 0, min(dropped, held), []), ("s", ["before"], self._recent[0][0])]
        return [*ops, ("s", ["lastEntry"], entries[-1]["id"])]

    def _summary_ops(self, agent: AgentState, settings: AgentSettings, window: int | None) -> list[Op]:
        if self._settings[0] is not settings:
            self._settings = settings, on_the_wire(settings)
        run, question = agent.run, agent.open_question
        summary: TranscriptSummary = {
            "status": agent.status,
            "run": None if run is None else {"runId": run.id, "kind": run.kind, "retry": self.live.retry},
            "queue": [
                {"inputId": waiting.input_id, "kind": waiting.kind, "runId": waiting.run_id, "text": waiting.preview}
                for waiting in agent.queue
            ],
            "questions": [] if question is None else [clipped(msgspec.to_builtins(question))[0]],
            "usage": msgspec.to_builtins(agent.usage),
            "failedUsage": msgspec.to_builtins(agent.failed_usage),
            "context": {"tokens": agent.context_tokens, "estimated": bounded(agent.estimated_tokens), "window": window},
            "settings": self._settings[1],
            "scripted": (settings.model or "").startswith("script:"),
        }
        old, self._summary = self._summary, dict(summary)
        return [("s", [key], value) for key, value in summary.items() if key not in old or old[key] != value]
