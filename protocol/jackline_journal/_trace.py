"""A journal as numbered steps: what the model decided, what came of it, and what it did next."""

import hashlib
import json
from typing import Any, Literal

from . import entries as e

_RESTART_NOTICES = ("paused", "resumed", "recovered")
_CLIENT_NOTICES = ("no_client", "client_lost", "client_back")


class Step(e.Record, kw_only=True):
    """A tool call, an answer without one, a failed attempt, a compaction, an undo, or the end of a run with none."""

    number: int
    kind: Literal["tool", "answer", "failed_attempt", "compaction", "undo", "end"]
    run_id: str | None
    turn: int  # counts the session's answers; an undo has the turn that it follows, other steps the next
    entry: int
    time: int
    prompt: str | None = None  # what the user said since the last turn
    steers: list[str] = []  # the messages in `prompt` that were sent to a run under way
    provider: str = ""
    model: str = ""
    # Of a turn with several calls, only the first step has the next six, so that steps add up.
    opens_turn: bool = False
    text: str = ""
    usage: e.Usage | None = None
    latency_ms: int = 0
    request_hash: str = ""
    prefix_change: str | None = None  # where the request stops being a continuation of the last turn's
    finish: str | None = None  # for a failed attempt, its kind; for a compaction, its trigger
    raw_stop_reason: str | None = None
    call_id: str | None = None
    tool: str | None = None
    offered: bool = True  # whether the model had been told of this tool
    input: dict[str, Any] | None = None
    input_digest: str | None = None
    malformed: str | None = None
    question: str | None = None  # the kind of question that a person was asked
    decision: str | None = None
    answers: list[e.Answer] = []  # to each question about the call, in order
    cut_offs: int = 0  # how often the server stopped, or the tool's client went silent, while the call ran
    client: Literal["offered", "claimed"] | None = None  # how far the call of a client's tool got
    started_at: int | None = None
    ended_at: int | None = None
    result_entry: int | None = None
    output: str = ""
    output_size: int = 0
    output_hash: str = ""
    output_file: str | None = None
    diff: str | None = None
    files: dict[str, str] = {}
    is_error: bool = False
    effect_unknown: bool = False
    verification: e.Verification | None = None
    tool_latency_ms: int = 0
    tokens_before: int | None = None
    tokens_after: int | None = None
    notices: dict[str, str] = {}  # by kind
    next: str | None = None
    stop_reason: str | None = None  # on a run's last step
    error: str | None = None
    raw_error: str | None = None


