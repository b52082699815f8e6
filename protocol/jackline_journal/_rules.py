"""The rules of diagnosis. Each is a class that sees the steps of one run, and remembers a bounded number of them."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from ._findings import Finding, finding, quote
from ._trace import Step
from ._words import ASK_HUMAN, FINAL_ANSWER, NO_VALID_OUTPUT, NOBODY_TO_ASK

T = TypeVar("T")

_REMEMBERED = 500
_TOO_OFTEN = 3
_FILE_READS = ("read", "list", "search")
_READ_NAME = re.compile(  # by whole words: `checkout` and `set_status` are no reads
    r"(?i:get|read|list|search|find|check|verify|fetch|show|query|poll|look|lookup)(?![a-z])"
    r"|(?!(?i:set|update|change|mark|put|post|write|reset|clear)(?![a-z])).*[sS]tatus$"
)
_UNSETTLED = re.compile(
    r"""^\W*(accepted|queued|pending)\b|\b202 accepted\b"""
    r"""|\b(status|state)["']?\s*[:=]\s*["']?(accepted|queued|pending)"""
    r"|\b(request|cancellation|job|order) (was |is )?(accepted|queued|pending)\b",
    re.IGNORECASE,
)
_SUCCESS = re.compile(r"\b(tests? (now |all )?pass(es|ed)?|succeeded|successfully|is fixed)\b", re.IGNORECASE)
_CAVEAT = re.compile(r"\b(not|no|cannot|unable|fail\w*|except|but|error)\b|n't", re.IGNORECASE)
_CONFLICT = re.compile(r"has changed since you last read or wrote it|was changed by something else just now")
_DISAGREES = "[A check shows that it did not take effect."


def _keep(memory: dict[Any, T], key: Any, value: T) -> None:
    memory[key] = value
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]


def _light(step: Step) -> Step:
    """Returns a copy of the step that is small enough to keep until it is reported."""
    return msgspec.structs.replace(step, output=step.output[:1000], input=None, diff=None, text="", prompt=None)


def _reads(step: Step) -> bool:
    return bool(_READ_NAME.match(step.tool or ""))


def _says_unsettled(step: Step) -> bool:
    return step.tool not in _FILE_READS and bool(_UNSETTLED.search(step.output[:300]))


def _disagrees(step: Step) -> bool:
    return step.verification is not None and step.verification.confirmed is False and _DISAGREES in step.output


def _path(step: Step) -> str:
    return str((step.input or {}).get("path", ""))[:1000].removeprefix("./")


def _call(step: Step) -> tuple[str | None, str | None]:
    return step.tool, step.input_digest


class Rule:
    def see(self, step: Step) -> Iterator[Finding]:
        """Called with each step of the run."""
        # The server answers `final_answer` itself. Its "Accepted." is no tool's claim, and its refusal no tool's fault.
        gives_output = step.tool == FINAL_ANSWER and step.started_at is None
        return self.see_result(step) if step.result_entry and not gives_output else iter(())

    def see_result(self, step: Step) -> Iterator[Finding]:
        return iter(())

    def end(self) -> Iterator[Finding]:
        """Called when the run has ended."""
        return iter(())


class Ending(Rule):
    """What the stop reason says. Failed attempts that a retry made good are no finding."""

    def __init__(self) -> None:
        self._failing: Step | None = None
        self._fresh = 0
        self._seen: dict[Any, bool] = {}

    def see(self, step: Step) -> Iterator[Finding]:
        self._failing = (self._failing or step) if step.kind == "failed_attempt" else None
        if step.result_entry and (outcome := (_call(step), step.output_hash)) not in self._seen:
            self._fresh = step.number
            _keep(self._seen, outcome, True)
        reason, first = step.stop_reason, self._failing or step
        if reason in (None, "complete"):
            return
        evidence = f"The run ended as {reason}" + (f": {quote(step.error)}" if step.error else ".")
        if step.raw_error:
            evidence += f" The provider said {quote(step.raw_error)}"
        if reason in ("loop", "max_turns", "budget"):
            found = finding("loop_runaway", step, evidence)
            if 0 < self._fresh < step.number:
                found.step = self._fresh + 1
                found.evidence += f" No call gave anything new after step {self._fresh}."
            yield found
        elif reason == "aborted":
            yield finding("cancelled", step, evidence)
        elif reason == "interrupted":
            yield finding("interrupted", step, evidence)
        elif reason == "length" or step.finish == "refused":
            yield finding("answer_cut_short", step, evidence)
        elif (step.error or "").startswith(NO_VALID_OUTPUT):
            yield finding("invalid_output", step, evidence)
        elif reason == "timeout" or (step.kind == "answer" and not step.text.strip()):
            yield finding("silent_stall", first, evidence)
        elif step.finish == "overflow" or (step.error or "").startswith("The summary"):
            yield finding("context_degradation", first, evidence)
        elif self._failing:
            yield finding("provider_failure" if step.finish == "transient" else "model_access", first, evidence)
        else:
            yield finding("model_access", step, evidence, layer="session", check="The session's settings and hooks.")


