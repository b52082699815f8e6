"""A recorded run as turns for the scripted model, with the prompts and the tool results that went with them."""

import json
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from . import entries as e
from ._trace import Tracer
from ._words import FINAL_ANSWER

RECORDING_ENDS = "The recording ends here."

_FAILURES = ("transient", "overflow", "blocked", "fatal", "timeout")
_TOKENS = ("input", "output", "cacheRead", "cacheWrite", "reasoning")


class RecordedCall(Struct):
    """A tool call and what came of it."""

    step: int
    call: e.ToolCall
    started: bool = False  # False for a call that was denied, invalid or never reached
    result: e.ToolEnd | None = None


class Take(Struct):
    """A prompt and all that followed it. Steering that came after a final answer starts a take of its own."""

    run_id: str | None
    prompt: e.User
    settings: dict[str, Any]
    tools: list[dict[str, Any]]
    output_schema: dict[str, Any] | None = None
    client_tools: set[str] = set()  # the names that stood for a client's tool, even if a built-in one has the same
    turns: list[dict[str, Any]] = []
    failures: list[dict[str, Any]] = []  # the failed attempts since the last answer
    exchanges: list[RecordedCall] = []
    answer: str = ""
    stop_reason: str | None = None  # None when the recording is cut before the end
    output: Any = None  # the run's typed result, in its last take

    @property
    def is_answered(self) -> bool:
        """Whether the last turn was a final answer, in words or as a typed result."""
        if not self.turns or "toolCalls" not in self.turns[-1]:
            return bool(self.turns) and self.output_schema is None
        results = [each.result for each in self.exchanges if each.call.name == FINAL_ANSWER]
        return self.output_schema is not None and any(result and not result.is_error for result in results)

    def script(self) -> list[dict[str, Any]]:
        if not self.failures:
            return self.turns
        return [*self.turns, {"failures": [*self.failures, {"kind": "fatal", "message": RECORDING_ENDS}]}]


class Recorder:
    """Collects the takes of one run, or of all runs, up to the step numbered `steps`."""

    def __init__(self, *, run_id: str | None = None, steps: int | None = None) -> None:
        self.takes: list[Take] = []
        self._run_id, self._last_step = run_id, steps
        self.rewinds: dict[int, int] = {}  # by the index of a take: the id of the prompt that it replaces
        self._tracer = Tracer()  # numbers the steps
        self._cut = False
        self.was_confined = False  # whether any of the commands ran in the sandbox
        self.settings: dict[str, Any] = {}
        self._tools: list[dict[str, Any]] = []
        self._output_schema: dict[str, Any] | None = None
        self._open: dict[str, RecordedCall] = {}

    def feed(self, entries: Iterable[e.AgentEntry]) -> None:
        for entry in entries:
            first = self._tracer._next_step().number
            self._tracer.feed(entry)
            if isinstance(entry, e.Config):
                self.settings = self.settings | entry.settings
            elif isinstance(entry, e.Preamble):
                self._tools = entry.tools
            elif isinstance(entry, e.RunStart):
                self._output_schema = entry.output_schema
            elif isinstance(entry, e.Rewind):
                self.rewinds[len(self.takes)] = entry.to
            if self._run_id in (None, entry.run_id):
                self._keep(entry, first)

    def _wanted(self, step: int) -> bool:
        return self._last_step is None or step <= self._last_step

    def _keep(self, entry: e.AgentEntry, step: int) -> None:
        take = self.takes[-1] if self.takes and self.takes[-1].run_id == entry.run_id else None
        if isinstance(entry, e.User) and (take is None or take.is_answered):
            if self._wanted(step):
                if take is not None:
                    take.stop_reason = "complete"
                declared = {tool["name"] for tool in self.settings.get("tools") or () if isinstance(tool, dict)}
                self.takes.append(Take(entry.run_id, entry, self.settings, self._tools, self._output_schema, declared))
            return
        if take is None:
            return
        match entry:
            case e.Assistant() | e.FailedAttempt() if not self._wanted(step):
                self._cut = True
            case e.Preamble():
                take.tools = entry.tools
            case e.FailedAttempt(purpose="turn") if entry.kind in _FAILURES:
                take.failures.append({"kind": entry.kind, "message": entry.error, "text": entry.text, "retryAfter": 0})
            case e.Assistant():
                kept = [RecordedCall(n, call) for n, call in enumerate(entry.tool_calls, step) if self._wanted(n)]
                self._cut = len(kept) < len(entry.tool_calls)
                self._open = {exchange.call.id: exchange for exchange in kept}
                take.exchanges += kept
                take.turns.append(_turn(entry, [exchange.call for exchange in kept], take.failures))
                take.failures, take.answer = [], entry.text
            case e.ToolStart() if entry.call_id in self._open:
                self._open[entry.call_id].started = True
                self.was_confined |= entry.sandbox is not None
            case e.ToolOffer() if entry.call_id in self._open:  # an imported session has lost its declarations
                take.client_tools.add(self._open[entry.call_id].call.name)
            case e.ToolEnd() if entry.call_id in self._open:
                self._open.pop(entry.call_id).result = entry
            case e.RunEnd() if not self._cut:
                take.stop_reason, take.output = entry.stop_reason, entry.output

    def script(self) -> list[dict[str, Any]]:
        """An earlier run's last failures are left out: a script would fail there for ever, and never go on."""
        earlier = [turn for take in self.takes[:-1] for turn in take.turns]
        return earlier + (self.takes[-1].script() if self.takes else [])


def script_from(
    entries: Iterable[e.AgentEntry], *, run_id: str | None = None, steps: int | None = None
) -> list[dict[str, Any]]:
    """Turns for the scripted provider. `steps` is the number of the last step to keep, as the trace counts them."""
    recorder = Recorder(run_id=run_id, steps=steps)
    recorder.feed(entries)
    return recorder.script()


def call_key(call: e.ToolCall) -> str:
    """Equal for two calls that ask for the same thing, whatever their ids."""
    return json.dumps([call.name, call.arguments, call.malformed], sort_keys=True)


def _turn(entry: e.Assistant, calls: list[e.ToolCall], failures: list[dict[str, Any]]) -> dict[str, Any]:
    usage = entry.usage or e.Usage()
    counts = (usage.input, usage.output, usage.cache_read, usage.cache_write, usage.reasoning)
    turn = {
        "text": entry.text,
        "thinking": "".join(thought.text for thought in entry.thinking),
        "toolCalls": [
            {
                "id": call.id,
                "name": call.name,
                "arguments": call.arguments if call.malformed is None else call.malformed,
            }
            for call in calls
        ],
        "finish": entry.finish if entry.finish in ("length", "refused") else None,
        "usage": {name: count for name, count in zip(_TOKENS, counts, strict=True) if count},
        "failures": failures,
    }
    return {name: value for name, value in turn.items() if value}
