"""The entries that the agent keeps in a session's journal. They are also what the transcript shows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

StopReason = Literal[
    "complete", "length", "max_turns", "budget", "loop", "blocked", "timeout", "aborted", "interrupted", "error"
]
QuestionKind = Literal["approval", "question", "verdict"]
ClientTask = Literal["run", "verify"]
SandboxLevel = Literal["no_network", "network"]


class Record(Struct, rename="camel", kw_only=True):
    """Unknown fields are ignored, so that an older reader can follow a newer writer."""


class Image(Record, kw_only=True, forbid_unknown_fields=True):
    data: str  # base64
    mime_type: Annotated[str, Meta(pattern=r"^image/(png|jpeg|gif|webp)\Z")]


class Usage(Record, kw_only=True):
    """Tokens as the provider counted them. `input` includes both cache figures, `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cost: float | None = None  # US dollars; None when a price is unknown


class Thinking(Record, kw_only=True, omit_defaults=True):
    text: str
    signature: str | None = None
    redacted: str | None = None  # the provider's opaque form of a hidden block


class ToolCall(Record, kw_only=True, omit_defaults=True):
    id: str
    name: str
    arguments: dict[str, Any]
    malformed: str | None = None  # the model's text, when it was no usable JSON object
    written: str | None = None  # JSON of the name and arguments that the model wrote, if they were misspelt


class Block(Record, kw_only=True, omit_defaults=True):
    """One place in an answer's order. It stands for the answer's next thought, next call, or next piece of text."""

    kind: Literal["thinking", "text", "call"]
    length: Annotated[int, Meta(ge=0)] = 0  # characters of a piece of text
    opaque: str = ""  # JSON that the vendor wants back with this block


class Route(Struct, kw_only=True, frozen=True):
    """Whose server a model call went to, and in which API. An answer's opaque parts go back by the same route only."""

    vendor: str
    api: str
    host: str


class Verification(Record, kw_only=True):
    """A read of the world that checks a tool's claim. `confirmed` is None when the read could not tell."""

    source: str
    answer: str
    confirmed: bool | None


class Entry(Record, kw_only=True, tag_field="type"):
    """The journal sets `id` and `time` (epoch milliseconds)."""

    id: int = 0
    time: int = 0
    run_id: str | None = None


class Config(Entry, kw_only=True, tag="config"):
    """Settings that change from here on."""

    settings: dict[str, Any]


class Queued(Entry, kw_only=True, tag="queued"):
    """An accepted input that waits: a run of its own, or words for the run under way."""

    input_id: str
    kind: Literal["prompt", "steer", "compact"]
    text: str
    images: list[Image] = []
    output_schema: dict[str, Any] | None = None
    labels: dict[str, str] = {}
    has_environment: bool = False


class Dropped(Entry, kw_only=True, tag="dropped"):
    """A steering input that never reached the model."""

    input_id: str
    reason: str


class RunStart(Entry, kw_only=True, tag="run_start"):
    kind: Literal["prompt", "compact"] = "prompt"  # the command of 0.1.0 refuses any other, so `undoes` marks an undo
    instructions: str = ""  # for a compaction
    undoes: str | None = None  # the id of the run whose changes to files an undo takes back
    output_schema: dict[str, Any] | None = None  # the JSON Schema of the run's typed result, if it is to have one
    has_environment: bool = False  # its caller lent it an environment, which is never stored


class Preamble(Entry, kw_only=True, tag="preamble"):
    """What precedes the messages in each request from here on."""

    system: str
    situation: str
    tools: list[dict[str, Any]]
    max_output_tokens: int | None = None
    thinking: str | None = None
    window: int | None = None  # tokens, for a model server that must be told how much to hold


class User(Entry, kw_only=True, tag="user"):
    input_id: str
    text: str
    images: list[Image] = []
    labels: dict[str, str] = {}  # the sender's own, such as its id for the message. The model never sees them.


class Draft(Entry, kw_only=True, tag="draft"):
    """More text of an answer under way, kept in case the server dies."""

    draft_id: str
    text: str


class ModelCall(Entry, kw_only=True):
    draft_id: str = ""
    provider: str = ""
    model: str = ""
    text: str = ""
    usage: Usage | None = None
    latency_ms: int = 0
    request_hash: str = ""
    raw_stop_reason: str | None = None
    route: Route | None = None  # None for a script or an engine, and in journals of version 1


class Assistant(ModelCall, kw_only=True, tag="assistant"):
    finish: str
    thinking: list[Thinking] = []
    tool_calls: list[ToolCall] = []
    blocks: list[Block] = []  # with none, the order is thinking, text, calls
    refusal: str | None = None  # the vendor's reason


class FailedAttempt(ModelCall, kw_only=True, tag="failed_attempt"):
    """A model call that gave no answer. Its text is evidence, and never part of the context."""

    kind: str
    error: str
    raw_error: str | None = None
    purpose: Literal["turn", "summary"] = "turn"


class Question(Entry, kw_only=True, tag="question"):
    """The run waits for a person."""

    question_id: str
    kind: QuestionKind
    call_id: str
    tool: str
    arguments: dict[str, Any]
    text: str
    preview: str | None = None
    basis: str | None = (
        None  # a digest of the file that a diff was made from, which must be the same when the call runs
    )
    sandbox: SandboxLevel | None = None  # how the command that is to be approved would be confined


class Answer(Entry, kw_only=True, tag="answer"):
    question_id: str
    call_id: str
    tool: str
    decision: str
    text: str = ""
    by: str | None = None  # the principal that gave it, or "(server)". Version 1 did not record it.


class ToolStart(Entry, kw_only=True, tag="tool_start"):
    checkpoint: str | None = None  # the id of the checkpoints around it; empty if it needed them and got none
    call_id: str
    tool: str
    arguments: dict[str, Any]
    sandbox: SandboxLevel | None = None  # how a command is confined; None if it is not, and for other tools


class ToolIntent(Entry, kw_only=True, tag="tool_intent"):
    """What a tool is about to do, in enough detail to tell after a crash whether it did."""

    call_id: str
    intent: dict[str, Any]


class ToolOffer(Entry, kw_only=True, tag="tool_offer"):
    """A call waits for one of a principal's clients, to run it or to verify whether it took effect."""

    call_id: str
    principal: str
    task: ClientTask
    claims_late: bool = False  # the call may run from now on, even with no claim


class ToolClaim(Entry, kw_only=True, tag="tool_claim"):
    """A client has taken the call. It chose `claim_id` itself."""

    call_id: str
    claim_id: str
    task: ClientTask


class ToolEnd(Entry, kw_only=True, tag="tool_result"):
    call_id: str
    tool: str
    text: str
    is_error: bool = False
    effect_unknown: bool = False
    output_size: int = 0
    output_hash: str = ""
    output_file: str | None = None
    diff: str | None = None
    files: dict[str, str] = {}
    verification: Verification | None = None
    latency_ms: int = 0
    images: list[Image] = []


class Compaction(ModelCall, kw_only=True, tag="compaction"):
    """`text` stands in for the messages before `first_kept`, except the first request."""

    first_kept: int
    first_request: int
    trigger: Literal["threshold", "manual", "overflow"]
    tokens_before: int  # the provider's last count, plus an estimate for what followed it
    tokens_after: int  # an estimate


class Trim(Entry, kw_only=True, tag="context_trim"):
    """What later requests leave out of the conversation. Each of these entries replaces the one before it."""

    images_before: int = 0  # entries with a lower id go without their images
    reasoning_before: int = 0  # answers with a lower id go without their thinking and opaque parts
    rewritten_before: int = 0  # answers with a lower id follow messages that have lost images since
    max_image_bytes: int | None = None  # in a request; learned from a server that refused more
    refused: list[int] = []  # the ids of messages that a model refused, and of its refusals
    cut_results: dict[str, Annotated[int, Meta(ge=0)]] = {}  # by call id: the bytes that are kept
    tokens_after: int = 0  # an estimate


class Notice(Entry, kw_only=True, tag="notice"):
    """The server speaks. The model hears it only when `to_model` is set."""

    kind: str
    text: str
    to_model: bool = False


class Fork(Entry, kw_only=True, tag="fork"):
    """What precedes this was copied from another session."""

    source: str
    at: int
    text: str


class Rewind(Entry, kw_only=True, tag="rewind"):
    """The user's message with the id `to`, and all that follows it up to here, leave the model's context."""

    to: int
    text: str
    tokens_after: int = 0  # an estimate


class AbortRequested(Entry, kw_only=True, tag="abort"):
    pass


class RunEnd(Entry, kw_only=True, tag="run_end"):
    stop_reason: StopReason
    error: str | None = None
    raw_error: str | None = None
    raw_stop_reason: str | None = None
    provider: str | None = None
    model: str | None = None
    usage: Usage | None = None
    answer: int | None = None  # the id of the run's last assistant entry
    output: Any = None  # the typed result of a run that is complete


AgentEntry = (
    Config
    | Queued
    | Dropped
    | RunStart
    | Preamble
    | User
    | Draft
    | Assistant
    | FailedAttempt
    | Question
    | Answer
    | ToolStart
    | ToolIntent
    | ToolOffer
    | ToolClaim
    | ToolEnd
    | Compaction
    | Trim
    | Notice
    | Fork
    | Rewind
    | AbortRequested
    | RunEnd
)
ENTRY_TYPES: dict[str, type[AgentEntry]] = {kind.__struct_config__.tag: kind for kind in get_args(AgentEntry)}


def misfit(entry: Mapping[str, Any]) -> str | None:
    """If an entry has the `type` of one of the agent's but not its fields, says what is wrong."""
    try:
        if (kind := ENTRY_TYPES.get(entry["type"])) is not None:
            msgspec.convert(entry, kind)
    except msgspec.ValidationError as error:
        return str(error)
    return None


def typed(entries: Iterable[Mapping[str, Any]]) -> Iterator[AgentEntry]:
    """Yields the agent's own entries among a journal's, each as its class.

    Those of other services are passed over, even one that has only the `type` of one of the agent's.
    """
    for entry in entries:
        if (kind := ENTRY_TYPES.get(entry["type"])) is not None:
            try:
                yield msgspec.convert(entry, kind)
            except msgspec.ValidationError:
                continue
