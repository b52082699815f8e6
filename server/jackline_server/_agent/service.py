"""The agent service: what clients may ask of a session.

It owns the agent's state, and folds each commit into it. A method only decides which entries to add. The runner, which
each commit wakes, does the work.
"""

import base64
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
import trio
from msgspec import Meta

from jackline_journal import entries as e
from jackline_journal.entries import typed
from jackline_protocol._messages import Strict
from jackline_protocol._services import AGENT

from .._hosting import (
    Access,
    Caller,
    Change,
    HostedSession,
    PendingChange,
    Service,
    ServiceError,
    Session,
    for_members,
    over_limit,
    read,
    transactional,
)
from .._store.journal import Summary, Want
from .._world import new_id
from .decisions import approvals, client_calls, recovery, stops
from .decisions.inputs import admission
from .engines.turn import Engine
from .loop import capture
from .run.loans import Loan
from .run.work import Work
from .runner import Runner
from .runtime import Runtime
from .settings import AgentSettings, invalid, on_the_wire
from .state.agent_state import AgentState, WaitingInput
from .transcript.service import Transcript
from .undoing import Changes

_NAME_LENGTH = 60
_CHECKPOINT_VERSION = 3
_FACTS_OF_AN_END = ("stopReason", "error", "rawError", "rawStopReason", "provider", "model", "usage", "output")
_DraftId = Annotated[str, Meta(pattern=r"^[0-9a-f]{1,64}$")]
_Images = Annotated[list[e.Image], Meta(max_length=100)]
_Label = Annotated[str, Meta(max_length=200)]
_REWOUND = "An earlier message is replaced. The model no longer sees it or what followed it. What tools did stays done."


class Prompt(Strict):
    text: str
    images: _Images = []
    output_schema: dict[str, Any] | None = None
    labels: Annotated[dict[_Label, _Label], Meta(max_length=16)] = {}
    replaces: str | None = None  # a run's id


class Steering(Strict):
    run_id: str
    text: str
    images: _Images = []


class Answering(Strict):
    question_id: str
    decision: str
    text: Annotated[str, Meta(max_length=100_000)] = ""


class Compacting(Strict):
    instructions: Annotated[str, Meta(max_length=2000)] = ""


class Undoing(Strict):
    run_id: str | None = None


class ChangesQuery(Undoing):
    start: Annotated[int, Meta(ge=0)] = 0
    diffs: bool = True


