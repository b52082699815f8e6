"""The state of the transcript service, as subscribers hold it. These are plain dicts, so typing them costs nothing."""

from typing import Any, Literal, TypedDict

Status = Literal["idle", "running", "waiting"]


class PendingRetry(TypedDict):
    attempt: int
    kind: str
    error: str
    at: int  # epoch milliseconds


class RunUnderWay(TypedDict):
    runId: str
    kind: str
    retry: PendingRetry | None


class PartialAnswer(TypedDict):
    runId: str
    draftId: str
    text: str
    offset: int  # the code points that were cut from the front of `text`
    thinking: str


class RunningTool(TypedDict):
    callId: str
    tool: str
    output: str  # the end of it


class QueueItem(TypedDict):
    inputId: str
    kind: str
    runId: str
    text: str  # the start of it


class UsageTotals(TypedDict):
    input: int
    output: int
    cacheRead: int
    cacheWrite: int
    reasoning: int
    cost: float | None


class ContextSize(TypedDict):
    tokens: int
    estimated: int
    window: int | None


class TranscriptSummary(TypedDict):
    """The keys that are computed from the agent's state."""

    status: Status
    run: RunUnderWay | None
    queue: list[QueueItem]
    questions: list[dict[str, Any]]  # entries, which `typed` converts
    usage: UsageTotals
    failedUsage: UsageTotals
    context: ContextSize
    settings: dict[str, Any]
    scripted: bool


class TranscriptState(TranscriptSummary):
    entries: list[dict[str, Any]]  # which `typed` converts
    before: int | None
    lastEntry: int
    partial: PartialAnswer | None
    tools: list[RunningTool]


def waits_for_client(state: TranscriptState) -> bool:
    """Whether the run under way has a call of a client's tool that no client takes."""
    return state["status"] == "waiting" and not state["questions"]


def unfinished_runs(state: TranscriptState) -> list[str]:
    """Returns the id of the run under way, and then those of the runs that wait their turn."""
    queued = [item["runId"] for item in state["queue"] if item["kind"] != "steer"]
    return [state["run"]["runId"], *queued] if state["run"] else queued
