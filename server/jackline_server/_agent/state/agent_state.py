"""Where a session's agent stands: a fold over the journal, with no I/O.

The state changes only by `apply`, and only with entries that are committed. So it is the same after a restart as
before, and whatever is decided from it is decided again the same way.
"""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct, field

from jackline_journal import _tokens as tokens
from jackline_journal import entries as e
from jackline_journal._transcript import Status
from jackline_journal._words import FINAL_ANSWER

from ..settings import usable_overrides
from ..tools import final_answer
from .cycles import REMEMBERED, is_looping
from .written_calls import is_written_call

_PREVIEW = 200
_SEEN_FILES = 2000
_LATEST_CLAIMS = 64


class WaitingInput(Struct):
    """A queued input. Its whole text and its images are in the journal entry with the id `entry`."""

    entry: int
    input_id: str
    run_id: str
    kind: str
    preview: str
    has_environment: bool = False


class OpenCall(Struct):
    """A tool call that has no result yet."""

    request: e.ToolCall
    key: str  # its idempotency key
    started: bool = False
    checkpoint: str | None = None  # as its latest start names it
    intent: dict[str, Any] | None = None
    answer: e.Answer | None = None  # to its latest question
    approved: str | None = None  # the basis of the preview that a person answered, or else its text
    sandbox: e.SandboxLevel | None = None  # how its command was confined, as it was last approved or started
    offer: e.ToolOffer | None = None  # the latest, if a client is to run it
    claim: str | None = None  # the id of the claim that has taken that offer
    claimed_at: int = 0
    claims: dict[str, e.ClientTask] = {}  # all that were made


class AllowedCommands(Struct):
    """What a person has allowed for the session. It holds only for commands that are confined at least as closely."""

    prefix: str | None  # None for every command
    sandbox: e.SandboxLevel | None


class RunState(Struct):
    id: str
    kind: str
    instructions: str
    output_schema: dict[str, Any] | None = None
    undoes: str | None = None
    has_environment: bool = False
    has_output: bool = False  # the model has given a valid typed result since the last message
    output: Any = None
    missed_outputs: int = 0  # answers that should have given it, and did not
    output_fault: str = ""  # what was wrong with the last of those
    awaits_client: bool = False  # a call has been on offer for a while
    usage: e.Usage = field(default_factory=tokens.nothing_used)  # failed attempts included
    tokens: int = 0  # with an estimate where the provider reported none
    worked_ms: int = 0  # in model calls and tools
    turns: int = 0
    calls_made: int = 0
    errors_in_a_row: int = 0
    empty_in_a_row: int = 0
    written_calls_in_a_row: int = 0  # answers that hold a tool call as mere text
    refusal: str | None = None  # why the last answer was refused
    noticed: list[str] = []  # the kinds of notice that the run has had
    failed_attempts: int = 0  # at this turn
    calls: list[OpenCall] = []
    question: e.Question | None = None
    finish: str | None = None  # how the last answer ended, while nothing follows it
    answer: int | None = None  # the id of its last assistant entry
    provider: str | None = None
    model: str | None = None
    raw_stop_reason: str | None = None
    draft_id: str | None = None
    draft: list[str] = []
    outcomes: list[str] = []  # digests of the latest calls with their results
    warned_at: int | None = None  # the turn of the warning about a loop
    compacted_at: int | None = None  # the turn of the last compaction
    overflowed: bool = False  # the context overflowed at this turn, and has been compacted for that
    aborting: bool = False
    paused: bool = False  # by a server that stopped in good order
    resumes: int = 0  # how often it was taken up after a crash

    @property
    def waits(self) -> bool:
        """For a person, or for a client that serves a tool."""
        return self.question is not None or self.awaits_client