class Agent(Service):
    service_id = AGENT

    def __init__(self, runtime: Runtime, engine: Engine | None, session: Session) -> None:
        self._runtime = runtime
        self._engine = engine
        self._session = session
        self._view = session.service(Transcript).view
        self._is_open = False
        self._start_from(AgentState())

    def _start_from(self, state: AgentState) -> None:
        self._state = state
        self._work = Work(self._runtime, self._session, state, self._view.live)
        self._runner = Runner(self._work, self._engine)
        self._changes = Changes(self._work)

    @property
    def current_state(self) -> AgentState:
        return self._state

    @property
    def settings(self) -> AgentSettings:
        return self._work.settings

    @property
    def work(self) -> Work:
        return self._work

    @for_members(guests=True)
    @transactional
    async def prompt(self, caller: Caller, change: Change, prompt: Prompt, loan: Loan | None = None) -> dict[str, str]:
        """`loan` is the environment of the run's commands. It is never stored, and a repeat may give another."""
        if loan is not None and not self._takes(loan, caller):
            loan = None
        if prompt.output_schema is not None:
            await self._runtime.check_output(prompt.output_schema, caller.identity)
        self._check_input(prompt.text, prompt.images)
        if self._state.first_request is None and (name := _name_from(prompt.text)):
            self._session.suggest_name(change, name)
        if prompt.replaces is not None:
            change.append(await self._rewind_before(prompt.replaces))
        return self._add_run(change, "prompt", prompt, loan)

    @read
    def lend(self, caller: Caller, run_id: str, loan: Loan) -> None:
        """Give a run the environment of its prompt again, if this server does not have it."""
        if self._takes(loan, caller):
            self._work.loans.renew(run_id, loan)

    def _takes(self, loan: Loan, caller: Caller) -> bool:
        """A member's session takes none, since its owner could read it."""
        if caller.grant is None or caller.grant.role != "operator" or caller.grant.session_id is not None:
            raise ServiceError("forbidden", "only an operator of the whole server may lend an environment")
        loan.check()
        return self._work.member is None

    def _guard_loan(self, change: Change, run_id: str | None) -> None:
        """A member whose words reach a run could have it print its environment."""
        by_member = isinstance(change, PendingChange) and change.by_member
        if by_member and run_id is not None and (notice := self._work.loans.revocation(run_id)):
            change.append(notice)

    @for_members
    @transactional
    async def compact(self, change: Change, options: Compacting | None = None) -> dict[str, str]:
        return self._add_run(change, "compact", Prompt(options.instructions if options else ""))

    @for_members(guests=True)
    @transactional
    async def steer(self, change: Change, steering: Steering) -> dict[str, str]:
        self._check_input(steering.text, steering.images)
        run, run_id = self._state.run, steering.run_id
        target = run if run is not None and run.id == run_id else self._queued_run(run_id)
        if target is None:
            await self._end_of(run_id)
        if target is None or run_id == self._runner.closing or (run is not None and target is run and run.aborting):
            raise ServiceError("run_ended", "that run has ended; send a new prompt")
        if target.kind != "prompt":
            raise invalid(f"{'an undo' if target.kind == 'undo' else 'a compaction'} cannot be steered")
        self._check_room()
        self._guard_loan(change, run_id)
        input_id = new_id(8)
        change.append(
            e.Queued(run_id=run_id, input_id=input_id, kind="steer", text=steering.text, images=steering.images)
        )
        return {"inputId": input_id}

    @for_members(guests=True)
    @transactional
    def withdraw(self, change: Change, input_id: str) -> None:
        if (queued := self._state.queued(input_id)) is None:
            raise ServiceError("input_not_found", "no input with that id waits; it may have been taken already")
        if queued.kind == "steer":
            change.append(e.Dropped(run_id=queued.run_id, input_id=input_id, reason="withdrawn"))
        else:
            self._drop(change, queued)

    @for_members(guests=True)
    @transactional
    async def abort(self, change: Change, run_id: str) -> dict[str, Any]:
        run = self._state.run
        if run is not None and run.id == run_id:
            if not run.aborting:
                change.append(e.AbortRequested(run_id=run_id))
            return {"runId": run_id, "status": "running", "stopReason": None}
        if queued := self._queued_run(run_id):
            self._drop(change, queued)
            return {"runId": run_id, "status": "ended", "stopReason": "aborted"}
        return {"runId": run_id, "status": "ended", "stopReason": (await self._end_of(run_id)).stop_reason}

    @for_members(guests=True)
    @transactional
    def answer(self, access: Access, change: Change, answering: Answering) -> None:
        question = self._state.open_question
        if question is None or question.question_id != answering.question_id:
            raise ServiceError("question_closed", "that question is not open; someone else may have answered it")
        if access.role == "member" and access.session_id is not None and question.kind != "question":
            raise ServiceError("forbidden", "a guest may only reply to the model's questions; this is the owner's")
        if answering.decision not in (decisions := approvals.DECISIONS[question.kind]):
            raise invalid(f"the decision for this {question.kind} is one of: {', '.join(decisions)}")
        if question.kind == "question" and not answering.text.strip():
            raise invalid("a reply needs a text")
        try:
            text = approvals.text_of(question, answering.decision, answering.text)
        except ValueError as error:
            raise invalid(str(error)) from None
        self._guard_loan(change, question.run_id)
        change.append(approvals.answer(question, answering.decision, text, by=access.principal))

    @for_members
    @transactional
    async def configure(self, caller: Caller, change: Change, settings: dict[str, Any]) -> dict[str, Any]:
        """A run under way keeps its preamble, and takes the rest from its next step."""
        if "workspace" in settings and self._state.busy:
            raise invalid("the workspace cannot change while a run is under way or queued")
        if checked := await self._runtime.check_from(settings, caller.identity, self._work.member):
            change.append(e.Config(settings=checked))
        in_force, tools = self._runtime.settings_of(self._work.member, self._state.settings | checked)
        # With whole declarations, or sending this back would turn a client's tool into the server's of that name.
        return on_the_wire(in_force) | ({} if tools is None else {"tools": tools})

    @for_members
    @transactional
    async def undo(self, change: Change, undoing: Undoing) -> dict[str, str]:
        """Start a run that takes back the changes to files of the run named, or else of the latest that made any."""
        if self._state.busy:
            raise ServiceError("session_busy", "a run is under way or queued; wait for it or abort it, and then undo")
        if self.settings.approve == "none":
            raise ServiceError("forbidden", "this session may only read (approve is none), and an undo changes files")
        if (undone := await self._run_with_changes(undoing.run_id)) is None:
            raise ServiceError("nothing_to_undo", "no run of this session has changed a file")
        await self._changes.check_undo(undone, self._work.find_workspace())
        change.append(e.RunStart(run_id=(run_id := new_id(8)), undoes=undone))
        return {"runId": run_id, "undoes": undone}

    @for_members
    @read
    async def changes(self, caller: Caller, query: ChangesQuery) -> dict[str, Any]:
        """A page of the files that a run changed. With none named, `runId` is the latest that changed any, or null."""
        if (run_id := await self._run_with_changes(query.run_id)) is None:
            return {"runId": None, "changes": [], "more": False}
        async with caller.large_response():
            return {"runId": run_id} | await self._changes.page(run_id, query.start, diffs=query.diffs)

    async def _run_with_changes(self, run_id: str | None) -> str | None:
        if run_id is None:
            return await self._changes.last_run()
        if not self._queued_run(run_id) and (self._state.run is None or self._state.run.id != run_id):
            await self._end_of(run_id)
        return run_id

    @for_members(guests=True)
    @read
    async def run(self, caller: Caller, run_id: str) -> dict[str, Any]:
        state = self._state
        blank = dict.fromkeys(_FACTS_OF_AN_END)
        report = {"runId": run_id, "status": "queued", "text": "", **blank}
        if (run := state.run) is not None and run.id == run_id:
            return report | {
                "status": state.status,
                "provider": run.provider,
                "model": run.model,
                "usage": run.usage,
            }
        if self._queued_run(run_id):
            return report
        async with caller.large_response():
            end = await self._end_of(run_id)
            answer = None if end.answer is None else await self._work.journal.entry(end.answer)
        facts = {key: value for key, value in msgspec.to_builtins(end).items() if key in blank}
        return report | facts | {"status": "ended", "text": answer.text if isinstance(answer, e.Assistant) else ""}

    @for_members
    @read
    def overrides(self) -> dict[str, Any]:
        """The session's own settings as they are stored, so with the whole declarations of clients' tools."""
        return self._state.settings

    @for_members
    @read
    async def events(self, caller: Caller, draft_id: _DraftId) -> list[dict[str, Any]] | None:
        """A model call's raw events. Null if they were not captured, or are no longer kept."""
        async with caller.large_response():
            return await trio.to_thread.run_sync(capture.load, self._session.folder, draft_id)

    def save_checkpoint(self) -> Any:
        return {"version": _CHECKPOINT_VERSION, "state": self._state}

    def load_checkpoint(self, checkpoint: Any) -> None:
        if checkpoint["version"] != _CHECKPOINT_VERSION:
            raise ValueError("a checkpoint of another version")
        self._start_from(msgspec.convert(checkpoint["state"], AgentState))

    async def on_open(self) -> None:
        state = self._state
        if state.busy and (state.inherited or self._session.restored):
            async with self._session.change() as change:
                for entry in recovery.close_inherited(state):
                    change.append(entry)
        await self._view.open(state, self.settings, self._runtime.known_window(self.settings))
        self._is_open = True
        self._summarise()
        if state.busy and not (state.run is not None and state.run.waits):
            self._work.loans.expect_renewals()
        self._runner.wake(recovering=state.run is not None)

    def on_entries(self, entries: Sequence[dict[str, Any]]) -> None:
        own = list(e.typed(entries))
        for entry in own:
            self._state.apply(entry)
        if self._is_open and not all(type(entry) is e.Draft for entry in own):  # a draft only matters after a crash
            self._summarise()
            self._work.desk.follow(self._state.run)
            self._work.loans.follow()
            self._work.journal.follow(own)
            self._work.clock.notice_change()
            self._runner.wake()
            self._view.show(entries, own, self._state, self.settings, self._runtime.known_window(self.settings))

    async def on_drain(self) -> None:
        self._work.desk.changed.notify()
        await self._runner.drain()

    def _summarise(self) -> None:
        state = self._state
        wants = tuple(Want(offer.principal, call.request.name) for call, offer in client_calls.on_offer(state.run))
        summary = Summary(state.status, state.last_stop_reason, wants, state.waiting_since)
        HostedSession.of(self._session).summarise(summary)

    async def _rewind_before(self, run_id: str) -> e.Rewind:
        if self._engine is not None:
            raise invalid("this server hosts another agent, which keeps its own context, so no run can be replaced")
        if self._state.busy:
            raise ServiceError("session_busy", "a run is under way or queued; abort it or wait for it first")
        entries, _ = await self._session.history(run_id=run_id, types=["user"], limit=1)
        if (message := next(typed(entries), None)) is None:
            raise ServiceError("run_not_found", "the model was never given a prompt of a run with that id")
        if not self._state.can_rewind(message.id):
            raise ServiceError("run_summarised", "that message is now part of a summary; send a new one, or fork")
        tokens_after = (await self._work.journal.context()).estimate_rewound(message.id)
        return e.Rewind(to=message.id, text=_REWOUND, tokens_after=tokens_after)

    def _add_run(
        self, change: Change, kind: Literal["prompt", "compact"], prompt: Prompt, loan: Loan | None = None
    ) -> dict[str, str]:
        if self._engine is None:
            self._runtime.provider(self.settings)
        self._check_room()
        run_id = new_id(8)
        queued = e.Queued(
            run_id=run_id,
            input_id=run_id,
            kind=kind,
            text=prompt.text,
            images=prompt.images,
            output_schema=prompt.output_schema,
            labels=prompt.labels,
            has_environment=loan is not None,
        )
        if loan is not None:
            self._work.loans.offer(run_id, loan)
        for entry in [queued] if self._state.busy else admission(queued):
            change.append(entry)
        return {"runId": run_id}

    def _drop(self, change: Change, queued: WaitingInput) -> None:
        for entry in stops.dropping(self._state, queued, stops.ABORTED):
            change.append(entry)

    def _queued_run(self, run_id: str) -> WaitingInput | None:
        queued = self._state.queued(run_id)
        return queued if queued is not None and queued.kind != "steer" else None

    async def _end_of(self, run_id: str) -> e.RunEnd:
        entries, _ = await self._session.history(run_id=run_id, types=["run_end"], newest_first=True, limit=1)
        end = next(typed(entries), None)
        if not isinstance(end, e.RunEnd):
            raise ServiceError("run_not_found", "this session has no run with that id")
        return end

    def _check_room(self) -> None:
        if len(self._state.queue) >= (limit := self._runtime.settings.max_queued):
            raise over_limit("too many inputs wait in this session", "max_queued", limit)

    def _check_input(self, text: str, images: list[e.Image]) -> None:
        limit = self._runtime.settings.max_prompt_bytes
        if len(text.encode()) + sum(len(image.data) for image in images) > limit:
            raise over_limit("the prompt is too large", "max_prompt_bytes", limit)
        if not text.strip() and not images:
            raise invalid("the text is empty")
        try:
            for image in images:
                base64.b64decode(image.data, validate=True)[0]
        except (ValueError, IndexError):
            raise invalid("an image's data must be base64, with no prefix or line breaks") from None


def _name_from(text: str) -> str:
    name = " ".join("".join(c if c.isprintable() else " " for c in text.lstrip()[: 4 * _NAME_LENGTH]).split())
    return name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 1] + "…"
