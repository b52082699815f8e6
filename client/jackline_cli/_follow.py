"""Following a run to its end, or until it needs a person who is not here."""

import math
import signal
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NoReturn, TypeVar

import anyio
import msgspec

import jackline
from jackline import events
from jackline_journal import entries as e
from jackline_journal._reading import read_entry, read_questions
from jackline_journal._transcript import TranscriptState, waits_for_client

from ._connecting import command_line, telling_resolutions
from ._display.printer import Printer
from ._display.questions import Decision, Terminal, decisions_for, describe, left_to_another
from ._exits import Exit, Failure
from ._terminal import note, print_json

T = TypeVar("T")
SCRIPTED = "The model is scripted: it plays a file, and no real model answers."
_OTHERS_PATIENCE = 3  # seconds: the run ahead may be unattended too, and about to be answered
_DECLINING = {
    "approval": Decision(
        "deny", "This run is unattended, so nobody can approve it. Do without it, or stop and say why."
    ),
    "question": Decision(
        "reply", "This run is unattended, so nobody can answer. Decide yourself, or stop and say why."
    ),
    "verdict": Decision("go-on"),
}


async def first_of(*jobs: Callable[[], Awaitable[T]]) -> T:
    """The result or the error of the first job to end. The others are cancelled."""
    results: list[T] = []
    errors: list[Exception] = []

    async def run(job: Callable[[], Awaitable[T]]) -> None:
        try:
            results.append(await job())
        except Exception as error:
            errors.append(error)
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for job in jobs:
            tasks.start_soon(run, job)
    if errors:
        raise errors[0]
    return results[0]