class AgentState(Struct):
    settings: dict[str, Any] = {}  # the session's own; replaced on each change, never changed in place
    run: RunState | None = None
    queue: list[WaitingInput] = []
    last_stop_reason: str | None = None
    latest_claims: list[str] = []  # their ids, which must not take another call
    revoked_loans: list[str] = []  # the unfinished runs that may never have their caller's environment again
    inherited: bool = False  # the work in hand was copied from another session
    answers: int = 0
    usage: e.Usage = field(default_factory=tokens.nothing_used)
    failed_usage: e.Usage = field(default_factory=tokens.nothing_used)
    allowed_tools: list[str] = []
    allowed_commands: list[AllowedCommands] = []
    seen_files: dict[str, str] = {}  # each file's hash, as the session last read or wrote it
    reported_tokens: int = 0
    estimated_tokens: int = 0
    # The ids of the entries from which the model's context is loaded.
    preamble: int | None = None
    first_request: int | None = None
    compaction: int | None = None
    images_dropped: int | None = None
    trim: int | None = None
    first_kept: int = 0

    @property
    def busy(self) -> bool:
        return self.run is not None or bool(self.queue)

    @property
    def context_tokens(self) -> int:
        return tokens.bounded(self.reported_tokens + self.estimated_tokens)

    @property
    def current_run(self) -> RunState:
        assert self.run is not None
        return self.run

    @property
    def open_question(self) -> e.Question | None:
        """An abort closes a question at once, though the run takes a moment to end."""
        return None if self.run is None or self.run.aborting else self.run.question

    @property
    def status(self) -> Status:
        waits = self.run is not None and self.run.waits and not self.run.aborting
        return "waiting" if waits else "running" if self.busy else "idle"

    @property
    def waiting_since(self) -> int | None:
        if self.run is None or self.status != "waiting":
            return None
        if self.run.question is not None:
            return self.run.question.time
        return min((call.offer.time for call in self.run.calls if call.offer and call.claim is None), default=None)

    def steering(self, run_id: str) -> list[WaitingInput]:
        return [waiting for waiting in self.queue if waiting.kind == "steer" and waiting.run_id == run_id]

    def queued(self, input_id: str) -> WaitingInput | None:
        """Returns the waiting input with that id. A queued run's input has the run's id."""
        return next((waiting for waiting in self.queue if waiting.input_id == input_id), None)

    def can_rewind(self, to: int) -> bool:
        """False if the summary holds that entry, since part of a summary cannot be taken back."""
        return to >= self.first_kept or to <= (self.first_request or 0)

    def apply(self, entry: e.AgentEntry) -> None:
        asked = self.run.question if self.run is not None else None
        if self.run is not None and entry.run_id == self.run.id:
            _advance(self.run, entry, self.context_tokens)
        self._count(entry)
        match entry:
            case e.Config():
                self.settings = self.settings | usable_overrides(entry.settings)
                if "tools" in entry.settings:  # a name may now stand for another tool
                    self.allowed_tools, self.allowed_commands = [], []
            case e.Queued() if self.has_a_run(entry):
                run_id, preview = entry.run_id or "", entry.text[:_PREVIEW]
                self.queue.append(
                    WaitingInput(entry.id, entry.input_id, run_id, entry.kind, preview, entry.has_environment)
                )
            case e.RunStart() if entry.run_id:
                self._dequeue(entry.run_id)
                self.run = RunState(
                    entry.run_id or "",
                    entry.kind if entry.undoes is None else "undo",
                    entry.instructions,
                    entry.output_schema,
                    entry.undoes,
                    entry.has_environment,
                )
            case e.User():
                self._dequeue(entry.input_id)
                self.first_request = self.first_request or entry.id
            case e.Dropped():
                self._dequeue(entry.input_id)
            case e.Answer(decision="allow_prefix") if asked is not None:
                self.allowed_commands.append(AllowedCommands(entry.text, asked.sandbox))
            case e.Answer(decision="allow_session") if asked is not None and asked.sandbox is not None:
                self.allowed_commands.append(AllowedCommands(None, asked.sandbox))
            case e.Answer(decision="allow_session") if entry.tool not in self.allowed_tools:
                self.allowed_tools.append(entry.tool)
            case e.ToolClaim():
                self.latest_claims = [*self.latest_claims, entry.claim_id][-_LATEST_CLAIMS:]
            case e.ToolEnd():
                self._see(entry.files)
            case e.Notice(kind="images_dropped"):
                self.images_dropped = entry.id
            case e.Notice(kind="environment_revoked") if entry.run_id:
                self.revoked_loans.append(entry.run_id)
            case e.Fork():
                self.inherited, self.allowed_tools, self.allowed_commands = self.busy, [], []
            case e.Rewind():
                self.seen_files = {}  # the model may no longer have what it read
                if entry.to <= (self.first_request or 0):
                    self.first_request, self.compaction, self.first_kept = None, None, 0
            case e.RunEnd():
                self.queue = [waiting for waiting in self.queue if waiting.run_id != (entry.run_id or "")]
                self.revoked_loans = [run_id for run_id in self.revoked_loans if run_id != entry.run_id]
                if self.run is not None and self.run.id == entry.run_id:
                    self.run, self.last_stop_reason = None, entry.stop_reason
                self.inherited = self.inherited and self.busy

    def has_a_run(self, queued: e.Queued) -> bool:
        """False for an input that no run would ever take. Only another service or an import can bring one."""
        if queued.kind != "steer":
            return queued.run_id == queued.input_id
        return queued.run_id in {self.run and self.run.id, *(waiting.run_id for waiting in self.queue)} - {None}

    def _count(self, entry: e.AgentEntry) -> None:
        match entry:
            case e.Assistant():
                self.answers += 1
                self.usage = tokens.add(self.usage, entry.usage)
                if entry.usage is not None and entry.usage.input:
                    self.reported_tokens, self.estimated_tokens = entry.usage.input + entry.usage.output, 0
                    return
            case e.FailedAttempt() if entry.usage is not None or entry.text:
                self.failed_usage = tokens.add(self.failed_usage, entry.usage)
            case e.Compaction():
                self.usage = tokens.add(self.usage, entry.usage)
                self.compaction, self.first_kept = entry.id, entry.first_kept
                self.reported_tokens, self.estimated_tokens = 0, entry.tokens_after
            case e.Trim():
                self.trim, self.reported_tokens, self.estimated_tokens = entry.id, 0, entry.tokens_after
            case e.Rewind():
                self.reported_tokens, self.estimated_tokens = 0, entry.tokens_after
            case e.Preamble():
                replaces, self.preamble = self.preamble is not None, entry.id
                if replaces:
                    return
        self.estimated_tokens += tokens.estimate_entry(entry)

    def _dequeue(self, input_id: str | None) -> None:
        self.queue = [waiting for waiting in self.queue if waiting.input_id != input_id]

    def _see(self, files: dict[str, str]) -> None:
        for path, digest in files.items():
            self.seen_files.pop(path, None)
            self.seen_files[path] = digest
        while len(self.seen_files) > _SEEN_FILES:
            del self.seen_files[next(iter(self.seen_files))]