class Tracer:
    """Turns entries into steps. It holds only one turn's steps, until it is known what the model did next."""

    def __init__(self) -> None:
        self._open_run: str | None = None
        self._is_undo = False  # of the run under way
        self._last_time = 0  # of the latest entry of the run under way
        self._count = self._turns = 0
        self._held: list[Step] = []
        self._calls: dict[str, list[Step]] = {}  # by id, the calls that have no result yet; a model may use an id twice
        self._said: list[str] = []
        self._steers: list[str] = []
        self._is_prompted = False  # whether the run under way has had its first message
        self._running: set[str | None] = set()  # the ids of the calls that have started, and not been cut off since
        self._notices: dict[str, str] = {}
        self._preamble: e.Preamble | None = None
        self._last: tuple[e.Preamble | None, str] | None = None
        self._rewritten: str | None = None

    def feed(self, entry: e.AgentEntry) -> list[Step]:
        """Take the journal's next entry. Returns the steps that it completes."""
        if isinstance(entry, e.RunStart):
            self._open_run, self._is_prompted = entry.run_id, False
            self._is_undo = entry.undoes is not None
        if entry.run_id == self._open_run and not isinstance(entry, e.Queued):
            self._last_time = entry.time
        match entry:
            case e.Assistant():
                return self._answer(entry)
            case e.RunEnd() if entry.run_id == self._open_run:  # a run that was only queued has no steps
                return self._end(entry)
            case e.FailedAttempt():
                step = self._model_step("failed_attempt", entry, entry.kind)
                step.error, step.raw_error = entry.error, entry.raw_error
            case e.Compaction():
                step = self._model_step("compaction", entry, entry.trigger)
                step.tokens_before, step.tokens_after = entry.tokens_before, entry.tokens_after
                self._rewritten = f"the messages, which the compaction of step {step.number} replaced"
            case e.Preamble():
                self._preamble = entry
            case e.User():
                self._said.append(entry.text)
                if self._is_prompted:
                    self._steers.append(entry.text)
                self._is_prompted = True
            case e.Notice():
                self._notices_for(entry)[entry.kind] = entry.text
                self._count_cut_offs(entry)
                if entry.kind in ("images_dropped", "images_left_out"):
                    self._rewritten = "the first message with an image, since images were dropped"
            case e.ToolStart() | e.ToolOffer() | e.ToolClaim() | e.ToolEnd() | e.Question() | e.Answer():
                self._progress(entry)
        return []

    def finish(self) -> list[Step]:
        """Call this after the last entry. Returns the steps of a run that is still under way."""
        done, self._held, self._calls, self._running = self._held, [], {}, set()
        return done

    def _next_step(self) -> Step:
        """Stands for the step that the run under way has yet to record."""
        number, turn = self._count + 1, self._turns + 1
        return Step(number=number, kind="answer", run_id=self._open_run, turn=turn, entry=0, time=self._last_time)

    def _notices_for(self, notice: e.Notice) -> dict[str, str]:
        """A notice about a client or a restart goes to the first call with no result, any other to the latest step."""
        open_calls = (step for step in self._held if step.kind == "tool" and not step.result_entry)
        for step in open_calls:
            if notice.kind in _RESTART_NOTICES or (notice.kind in _CLIENT_NOTICES and step.client):
                return step.notices
        return self._held[-1].notices if self._held else self._notices

    def _count_cut_offs(self, notice: e.Notice) -> None:
        running = [step for step in self._held if step.call_id in self._running and not step.result_entry]
        if notice.kind == "client_lost":
            running = [step for step in running if step.client][:1]
        elif notice.kind in ("recovered", "resumed"):
            running = [step for step in running if not step.client]  # a client outlives the server
        else:
            return
        for step in running:
            step.cut_offs += 1
            self._running.discard(step.call_id)

    def _step(self, kind: Any, entry: e.Entry) -> Step:
        self._count += 1
        step = Step(
            number=self._count, kind=kind, run_id=entry.run_id, turn=self._turns + 1, entry=entry.id, time=entry.time
        )
        step.prompt, step.notices = "\n".join(self._said) or None, self._notices
        step.steers = self._steers
        self._said, self._steers, self._notices = [], [], {}
        self._held.append(step)
        return step

    def _model_step(self, kind: str, entry: e.ModelCall, finish: str, *, first: bool = True) -> Step:
        step = self._step(kind, entry)
        step.provider, step.model = entry.provider, entry.model
        step.finish, step.raw_stop_reason = finish, entry.raw_stop_reason
        if first:
            step.text, step.usage = entry.text, entry.usage
            step.latency_ms, step.request_hash = entry.latency_ms, entry.request_hash
        return step

    def _answer(self, entry: e.Assistant) -> list[Step]:
        names = ", ".join(dict.fromkeys(call.name for call in entry.tool_calls))
        done = self._release(f"call {names}" if entry.tool_calls else "answer")
        for index, call in enumerate(entry.tool_calls):
            step = self._model_step("tool", entry, entry.finish, first=index == 0)
            step.call_id, step.tool, step.input, step.malformed = call.id, call.name, call.arguments, call.malformed
            step.input_digest = _digest(call.malformed or json.dumps(call.arguments, sort_keys=True))
            step.offered = self._preamble is None or any(tool.get("name") == call.name for tool in self._preamble.tools)
            self._calls.setdefault(call.id, []).append(step)
        if not entry.tool_calls:
            self._model_step("answer", entry, entry.finish)
        model = f"{entry.provider}:{entry.model}"
        self._held[0].opens_turn, self._held[0].prefix_change = True, self._prefix_change(model)
        self._last, self._rewritten = (self._preamble, model), None
        self._turns += 1
        return done

    def _prefix_change(self, model: str) -> str | None:
        if self._last is None:
            return None
        before, now = self._last[0], self._preamble
        if self._last[1] != model:
            return f"the model, which changed from {self._last[1]} to {model}"
        if before and now and before is not now:
            if before.tools != now.tools:
                return "the list of tools"
            for old, new in ((before.system, now.system), (before.situation, now.situation)):
                if old != new:
                    at = max(0, shared_length(old, new) - 20)
                    return f"the system prompt, where {old[at : at + 60]!r} became {new[at : at + 60]!r}"
            if before.thinking != now.thinking:
                return "the thinking setting"
        return self._rewritten

    def _progress(self, entry: e.ToolStart | e.ToolOffer | e.ToolClaim | e.ToolEnd | e.Question | e.Answer) -> None:
        if not (waiting := self._calls.get(entry.call_id)):
            return
        step = waiting[0]
        match entry:
            case e.ToolStart():
                step.started_at = entry.time
                self._running.add(entry.call_id)
            case e.ToolOffer():
                step.client = "offered"
            case e.ToolClaim():
                step.client = "claimed"
                self._running.add(entry.call_id)
                if step.decision is None:  # a client that comes back closes the question of its call
                    step.question = None
            case e.Question():
                step.question, step.decision = entry.kind, None
            case e.Answer():
                step.decision = entry.decision
                step.answers.append(entry)
            case e.ToolEnd():
                waiting.pop(0)
                step.result_entry, step.ended_at, step.tool_latency_ms = entry.id, entry.time, entry.latency_ms
                step.output, step.output_file = entry.text, entry.output_file
                # A result that the loop wrote has no size or hash of its own.
                step.output_size = entry.output_size or len(entry.text.encode())
                step.output_hash = entry.output_hash or _digest(entry.text)
                step.is_error, step.effect_unknown = entry.is_error, entry.effect_unknown
                step.verification, step.diff, step.files = entry.verification, entry.diff, entry.files

    def _end(self, entry: e.RunEnd) -> list[Step]:
        last = self._held[-1] if self._held and not self._said else self._step("end", entry)
        if self._is_undo:
            last.kind, last.turn = "undo", self._turns
        last.stop_reason = entry.stop_reason
        last.error, last.raw_error = entry.error or last.error, entry.raw_error or last.raw_error
        self._open_run = None
        return self._release("stop")

    def _release(self, following: str) -> list[Step]:
        for step in self._held:
            step.next = following
        return self.finish()


def shared_length(old: str, new: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