class ToolFailures(Rule):
    """A failure counts only if it was never made good: tests that fail and then pass are ordinary work."""

    def __init__(self) -> None:
        self._open: dict[Any, Step] = {}

    def see_result(self, step: Step) -> Iterator[Finding]:
        target = _path(step) if step.tool in ("write", "edit") else None
        if not step.is_error:
            self._open.pop(target or step.tool, None)
            self._open.pop("a read", None)  # looking for what is not there is harmless, if work goes on
        elif step.effect_unknown:
            yield finding("unknown_effect", step, f"{step.tool} gave {quote(step.output)}")
        elif self._is_the_tools_fault(step):
            key = "a read" if step.tool in _FILE_READS else target or step.tool
            _keep(self._open, key, self._open.get(key) or _light(step))

    @staticmethod
    def _is_the_tools_fault(step: Step) -> bool:
        stopped = step.output.startswith("Not run.") or "[Stopped because" in step.output
        explained = _disagrees(step) or _CONFLICT.search(step.output) or step.decision == "deny"
        return step.offered and not stopped and not explained and step.output != NOBODY_TO_ASK

    def end(self) -> Iterator[Finding]:
        for step in self._open.values():
            yield finding("tool_failure", step, f"{step.tool} failed and did not succeed later: {quote(step.output)}")


class Repeats(Rule):
    def __init__(self) -> None:
        self._seen: dict[Any, bool] = {}
        self._outcomes: dict[Any, tuple[Step, int]] = {}  # since the last call that gave something new

    def see_result(self, step: Step) -> Iterator[Finding]:
        if _reads(step) and _says_unsettled(step):  # polling
            return
        key = (_call(step), step.output_hash)
        if key not in self._seen:
            self._outcomes.clear()
            _keep(self._seen, key, True)
        second, count = self._outcomes.get(key, (step, 0))
        _keep(self._outcomes, key, (_light(step) if count < 2 else second, count + 1))
        if count + 1 == _TOO_OFTEN:
            evidence = f"{step.tool} had the same input and result three times by step {step.number}: "
            yield finding("repeated_decision", second, evidence + quote(step.output))


class Unsupported(Rule):
    def __init__(self) -> None:
        self._last: Step | None = None

    def see(self, step: Step) -> Iterator[Finding]:
        if not step.offered:
            yield finding("unsupported_decision", step, f"The model called {quote(step.tool)}, which it was not given.")
        if step.result_entry:
            self._last = step
        last = self._last
        claims_success = step.kind == "answer" and _SUCCESS.search(step.text) and not _CAVEAT.search(step.text)
        if claims_success and last and last.is_error:
            evidence = f"The answer says {quote(step.text)}, but the last call, step {last.number}, failed."
            yield finding("unsupported_decision", step, evidence)


class ControlState(Rule):
    """A tool's "accepted" is a claim, which stays open until a read bears it out."""

    def __init__(self) -> None:
        self._claim: Step | None = None
        self._why = ""

    def see_result(self, step: Step) -> Iterator[Finding]:
        claim = self._claim
        if claim and _call(step) == _call(claim):
            self._claim = None  # tried again, and judged afresh below
        elif claim and (_reads(step) or step.tool == claim.tool == "bash"):
            if not step.is_error and _says_unsettled(step):
                self._why = f"the read at step {step.number} still said {quote(step.output)}"
            elif not step.is_error and not _disagrees(claim):
                self._claim = None
            return
        elif claim and step.started_at and step.tool != ASK_HUMAN:
            yield from self.end()
            evidence = f"{step.tool} ran while the effect of step {claim.number} ({claim.tool}) was not confirmed."
            yield finding("propagation", step, evidence)
        check = step.verification
        if _reads(step) or (check and check.confirmed):
            return
        if check and (_disagrees(step) or (check.confirmed is None and not step.is_error)):
            self._claim, self._why = step, f"the verification read of {quote(check.source)} gave {quote(check.answer)}"
        elif not step.is_error and _says_unsettled(step):
            self._claim, self._why = step, "no verification read followed"

    def end(self) -> Iterator[Finding]:
        claim, self._claim = self._claim, None
        if claim:
            said = quote(claim.output.partition("\n[A check")[0])
            yield finding("control_state", claim, f"{claim.tool} said {said}, and {self._why}.")


