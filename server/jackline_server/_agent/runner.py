"""The agent's loop. Each step reads where the journal stands, so a recovered run needs no code of its own."""

import logging
import re
from pathlib import Path

import msgspec
import trio

from jackline_protocol import _entries as e

from .. import _telemetry
from .._hosting.errors import ServiceError, log_failure
from .engines.driver import engine_turn
from .engines.turn import Engine
from .folds import stops
from .folds.progress import Input
from .folds.recovery import gives_up
from .folds.stops import Stop
from .loop import preamble
from .loop.compaction import compact
from .loop.model_retries import stop_for, take_turn
from .loop.tool_batch import Calls
from .models.base import ModelError
from .work import Ended, Paused, Work

log = logging.getLogger("jackline")

_FIRST_TOO_LONG = "The first request is never shortened: start a new session, or use a model with a larger window."
_ABOUT_IMAGES = re.compile("image|vision|multimodal|media", re.IGNORECASE)
_IMAGES_DROPPED = "The model refused an image, so those sent so far are left out of later requests."
_STILL_TOO_LONG = "Compaction cannot make it fit: send a shorter prompt, or use a model with a larger window."


class Runner:
    def __init__(self, work: Work, engine: Engine | None) -> None:
        self._work = work
        self._engine = engine

    async def step(self) -> None:
        """Start the next queued run, or take the one under way to its end or to the server's stop."""
        work = self._work
        if work.progress.run is None:
            await self._admit(next(queued for queued in work.progress.queue if queued.kind != "steer"))
            return
        with _telemetry.run(work.session.id, work.run.id) as span:
            stop = await self._run()
            _telemetry.run_ended(span, None if stop is None else stop.reason)

    async def _run(self) -> Stop | None:
        work = self._work
        work.begin_run()
        # Leaving this nursery ends what the run's tools left running, before anyone hears that the run is over.
        try:
            async with trio.open_nursery() as run_nursery:
                stop = await self._outcome(run_nursery)
                while stop is not None and stop.reason == "complete" and not await work.stop_listening():
                    stop = await self._outcome(run_nursery)
                run_nursery.cancel_scope.cancel()
        except Exception as error:
            log_failure("a run", error)
            stop = Stop("error", "The server met an unexpected error; its log says where.")
        if stop is not None:
            run = work.run
            await work.commit(lambda: stops.ending(work.progress, run, stop))
            log.info("run %s ended: %s", run.id, stop.reason)
        return stop

    async def _outcome(self, run_nursery: trio.Nursery) -> Stop | None:
        work = self._work
        try:
            workspace = work.runtime.workspace(work.settings)
            if self._engine is not None:
                return await self._with_engine(self._engine, workspace)
            with work.interruptible(by_drain=True):
                await work.runtime.tools_known()
            calls = Calls(work, workspace, run_nursery)
            fresh = await trio.to_thread.run_sync(preamble.build, work.settings, workspace, work.runtime.toolbox)
            if msgspec.structs.replace((await work.context()).preamble, id=0, time=0, run_id=None) != fresh:
                await work.record(fresh)
            while True:
                await (calls.advance() if work.run.calls else self._between_turns())
        except Ended as ended:
            return ended.stop
        except ModelError as failure:
            return stop_for(failure)
        except ServiceError as error:  # the model or the workspace is no longer what this server offers
            return Stop("error", error.message)
        except Paused:
            return None

    async def _with_engine(self, engine: Engine, workspace: Path) -> Stop:
        """Steering waits for the end of the engine's turn."""
        work = self._work
        if work.run.kind == "compact":
            await work.record(e.Notice(kind="nothing_to_compact", text="This agent looks after its own context."))
            return Stop("complete")
        while True:
            if work.run.finish != "stop":
                await engine_turn(work, engine, workspace)
            elif steering := work.progress.steering(work.run.id):
                work.check()
                await self._admit(steering[0])
            else:
                return Stop("complete")

    async def _between_turns(self) -> None:
        work, run = self._work, self._work.run
        steering = work.progress.steering(run.id)
        next_step = stops.after_answer(run, bool(steering))
        if isinstance(next_step, Stop) and not run.aborting:
            raise Ended(next_step)
        work.check()
        if stop := gives_up(run):
            raise Ended(stop)
        if run.kind == "compact":
            await self._compact_by_hand()
        elif stop := stops.out_of_turns(run, work.settings):
            raise Ended(stop)
        elif isinstance(next_step, e.Notice):
            await work.record(next_step)
        elif steering:
            await self._admit(steering[0])
        else:
            await self._compact_if_full()
            await self._take_turn()

    async def _admit(self, queued: Input) -> None:
        whole = await self._work.read(queued.entry)
        assert isinstance(whole, e.Queued)
        # It may have been withdrawn while it was read.
        await self._work.commit(lambda: admission(whole) if queued in self._work.progress.queue else [])

    async def _take_turn(self) -> None:
        work = self._work
        try:
            await take_turn(work)
        except ModelError as failure:
            if (
                failure.kind == "fatal"
                and _ABOUT_IMAGES.search(failure.raw or "")
                and (await work.context()).has_images
            ):
                await work.record(e.Notice(kind="images_dropped", text=_IMAGES_DROPPED))
            if failure.kind != "overflow":
                raise
            if work.run.overflowed or not await compact(work, "overflow"):
                context = await work.context()
                first = context.first_request.tokens if context.first_request else 0
                advice = _FIRST_TOO_LONG if 2 * first > context.estimate("", context.items) else _STILL_TOO_LONG
                raise Ended(
                    Stop("error", f"The conversation is too long for the model. {advice}", failure.raw)
                ) from None

    async def _compact_if_full(self) -> None:
        work, run = self._work, self._work.run
        window = await work.runtime.window(work.settings)
        if window is None or run.compaction_failed or run.compacted_at == run.turns:
            return
        if work.progress.context_tokens >= work.settings.compact_at * window:
            try:
                await compact(work, "threshold")
            except ModelError as failure:
                text = f"Compaction failed, and the context is unchanged. {failure.message}"
                await work.record(e.Notice(kind="compaction_failed", text=text))

    async def _compact_by_hand(self) -> None:
        work = self._work
        if work.run.compacted_at is None and not await compact(work, "manual", work.run.instructions):
            await work.record(e.Notice(kind="nothing_to_compact", text="The context has nothing to compact yet."))
        raise Ended(Stop("complete"))


def admission(queued: e.Queued) -> list[e.Entry]:
    """The entries by which an input takes effect."""
    if queued.kind == "compact":
        return [e.RunStart(run_id=queued.run_id, kind="compact", instructions=queued.text)]
    message = e.User(run_id=queued.run_id, input_id=queued.input_id, text=queued.text, images=queued.images)
    return [message] if queued.kind == "steer" else [e.RunStart(run_id=queued.run_id), message]
