"""The agent's loop. Each step reads where the journal stands, so a recovered run needs no code of its own."""

import re
from pathlib import Path
from typing import NoReturn

import msgspec
import trio

from jackline_protocol import _entries as e

from ..folds import stops
from ..folds.recovery import gives_up
from ..folds.stops import Stop
from ..models.base import ModelError
from ..work import Ended, Work
from . import preamble
from .compaction import compact
from .model_retries import take_turn
from .tool_batch import ToolBatches

_FIRST_TOO_LONG = "The first request is never shortened: start a new session, or use a model with a larger window."
_ABOUT_IMAGES = re.compile("image|vision|multimodal|media", re.IGNORECASE)
_IMAGES_DROPPED = "The model refused an image, so those sent so far are left out of later requests."
_STILL_TOO_LONG = "Compaction cannot make it fit: send a shorter prompt, or use a model with a larger window."


class Loop:
    def __init__(self, work: Work) -> None:
        self._work = work

    async def run(self, workspace: Path, run_nursery: trio.Nursery) -> NoReturn:
        """Until a step raises `Ended`, `Paused` or `ModelError`."""
        work = self._work
        with work.interruptible(by_drain=True):
            await work.runtime.tools_known()
        batches = ToolBatches(work, workspace, run_nursery)
        fresh = await trio.to_thread.run_sync(preamble.build, work.settings, workspace, work.runtime.toolbox)
        if msgspec.structs.replace((await work.context()).preamble, id=0, time=0, run_id=None) != fresh:
            await work.record(fresh)
        while True:
            await (batches.advance() if work.run.calls else self._between_turns())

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
            await work.admit(steering[0])
        else:
            await self._compact_if_full()
            await self._take_turn()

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