def _advance(run: RunState, entry: e.AgentEntry, context_tokens: int) -> None:
    if isinstance(entry, e.Assistant | e.FailedAttempt | e.Compaction):
        _count_model_call(run, entry, context_tokens)
    if isinstance(entry, e.Notice) and entry.kind not in run.noticed:
        run.noticed.append(entry.kind)
    call = next((call for call in run.calls if call.request.id == getattr(entry, "call_id", None)), None)
    match entry:
        case e.User():
            run.finish, run.outcomes, run.warned_at = None, [], None
            run.has_output, run.output, run.missed_outputs = False, None, 0
        case e.Draft():
            run.draft_id = entry.draft_id
            run.draft.append(entry.text)
        case e.Assistant():
            run.turns += 1
            run.finish, run.answer, run.failed_attempts, run.overflowed = entry.finish, entry.id, 0, False
            run.empty_in_a_row = 0 if entry.text.strip() or entry.tool_calls else run.empty_in_a_row + 1
            written = entry.finish == "stop" and is_written_call(entry.text)
            run.written_calls_in_a_row = run.written_calls_in_a_row + 1 if written else 0
            run.refusal = (entry.refusal or entry.text[:_PREVIEW]) if entry.finish == "refused" else None
            run.calls += [OpenCall(request, f"{run.id}-{entry.id}-{n}") for n, request in enumerate(entry.tool_calls)]
        case e.FailedAttempt(purpose="turn"):
            run.failed_attempts += 1
        case e.Compaction():
            run.compacted_at, run.overflowed = run.turns, entry.trigger == "overflow"
        case e.Question():
            run.question, run.awaits_client = entry, False
        case e.Answer() if call is not None:
            if (asked := run.question) is not None and asked.kind == "approval":
                call.approved, call.sandbox = asked.basis or asked.preview, asked.sandbox
            run.question, call.answer = None, entry
        case e.ToolStart() if call is not None:
            call.started, call.intent, call.answer, call.sandbox = True, None, None, entry.sandbox
            call.offer = call.claim = None
            call.checkpoint = entry.checkpoint
        case e.ToolOffer() if call is not None:
            call.offer, call.claim = entry, None
        case e.ToolClaim() if call is not None:
            call.claim, call.claimed_at, call.claims[entry.claim_id] = entry.claim_id, entry.time, entry.task
            run.awaits_client = False
            if run.question is not None and run.question.call_id == entry.call_id:
                run.question = None
        case e.Notice(kind="no_client"):
            run.awaits_client = any(each.offer is not None and each.claim is None for each in run.calls)
        case e.Notice(kind="no_output"):
            run.finish, run.output_fault = None, f"It did not call {FINAL_ANSWER}."
            run.missed_outputs += 1
        case e.ToolIntent() if call is not None:
            call.intent = entry.intent
        case e.ToolEnd() if call is not None:
            _close_call(run, call, entry)
        case e.AbortRequested():
            run.aborting = True
        case e.Notice(kind="loop"):
            run.warned_at = run.turns
        case e.Notice(kind="empty" | "written_call"):
            run.finish = None
            if run.warned_at is not None:  # such an answer repeated no call
                run.warned_at = run.turns
        case e.Notice(kind="paused" | "resumed" | "recovered"):
            run.paused = entry.kind == "paused"
            run.resumes += entry.kind == "recovered"


