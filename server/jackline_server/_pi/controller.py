"""`pi.agent-controller`: Pi's verbs, carried out by the agent."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

import trio
from msgspec import Meta

from jackline_journal.entries import Image
from jackline_protocol._messages import Strict

from .._agent import Agent, Compacting, Prompt, Steering, Transcript
from .._hosting import Caller, Change, HostedSession, Service, ServiceError, Session, StateFeed, transactional
from .shapes import Json, ending, harmless

_STOPPING = "The server is stopping, or the session was removed. A stored run goes on when the server starts again."


class _PiImage(Image, kw_only=True):
    type: Literal["image"]


class PiMessage(Strict):
    message: str
    images: Annotated[list[_PiImage], Meta(max_length=100)] | None = None


class PiCompaction(Strict):
    custom_instructions: Annotated[str, Meta(max_length=2000)] | None = None


class Controller(Service):
    service_id = "pi.agent-controller"

    def __init__(self, session: Session) -> None:
        self._session = session
        self._agent = session.service(Agent)
        self._transcript = session.service(Transcript)
        self._waits: set[trio.Event] = set()
        self._draining = False

    async def prompt(self, caller: Caller, message: PiMessage) -> Json:
        """Answers when the run ends. The run does not end with the call."""
        return await self._operate(caller, lambda change: self._agent.prompt(caller, change, _prompt(message)))

    async def compact(self, caller: Caller, options: PiCompaction) -> Json:
        compacting = Compacting(options.custom_instructions or "")
        return await self._operate(caller, lambda change: self._agent.compact(change, compacting))

    @transactional
    async def steer(self, caller: Caller, change: Change, message: PiMessage) -> Json:
        """Words that come too late for a run start their own, since the client has cleared its editor."""
        prompt, run = _prompt(message), self._agent.current_state.run
        if run is not None and run.kind == "prompt":
            try:
                steered = await self._agent.steer(change, Steering(run.id, prompt.text, prompt.images))
                return {"accepted": True, "entryId": steered["inputId"], "error": None}
            except ServiceError as error:
                if error.code != "run_ended":
                    raise
        return await self.followUp(caller, change, message)

    @transactional
    async def followUp(self, caller: Caller, change: Change, message: PiMessage) -> Json:
        started = await self._agent.prompt(caller, change, _prompt(message))
        return {"accepted": True, "entryId": started["runId"], "error": None}

    @transactional
    async def requestAbort(self, change: Change, run_id: str) -> None:
        await self._agent.abort(change, run_id)

    async def on_drain(self) -> None:
        self._draining = True
        for wait in self._waits:
            wait.set()

    async def _operate(self, caller: Caller, start: Callable[[Change], Awaitable[dict[str, str]]]) -> Json:
        async with self._session.change() as change:
            if (progress := self._agent.current_state).busy:
                busy = "The session is busy, or waits for a person. Open it without a prompt to see or steer its run."
                return _outcome(progress.run.id if progress.run else None, "lane_busy", busy) | {"accepted": False}
            run_id = (await start(change))["runId"]
        if not await self._ended(run_id):
            return _outcome(run_id, "closed", _STOPPING)
        try:
            run = await self._agent.run(caller, run_id)
        except ServiceError as error:  # raising it would promise that nothing was done
            return _outcome(run_id, "operation_failed", f"The run ended, but its outcome cannot be read: {error}")
        if run["stopReason"] == "complete":
            return {"accepted": True, "operationId": run_id, "error": None}
        return _outcome(run_id, "operation_failed", ending(run["stopReason"], run["error"]))

    async def _ended(self, run_id: str) -> bool:
        wait, state = trio.Event(), self._transcript.state

        def is_over() -> bool:
            run = self._agent.current_state.run
            return run is None or run.id != run_id

        def look(_: object) -> None:
            if is_over():
                wait.set()

        StateFeed(state).observe(look)
        self._waits.add(wait)
        HostedSession.of(self._session).on_close[wait.set] = None
        try:
            if not (is_over() or self._draining or HostedSession.of(self._session).closed):
                await wait.wait()
        finally:
            StateFeed(state).ignore(look)
            self._waits.remove(wait)
            del HostedSession.of(self._session).on_close[wait.set]
        return is_over()


def _prompt(message: PiMessage) -> Prompt:
    return Prompt(message.message, [Image(data=each.data, mime_type=each.mime_type) for each in message.images or ()])


def _outcome(run_id: str | None, code: str, message: str) -> Json:
    return {"accepted": True, "operationId": run_id, "error": {"code": code, "message": harmless(message)}}
