"""One session, as ACP's turns.

A run is followed for as long as it lasts, which can be several turns: a question in words ends the turn, and the next
prompt answers it.
"""

import asyncio
from contextlib import suppress

import acp
import anyio
from acp import schema
from anyio.abc import TaskGroup

import jackline
from jackline import events

from .._display.questions import DECISIONS, Decision, left_to_another, read_decision
from .._journal import entries_of
from .._prompter import Prompter
from .content import fenced
from .editor import Dismissed, Editor
from .history import History, ShownRun
from .lent_tools import LentTools
from .updates import Teller, ending, user_words

_Outcome = schema.StopReason | acp.RequestError
_STOP_REASONS: dict[str | None, schema.StopReason] = {
    "complete": "end_turn",
    "length": "max_tokens",
    "max_turns": "max_turn_requests",
    "budget": "max_turn_requests",
    "loop": "max_turn_requests",
    "aborted": "cancelled",
}


def failure(message: object) -> acp.RequestError:
    return acp.RequestError(-32603, str(message))


class EditorSession:
    def __init__(
        self,
        session: jackline.Session,
        prompter: Prompter,
        access: jackline.Access | None,
        editor: Editor,
        tasks: TaskGroup,
        workspace: str,
    ) -> None:
        self.session = session
        self.notes: list[str] = []  # for the next turn, since a new session has nowhere to show them
        self.lent = LentTools(session, access.identity if access else "local", self.notes)
        self._access = access
        self._editor = editor
        self._tasks = tasks
        self._workspace = workspace
        self._runs: dict[str, anyio.CancelScope] = {}  # those followed, oldest first
        self._telling, self._asking = anyio.Lock(), anyio.Lock()
        self._in_turn = self._cancelled = False
        self._outcome: asyncio.Future[_Outcome] | None = None
        self._reply: asyncio.Future[str] | None = None
        self._sent: events.Answered | None = None
        self._prompter, self._lending = prompter, anyio.CancelScope()
        tasks.start_soon(self._keep_lending)

    async def _keep_lending(self) -> None:
        with self._lending:
            await self._prompter.keep_lending()

    async def replay(self) -> History:
        """Show all that is stored, in order, that of the run under way included."""
        history = History(self._workspace)
        async for entry in entries_of(self.session):
            await self._editor.show(history.entry(entry))
        return history

    def follow(self, run_id: str, shown: ShownRun | None = None) -> None:
        self._runs[run_id] = anyio.CancelScope()
        shown = shown or ShownRun(Teller(run_id, self._workspace))
        self._tasks.start_soon(self._follow, self.session.run(run_id), shown, self._runs[run_id])

    async def aclose(self) -> None:
        """Stop showing. The runs go on."""
        for scope in (*self._runs.values(), self._lending):
            scope.cancel()
        self.lent.close()
        self._end_turn("cancelled")
        await self.session.aclose()

    async def prompt(self, text: str, images: list[bytes]) -> schema.StopReason:
        if self._in_turn:
            raise failure("A turn is under way. Wait for it or cancel it, then send this again.")
        self._in_turn, self._cancelled = True, False
        try:
            if self._reply is None or self._reply.done():
                await self._start(text, images)
            elif images:
                raise ValueError("the run waits for a reply, which cannot hold an image. Send it as text")
            else:
                self._reply.set_result(text)
            self._outcome = outcome = asyncio.Future[_Outcome]()
            if self._cancelled:  # while the prompt was on its way
                await self.cancel()
            elif self._reply is not None and not self._reply.done():  # an earlier run asked meanwhile
                self._end_turn("end_turn")
            ended = await outcome
            if self._cancelled:
                return "cancelled"
            if isinstance(ended, acp.RequestError):
                raise ended
            return ended
        finally:
            self._in_turn, self._outcome = False, None

    async def cancel(self) -> None:
        self._cancelled = True
        try:
            for run_id in reversed(list(self._runs)):  # or a queued one would start
                await self.session.run(run_id).abort()
        except jackline.JacklineError as error:
            await self._editor.say(f"The run may still be going: the abort was not confirmed ({error}).")
            self._end_turn("cancelled")

    async def _start(self, text: str, images: list[bytes]) -> None:
        while self.notes:
            await self._editor.say(self.notes.pop(0))
        async with await self.session.transcript() as transcript:
            if (busy := transcript.value["run"]) and busy["runId"] not in self._runs:
                await self._editor.say("Another client's run is under way. This prompt waits for it.")
        self.follow((await self._prompter.prompt(text, images)).id)

    def _end_turn(self, outcome: _Outcome) -> None:
        if self._outcome is not None and not self._outcome.done():
            self._outcome.set_result(outcome)

    async def _follow(self, run: jackline.Run, shown: ShownRun, scope: anyio.CancelScope) -> None:
        with scope, suppress(ConnectionError):  # the editor has gone
            async with self._telling, anyio.create_task_group() as questions:
                try:
                    outcome = await self._tell(run, shown, questions)
                except jackline.JacklineError as error:
                    outcome = failure(f"The run can no longer be followed: {error}")
                except ConnectionError:
                    outcome = "cancelled"
                questions.cancel_scope.cancel()
            del self._runs[run.id]
            if not self._runs and self._outcome is not None:
                self._end_turn(outcome)
            elif isinstance(outcome, acp.RequestError):
                await self._editor.say(str(outcome))

    async def _tell(self, run: jackline.Run, shown: ShownRun, questions: TaskGroup) -> _Outcome:
        asked: dict[str, anyio.CancelScope] = {}
        if shown.prompt is not None:
            await self._editor.show(user_words(shown.prompt))
        async for event in run.events():
            await self._editor.show(shown.event(event))
            match event:
                case events.Question(open=True):
                    asked[event.question_id] = anyio.CancelScope()
                    questions.start_soon(self._ask, event, shown.teller, asked[event.question_id])
                case events.Answered(question_id) if question_id in asked:
                    asked.pop(question_id).cancel()
                    if event != self._sent:
                        who = "Nobody answered in time." if event.by == "(server)" else "Another client answered first."
                        await self._editor.say(f"{who}\n\n{fenced(event.text or event.decision)}")
                case events.Notice("client_back"):  # which closes the question of that client's call
                    while asked:
                        asked.popitem()[1].cancel()
                case events.Finished(result):
                    break
        words = ending(result.stop_reason, result.error)
        refused = result.stop_reason == "blocked" and await self._was_refused(run)
        if (reason := "refusal" if refused else _STOP_REASONS.get(result.stop_reason)) is None:
            return failure(words)
        if reason not in ("end_turn", "cancelled"):
            await self._editor.say(words)
        return reason

    async def _was_refused(self, run: jackline.Run) -> bool:
        """A hook or a quota also blocks a run. Then its prompt stays in the context, which ACP's `refusal` denies."""
        newest = (await self.session.history(run_id=run.id, limit=1)).entries[-1]
        answer = newest.get("answer")
        return answer is not None and (await self.session.entry(answer)).get("finish") == "refused"

    async def _ask(self, question: events.Question, teller: Teller, unanswered: anyio.CancelScope) -> None:
        """`unanswered` is cancelled by an answer from any client."""
        with unanswered, suppress(ConnectionError):
            if notice := left_to_another(self._access, question.kind):
                await self._editor.say(notice)
                return
            if question.kind not in DECISIONS:
                await self._editor.say("The run waits for an answer that this version cannot give. Use another client.")
                return
            async with self._asking:
                try:
                    decision = await self._editor.ask_in_dialog(question, teller)
                except Dismissed:
                    await self.cancel()
                    return
                while decision is None or not await self._answer(question, decision):
                    decision = await self._ask_in_words(question)

    async def _ask_in_words(self, question: events.Question) -> Decision | None:
        await self._editor.ask_in_words(question)
        self._reply = asyncio.get_running_loop().create_future()
        self._end_turn("end_turn")
        try:
            return read_decision(question.kind, await self._reply)
        finally:
            self._reply = None

    async def _answer(self, question: events.Question, decision: Decision) -> bool:
        """Whether the question is closed now."""
        self._sent = events.Answered(question.question_id, decision.name.replace("-", "_"), decision.text or "")
        try:
            await self.session.answer(question.question_id, self._sent.decision, decision.text)
        except (jackline.JacklineError, ValueError) as error:
            if not (isinstance(error, jackline.ServerError) and error.code == "question_closed"):
                await self._editor.say(f"The answer is not confirmed: {error}")
                return False
        return True
