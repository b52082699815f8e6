"""The classes of finding, and what each one means for the person who reads it."""

from typing import Literal

from ._trace import Step
from .entries import Record

Layer = Literal["provider", "model access", "loop", "tool", "session", "protocol"]

_CLASSES: dict[str, tuple[Layer, bool, str]] = {  # the layer, whether a retry can help, and what to check first
    "provider_failure": ("provider", True, "The provider's status and your rate limits."),
    "model_access": ("model access", False, "The key, the model's name and the base URL: run `jackline doctor`."),
    "answer_cut_short": ("provider", False, "The raw stop reason, and max_output_tokens."),
    "cancelled": ("protocol", True, "Which client sent the abort: a lost link never stops a run."),
    "interrupted": ("session", False, "What the original did after this history was copied, or why the server died."),
    "tool_failure": ("tool", False, "Run the tool by hand with this step's input."),
    "repeated_decision": ("loop", False, "Whether the first result tells the model what to do instead."),
    "unsupported_decision": ("loop", True, "What the model saw at this turn, against what it decided."),
    "invalid_output": ("loop", True, "What `final_answer` was refused for, against the schema and the prompt."),
    "control_state": ("tool", False, "The real state, at its source. Then give the tool a `verify` function."),
    "propagation": ("loop", False, "Whether this later effect must be undone."),
    "context_degradation": ("session", False, "The summary and context_window. Pin what must not be forgotten."),
    "loop_runaway": ("loop", False, "Where progress stopped in the trace, before you raise a limit."),
    "wrong_escalation": ("loop", False, "Whether the person's answer reached the model and says what to do."),
    "silent_stall": ("provider", True, "The model server and any proxy before it, then stall_timeout."),
    "concurrent_write": ("tool", True, "What else writes this file: an editor, a command or another session."),
    "stale_overwrite": ("loop", False, "This step's diff, for lines that must be put back."),
    "unknown_effect": ("tool", False, "Whether the call took effect, before anything repeats it."),
}


class Finding(Record, kw_only=True):
    """A hypothesis about why a run went wrong, with its evidence and what to check first."""

    kind: str
    layer: Layer
    run_id: str | None
    step: int  # the number of the first step that diverged
    evidence: str
    check: str
    retry_can_help: bool


def finding(kind: str, step: Step, evidence: str, *, layer: Layer | None = None, check: str | None = None) -> Finding:
    usual_layer, retry, usual_check = _CLASSES[kind]
    return Finding(
        kind=kind,
        layer=layer or usual_layer,
        run_id=step.run_id,
        step=step.number,
        evidence=evidence,
        check=check or usual_check,
        retry_can_help=retry,
    )


def quote(text: str | None) -> str:
    line = " ".join((text or "")[:1000].split())
    return f'"{line[:200]}{"..." * (len(line) > 200)}"'