@dataclass
class Follower:
    client: jackline.Client
    session: jackline.Session
    server: str | None
    terminal: Terminal | None
    as_json: bool
    timeout: float
    typed: bool = False  # the run gives a typed result, which stdout then holds in place of the text
    unattended: bool = False
    replayed: bool = False  # an earlier command with the same key began the run

    def __post_init__(self) -> None:
        self._printer = Printer(streaming=not (self.as_json or self.typed))
        self._printed: defaultdict[str, anyio.Event] = defaultdict(anyio.Event)  # by question id
        self._interrupted = anyio.Event()

    async def follow(self, start: Callable[[], Awaitable[jackline.Run]], *, after_question: str | None = None) -> Exit:
        """Ctrl-C is caught before `start`, so that it cannot leave a run behind that the user meant to stop."""

        async def main() -> Exit:
            run = await start()
            async with await self.session.transcript() as transcript:
                if transcript.value.get("scripted"):
                    note(SCRIPTED)
                try:
                    status = await first_of(
                        partial(self._print_events, run, after_question),
                        partial(self._attend, run, transcript),
                        partial(self._abort_on_interrupt, run),
                        self.watch_link,
                    )
                except BrokenPipeError:
                    if self.unattended:  # or its next question would wait for ever
                        await run.abort()
                    raise
            if self.unattended and status == Exit.WAITING:  # or it would go on later, with nobody to decline for it
                await run.abort()
                note("Only someone else can answer that, so this command's run is aborted.")
            return status

        aborting = (signal.SIGINT, signal.SIGTERM) if self.unattended else (signal.SIGINT,)
        with anyio.open_signal_receiver(*aborting) as signals, self._tidy():
            return await first_of(main, partial(self._count_interrupts, signals))

    async def detach(self, run: jackline.Run) -> Exit:
        if self.as_json:
            self._print_result(await run.status())
        else:
            print(self.session.id)
        return Exit.COMPLETE

    async def answer(self, question: e.Question, decision: Decision) -> None:
        with telling_resolutions(self.client, "the answer"):
            await self.session.answer(question.question_id, decision.name.replace("-", "_"), decision.text)

    @contextmanager
    def _tidy(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            if self.unattended:
                note("The output was closed. The run is aborted, unless it had ended.")
            else:
                note(f"The output was closed. If the run has not ended, `{self._command('abort')}` stops it.")
            raise
        except (Failure, jackline.JacklineError):
            self._printer.end_line()
            raise

    async def _print_events(self, run: jackline.Run, skip_to: str | None) -> Exit:
        async for event in run.events():
            if isinstance(event, events.Finished):
                self._printer.show(event)
                return self._conclude(event.result)
            if skip_to is None:
                self._printer.show(event)
                if isinstance(event, events.Notice) and event.kind == "no_client":
                    note(f"It goes on when such a client connects. Ctrl-C or `{self._command('abort')}` stops it.")
            if isinstance(event, events.Question):
                self._printed[event.question_id].set()
                skip_to = None if event.question_id == skip_to else skip_to
        raise Failure("the run's events ended before the run did")

    def _conclude(self, result: jackline.RunResult) -> Exit:
        if self.as_json:
            self._print_result(result)
        elif self.typed and result.stop_reason == "complete":
            print_json(result.output)
        if result.stop_reason != "complete":
            untold = result.error not in (None, self._printer.last_notice)
            note(f"The run ended: {result.stop_reason}." + (f" {result.error}" if untold else ""))
        return Exit.for_stop_reason(result.stop_reason)

    def _print_result(self, result: jackline.RunResult, **more: object) -> None:
        fields = msgspec.to_builtins(result)
        wanted = {name: fields[name] for name in ("runId", "stopReason", "text", "error", "usage")}
        if self.typed:
            wanted["output"] = result.output
        print_json({"sessionId": self.session.id, **wanted, "replayed": self.replayed, **more})

    async def _attend(self, run: jackline.Run, transcript: jackline.Subscription) -> Exit:
        """Deal with this run's questions, and with those of a run that it is queued behind."""
        told_of_queue = was_held_up = False
        state: TranscriptState
        async for state in transcript:
            queued = any(item["runId"] == run.id and item["kind"] != "steer" for item in state["queue"])
            if queued and state["run"] and not told_of_queue:
                told_of_queue = True
                note("The session is busy, so the prompt waits its turn.")
            is_held_up = queued and waits_for_client(state)
            if is_held_up and not was_held_up:
                note(
                    f"The run ahead waits for a client that serves its tool. `{self._command('abort')}` stops that run."
                )
            was_held_up = is_held_up
            waiting = [question for question in read_questions(state) if queued or question.run_id == run.id]
            if waiting and not await first_of(
                partial(self._put, run, waiting[0], state), partial(_until_closed, transcript, waiting[0])
            ):
                if self.as_json:
                    ids = {question.id for question in waiting}
                    self._print_result(
                        await run.status(), questions=[each for each in state["questions"] if each["id"] in ids]
                    )
                if not (self.unattended or left_to_another(self.client.access, waiting[0].kind)):
                    choices = "|".join(decisions_for(waiting[0]) or ["DECISION"]).replace("reply", "reply TEXT")
                    note(f"The run waits for a person: {self._command('answer')} {choices}")
                return Exit.WAITING
        raise Failure("the session was closed")

    async def _put(self, run: jackline.Run, question: e.Question, state: TranscriptState) -> bool:
        """Returns only if nobody here will answer."""
        if question.run_id == run.id:
            await self._printed[question.question_id].wait()  # so that the text before it comes first
        if any(each["id"] == question.id and each.get("clipped") for each in state["questions"]):
            whole = read_entry(await self.session.entry(question.id))
            question = whole if isinstance(whole, e.Question) else question
        note(describe(question))
        if notice := left_to_another(self.client.access, question.kind):
            note(notice)
            if self.terminal:  # someone is here, who can wait for that answer
                await anyio.sleep_forever()
            return False
        if self.unattended and question.run_id == run.id and (declining := _DECLINING.get(question.kind)):
            note(f"Nobody attends this run, so the answer is: {declining.name}.")
            if await self._decide(question, declining):
                await anyio.sleep_forever()
        elif self.unattended:
            await anyio.sleep(_OTHERS_PATIENCE)
        while decision := await self.terminal.ask(question) if self.terminal else None:
            if await self._decide(question, decision):
                await anyio.sleep_forever()
        return False

    async def _decide(self, question: e.Question, decision: Decision) -> bool:
        """Returns False if the person must be asked again."""
        # Shielded: the question closes before the response comes, and a loser must still be told.
        with anyio.move_on_after(self.timeout, shield=True):
            try:
                await self.answer(question, decision)
            except jackline.ServerError as error:
                if error.code == "service_invalid_value":
                    note(f"Not taken: {error.message}.")
                    return False
                if error.code != "question_closed":
                    raise
                note("Someone else answered first.")
        return True

    async def _count_interrupts(self, signals: AsyncIterator[signal.Signals]) -> Exit:
        by_key = await anext(signals) == signal.SIGINT
        self._printer.aside("Aborting the run." + " Press Ctrl-C again to leave without waiting." * by_key)
        self._interrupted.set()
        await anext(signals)
        self._printer.end_line()
        note(f"The run may still be going. `{self._command('abort')}` stops it.")
        return Exit.ABORTED

    async def _abort_on_interrupt(self, run: jackline.Run) -> Exit:
        await self._interrupted.wait()
        await run.abort()
        await anyio.sleep_forever()
        return Exit.ABORTED

    async def watch_link(self) -> NoReturn:
        """Raises `Failure` once the server has been gone for too long."""
        with anyio.CancelScope() as patience:
            async for link in self.session.connection:
                if link.status == "reconnecting" and patience.deadline == math.inf:
                    self._printer.aside(f"The link dropped ({link.reason}). Reconnecting.")
                    patience.deadline = anyio.current_time() + self.timeout
                elif link.status == "connected":
                    patience.deadline = math.inf
            await anyio.sleep_forever()  # closed for good: the events say why
        raise Failure(
            f"the server has been gone for {self.timeout:g} s, so how the run ends is unknown. "
            "It is stored, and goes on when the server is back.",
            Exit.UNKNOWN,
        )

    def _command(self, name: str) -> str:
        return command_line(name, self.server, self.session.id)


async def _until_closed(transcript: jackline.Subscription, question: e.Question) -> bool:
    async for state in transcript:
        if all(other.question_id != question.question_id for other in read_questions(state)):
            break
    return True