def _count_model_call(run: RunState, entry: e.ModelCall, context_tokens: int) -> None:
    run.draft_id, run.draft = None, []
    run.worked_ms += entry.latency_ms
    run.provider, run.model = entry.provider or run.provider, entry.model or run.model
    run.raw_stop_reason = entry.raw_stop_reason
    if entry.usage is not None:
        run.tokens += entry.usage.input + entry.usage.output
    elif isinstance(entry, e.FailedAttempt):
        if entry.text:  # the model worked, and the stream ended before it said how much
            run.tokens += context_tokens + tokens.estimate(entry.text)
        return
    else:
        run.tokens += context_tokens + tokens.estimate(entry.text)
    run.usage = tokens.add(run.usage, entry.usage)


def _close_call(run: RunState, call: OpenCall, entry: e.ToolEnd) -> None:
    run.calls.remove(call)
    run.question, run.finish, run.awaits_client = None, None, False
    if run.output_schema is not None and entry.tool == FINAL_ANSWER:
        return _take_output(run, run.output_schema, call, entry)
    run.calls_made += 1
    run.worked_ms += entry.latency_ms
    run.errors_in_a_row = run.errors_in_a_row + 1 if entry.is_error else 0
    outcome = [entry.tool, call.request.arguments, call.request.malformed, entry.output_hash or entry.text]
    digest = hashlib.sha256(msgspec.json.encode(outcome, order="sorted")).hexdigest()[:16]
    run.outcomes = [*run.outcomes[1 - REMEMBERED :], digest]
    if not is_looping(run.outcomes):
        run.warned_at = None


def _take_output(run: RunState, schema: dict[str, Any], call: OpenCall, entry: e.ToolEnd) -> None:
    if entry.is_error:
        run.missed_outputs, run.output_fault = run.missed_outputs + 1, entry.text[:1000]
    else:
        run.has_output, run.output = True, final_answer.output_of(call.request.arguments, schema)