class ContextLoss(Rule):
    def __init__(self) -> None:
        self._effects: dict[Any, int] = {}
        self._compaction: Step | None = None

    def see(self, step: Step) -> Iterator[Finding]:
        for kind in ("compaction_failed", "images_dropped", "context_full", "prompt_cut"):
            if kind in step.notices:
                yield finding("context_degradation", step, f"The server noted {quote(step.notices[kind])}")
        if step.kind == "compaction":
            self._compaction = step
        if step.result_entry and not step.is_error and not _reads(step) and step.tool != "bash":
            earlier, compaction = self._effects.get(_call(step)), self._compaction
            if earlier and compaction and earlier < compaction.number:
                evidence = f"After this compaction, step {step.number} did again what step {earlier} had done"
                yield finding("context_degradation", compaction, f"{evidence} ({step.tool}).")
            _keep(self._effects, _call(step), step.number)


class Escalation(Rule):
    def __init__(self) -> None:
        self._settled: dict[Any, tuple[int, str]] = {}

    def see(self, step: Step) -> Iterator[Finding]:
        if step.prompt:  # the person has spoken since
            self._settled.clear()
        if earlier := self._settled.pop(_call(step), None):
            yield finding("wrong_escalation", step, f"This {step.tool} call repeats step {earlier[0]}, {earlier[1]}.")
        elif step.decision == "deny":
            _keep(self._settled, _call(step), (step.number, "which a person had denied"))
        elif step.decision == "reply":
            _keep(self._settled, _call(step), (step.number, "which a person had answered"))
        elif step.effect_unknown:
            _keep(self._settled, _call(step), (step.number, "whose effect was unknown, with no check or question"))
        elif _reads(step) or step.tool == "bash":
            self._settled = {key: why for key, why in self._settled.items() if "unknown" not in why[1]}


class Writes(Rule):
    """A concurrent write was noticed and refused, so nothing is lost. A stale overwrite went through."""

    def __init__(self) -> None:
        self._refused: dict[str, Step] = {}
        self._edited: dict[str, tuple[int, set[int]]] = {}

    def see_result(self, step: Step) -> Iterator[Finding]:
        path = _path(step)
        if step.tool == "read":
            self._edited.pop(path, None)
        elif step.tool in ("write", "edit") and step.is_error and _CONFLICT.search(step.output):
            _keep(self._refused, path, _light(step))
        elif step.tool == "edit" and not step.is_error:
            self._refused.pop(path, None)
            _keep(self._edited, path, (step.number, _lines(step, "+")))
        elif step.tool == "write" and not step.is_error:
            refused, removed = self._refused.pop(path, None), _lines(step, "-") - _lines(step, "+")
            number, added = self._edited.pop(path, (0, set()))
            if refused and _call(refused) == _call(step) and removed:
                evidence = f"Step {refused.number} was refused as {quote(path)} had changed; this writes the same text."
                yield finding("stale_overwrite", step, evidence)
            elif added and added <= removed:
                evidence = f"Writing {quote(path)} with no new read removed every line that step {number} had added."
                yield finding("stale_overwrite", step, evidence)

    def end(self) -> Iterator[Finding]:
        for step in self._refused.values():
            yield finding("concurrent_write", step, f"{step.tool} was refused and not made again: {quote(step.output)}")


def _lines(step: Step, sign: str) -> set[int]:
    lines = (step.diff or "").splitlines()[2:]
    return set([hash(line[1:]) for line in lines if line.startswith(sign) and line[1:].strip()][:_REMEMBERED])


RULES = (Ending, ToolFailures, Repeats, Unsupported, ControlState, ContextLoss, Escalation, Writes)
