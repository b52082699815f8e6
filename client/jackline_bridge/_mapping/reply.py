"""A run's events, gathered into steps. Both protocols write their streams and their histories from this.

A step is what the model wrote, and then the calls that it made. The same run gives the same steps whether it is
followed live or read later, so a page can hold the first steps of an answer and be sent the rest.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jackline import RunResult, events

from .requests import Json
from .turns import Turn

_MAX_OUTPUT = 4000  # characters of a running tool's output


@dataclass
class Call:
    id: str
    tool: str
    arguments: Json
    question: events.Question | None = None  # the latest
    answer: events.Answered | None = None
    output: str = ""  # the end of it, while the tool runs
    result: events.ToolFinished | None = None


@dataclass
class Step:
    number: int  # from 1
    thinking: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)


class StepChanged(NamedTuple):
    what: Literal["begun", "withdrawn"]
    step: Step


class CallChanged(NamedTuple):
    what: Literal["made", "asked", "answered", "output", "result"]
    call: Call


Change = StepChanged | CallChanged | events.Text | events.Thinking | events.Notice


class Reply:
    def __init__(self, run_id: str, answerable: Container[str]) -> None:
        """`answerable` has the kinds of question that this reader may answer. The others are only notices to it."""
        self.run_id = run_id
        self.steps: list[Step] = []
        self.calls: dict[str, Call] = {}
        self.question: events.Question | None = None  # the open one
        self.result: RunResult | None = None
        self._answerable = answerable

    @classmethod
    def of(cls, turn: Turn, answerable: Container[str]) -> "Reply":
        reply = cls(turn.run_id, answerable)
        for event in turn.replay():
            list(reply.take(event))
        return reply

    @property
    def is_over(self) -> bool:
        """Whether the run has ended, or waits for this reader's answer."""
        return self.result is not None or self.question is not None

    def take(self, event: events.Event) -> Iterator[Change]:
        match event:
            case events.Text() | events.Thinking():
                yield from self._step_for_words()
                (self.steps[-1].text if isinstance(event, events.Text) else self.steps[-1].thinking).append(event.text)
                yield event
            case events.TextWithdrawn():
                yield from self._withdraw(len(event.text))
            case events.Notice():
                if event.kind in ("failed_attempt", "compaction"):  # a live reader may have had words from that call
                    yield from self._step_for_words()
                    if self.steps[-1].thinking and not self.steps[-1].text:
                        yield from self._withdraw(0)
                yield event
            case events.ToolStarted():
                yield from self._call(event.call_id, event.tool, event.arguments)
            case events.Question():
                yield from self._ask(event)
            case events.Answered():
                for call in self.calls.values():
                    if call.question is not None and call.question.question_id == event.question_id:
                        call.answer = event
                        yield CallChanged("answered", call)
            case events.ToolOutput() if event.call_id in self.calls:
                call = self.calls[event.call_id]
                call.output = (call.output + event.text)[-_MAX_OUTPUT:]
                yield CallChanged("output", call)
            case events.ToolFinished():
                yield from self._call(event.call_id, event.tool, {})  # a call that was refused has never started
                self.calls[event.call_id].result = event
                yield CallChanged("result", self.calls[event.call_id])
            case events.Finished():
                self.result = event.result

    def _begin_step(self) -> StepChanged:
        self.steps.append(Step(len(self.steps) + 1))
        return StepChanged("begun", self.steps[-1])

    def _step_for_words(self) -> Iterator[Change]:
        if not self.steps or self.steps[-1].calls:
            yield self._begin_step()

    def _withdraw(self, characters: int) -> Iterator[Change]:
        step = self.steps[-1]
        text = "".join(step.text)
        kept = text[: max(len(text) - characters, 0)]
        step.text, step.thinking = ([kept], step.thinking) if kept else ([], [])
        yield StepChanged("withdrawn", step)

    def _call(self, call_id: str, tool: str, arguments: Json) -> Iterator[Change]:
        if call_id not in self.calls or self.calls[call_id].result is not None:  # an id can return after a compaction
            if not self.steps:
                yield self._begin_step()
            call = self.calls[call_id] = Call(call_id, tool, arguments)
            self.steps[-1].calls.append(call)
            yield CallChanged("made", call)

    def _ask(self, question: events.Question) -> Iterator[Change]:
        is_mine = question.kind in self._answerable
        if is_mine and question.open:
            self.question = question
        yield from self._call(question.call_id, question.tool, question.arguments)
        if is_mine:
            call = self.calls[question.call_id]
            call.question, call.answer = question, None
            yield CallChanged("asked", call)
        elif question.open:
            yield events.Notice("waiting", f"The run waits for someone else to answer: {question.text}")


def wording(question: events.Question) -> str:
    """A verdict is worded so that approving means running the tool, as it does for every other approval."""
    if question.kind == "verdict":
        return f"{question.tool} was cut off, and it is unknown whether it took effect. Run it again?"
    return question.text


def decision_for(kind: str, approved: bool) -> str:
    if kind == "verdict":
        return "not_done" if approved else "go_on"
    return "allow" if approved else "deny"


def is_approval(answer: events.Answered) -> bool:
    return answer.decision.startswith("allow") or answer.decision == "not_done"


def failure(result: RunResult) -> str:
    return result.error or f"The run ended early ({result.stop_reason})."
