"""A step in words, which `jackline trace` and the console's timeline share."""

from ._trace import Step

_DECISIONS = {
    "allow": "allowed",
    "allow_session": "allowed for the session",
    "allow_prefix": "allowed by prefix",
    "deny": "denied",
    "reply": "answered",
    "done": "judged done",
    "not_done": "judged not done",
    "go_on": "left unknown",
}


def outcome(step: Step) -> str:
    """How a tool's call ended, or what it waits for."""
    if not step.result_entry:
        if step.question and not step.decision:
            return "waits for a person"
        return {"offered": "waits for a client", "claimed": "runs in a client", None: "no result yet"}[step.client]
    if step.effect_unknown:
        return "unknown effect"
    if step.is_error:
        return "denied" if step.decision == "deny" else "error"
    return "ok"


def events(step: Step) -> list[str]:
    """What befell a tool's call on its way: approvals, then cut-offs, then verdicts on those."""
    before: list[str] = []
    after: list[str] = []
    for answer in step.answers:
        who = "the server" if answer.by == "(server)" else "a person"
        told = after if after or answer.decision in ("done", "not_done", "go_on") else before
        told.append(f"{_DECISIONS.get(answer.decision, answer.decision)} by {who}")
    cut_off = [] if not step.cut_offs else ["cut off" if step.cut_offs == 1 else f"cut off {step.cut_offs} times"]
    return before + cut_off + after


def first_prompt(step: Step) -> str:
    """The step's `prompt` without its steers."""
    return (step.prompt or "").removesuffix("\n".join(step.steers)).removesuffix("\n")
