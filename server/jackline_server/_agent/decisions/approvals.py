"""Whether a tool call may run, what a person is asked about it, and what their answer means. No I/O.

The built-in loop and engines both decide here. A call has one open question at most, and a question that was asked
before a restart is not asked again.
"""

from msgspec import Struct
from msgspec.structs import replace

from jackline_journal import _prefixes as prefixes
from jackline_journal import entries as e

from ..._world import new_id
from ..settings import AgentSettings
from ..state.agent_state import AgentState, OpenCall
from ..tools.output import printable

# What a person may answer to each kind of question.
DECISIONS: dict[e.QuestionKind, tuple[str, ...]] = {
    "approval": ("allow", "allow_session", "allow_prefix", "deny"),
    "question": ("reply",),
    "verdict": ("done", "not_done", "go_on"),
}
THE_SERVER = "(server)"  # who gave an answer that no person gave; a principal's name has no brackets
READ_ONLY = "Denied: this session may only read (approve is none)."
_VERDICTS = {
    "done": "{} during this call. The user checked and says that it took effect. Its output is lost.",
    "go_on": "{} during this call, and its effect is unknown. Check before you repeat it.",
}


class Denied(Struct, frozen=True):
    reason: str  # for the model


class Reach(Struct, frozen=True):
    """What a call can affect. The default is anything."""

    sandbox: e.SandboxLevel | None = None  # of a command
    only_files: bool = False  # in the workspace


ANYTHING = Reach()


def may_run(call: OpenCall, state: AgentState, settings: AgentSettings, reach: Reach = ANYTHING) -> bool | Denied:
    """For a call that can change something. False means that a person must be asked first."""
    if call.answer is not None and call.answer.decision == "deny":
        who = "The server" if call.answer.by == THE_SERVER else "The user"
        return Denied(f"{who} denied this call" + (f": {call.answer.text}" if call.answer.text else "."))
    if settings.approve == "none":  # also after an approval, since it may have been set while the question was open
        return Denied(READ_ONLY)
    if call.answer is not None and covers(call.sandbox, reach.sandbox):
        return True
    prefixes_allowed = [each.prefix for each in state.allowed_commands if covers(each.sandbox, reach.sandbox)]
    if prefixes_allowed and call.request.name == "bash":
        words = prefixes.words_of("bash", call.request)
        if any(prefix is None or prefixes.begins_with(words, prefix) for prefix in prefixes_allowed):
            return True
    if _adds_network(reach, settings):
        return False
    is_confined = reach.only_files or reach.sandbox is not None
    by_policy = settings.approve == "all" or (settings.approve == "auto" and is_confined)
    return by_policy or call.request.name in state.allowed_tools


def covers(allowed: e.SandboxLevel | None, wanted: e.SandboxLevel | None) -> bool:
    """Whether leave for one level holds for another. A later server may have a looser sandbox, or none."""
    closest_first = ("no_network", "network", None)
    return closest_first.index(wanted) <= closest_first.index(allowed)


def _adds_network(reach: Reach, settings: AgentSettings) -> bool:
    return reach.sandbox == "network" and not settings.sandbox_network


def approval(call: OpenCall, preview: str | None, basis: str | None = None) -> e.Question:
    return question(call, "approval", f"Allow {call.request.name}?", preview, basis)


def with_reach(asked: e.Question, reach: Reach, settings: AgentSettings) -> e.Question:
    """Returns an approval that also says what the sandbox will not hold back."""
    text = asked.text
    if _adds_network(reach, settings):
        text = f"Allow {asked.tool}, with the network?"
    elif settings.sandbox == "on" and reach == ANYTHING:
        text += " It runs outside the sandbox."
    return replace(asked, text=text, sandbox=reach.sandbox)


def text_of(asked: e.Question, decision: str, text: str) -> str:
    """Returns the text to store with a person's decision. A `ValueError` says why the two do not fit."""
    return prefixes.chosen(asked, text) if decision == "allow_prefix" else text


def can_know_effect(sandbox: e.SandboxLevel | None, checkpoint: str | None) -> bool:
    """Whether all that a call did shows in files, so that no person need be asked after a crash."""
    return sandbox == "no_network" and bool(checkpoint)


def verdict(call: OpenCall, changed_files: str | None = None) -> e.Question:
    text = f"{what_happened(call)} while {call.request.name} ran, so its effect is unknown. Did it take effect?"
    return question(call, "verdict", f"{text}\n{changed_files}" if changed_files else text)


def what_happened(call: OpenCall) -> str:
    return "The server stopped" if call.offer is None else "The tool's client went silent"


def unanswered(asked: e.Question, seconds: float) -> e.Answer:
    return answer(asked, "deny", f"Nobody answered in {seconds:g} seconds (question_timeout).", by=THE_SERVER)


def answer(asked: e.Question, decision: str, text: str, *, by: str) -> e.Answer:
    return e.Answer(
        run_id=asked.run_id,
        question_id=asked.question_id,
        call_id=asked.call_id,
        tool=asked.tool,
        decision=decision,
        text=text,
        by=by,
    )


def question(
    call: OpenCall, kind: e.QuestionKind, text: str, preview: str | None = None, basis: str | None = None
) -> e.Question:
    request = call.request
    return e.Question(
        question_id=new_id(6),
        kind=kind,
        call_id=request.id,
        tool=request.name,
        arguments=request.arguments,
        text=text,
        preview=preview,
        basis=basis,
    )


def result_of_verdict(call: OpenCall, answer: e.Answer) -> e.ToolEnd | None:
    """None unless the answer closes the call. After `not_done`, the call is to be run again."""
    if answer.decision not in _VERDICTS:
        return None
    unknown = answer.decision == "go_on"
    text = _VERDICTS[answer.decision].format(what_happened(call)) + remark(answer)
    return result(call, text, is_error=unknown, effect_unknown=unknown)


def remark(answer: e.Answer) -> str:
    return f" The user adds: {answer.text}" if answer.text else ""


def result(call: OpenCall, text: str, *, is_error: bool = True, effect_unknown: bool = False) -> e.ToolEnd:
    """A result that comes from the server or a person, not from the tool."""
    request = call.request
    return e.ToolEnd(
        call_id=request.id, tool=request.name, text=printable(text), is_error=is_error, effect_unknown=effect_unknown
    )
