"""Starting and ending a session's runs, one at a time. In between, the built-in loop or an engine does the work."""

import logging

import trio

from .. import _telemetry
from .._failures import log_failure
from .._hosting import ServiceError
from .._store import StoreError
from . import undoing
from .decisions import recovery, stops
from .decisions.stops import Stop
from .engines.driver import drive
from .engines.turn import Engine
from .loop.steps import loop
from .models.base import ModelError
from .run.clock import Ended, Paused
from .run.work import Work

log = logging.getLogger("jackline")

_RETRY_READ = 5.0  # seconds


class Runner:
    """Its task runs for as long as the session has a run under way or queued, and the server is not stopping."""

    def __init__(self, work: Work, engine: Engine | None) -> None:
        self.closing: str | None = None  # the run that has given its last answer, and takes no more steering
        self._work = work
        self._engine = engine
        self._stopped: trio.Event | None = None  # None while there is no task

    def wake(self, *, recovering: bool = False) -> None:
        if self._stopped is None and self._work.state.busy:
            stopped = self._stopped = trio.Event()
            self._work.session.spawn(lambda: self._work_off(recovering, stopped))

    async def drain(self) -> None:
        """Returns once the run under way has paused or ended."""
        self._work.clock.drain()
        if (stopped := self._stopped) is not None:
            await self._note_pause()  # now, since a tool may outlast the grace period
            await stopped.wait()

    async def _work_off(self, recovering: bool, stopped: trio.Event) -> None:
        work = self._work
        try:
            if recovering and not work.run.waits:  # one that waits was not cut off
                await self._note_recovery()
            while work.state.busy and not work.clock.draining:
                try:
                    await (self._start_next() if work.state.run is None else self._run())
                except StoreError as error:  # a failed read: the input stays queued
                    log_failure("the agent", error)
                    await trio.sleep(_RETRY_READ)
                except Exception as error:  # trying the same again could go on for ever, and repeat an engine's work
                    log_failure("the agent", error)
                    await self._give_up()
            if work.clock.draining:
                await self._note_pause()
        finally:
            self._stopped = None
            stopped.set()

    async def _give_up(self) -> None:
        state, journal = self._work.state, self._work.journal
        try:
            await journal.commit(lambda: stops.ending(state, state.current_run, stops.UNEXPECTED))
        except Exception as error:
            log_failure("ending a run", error)
            await journal.commit(lambda: stops.giving_up(state) if state.busy else [])

    async def _note_recovery(self) -> None:
        work = self._work
        place, entries = recovery.inventory(work.run, work.toolbox.tools)
        log.warning("session %r has the unfinished run %s: %s", work.session.id, work.run.id, place)
        await work.journal.commit(lambda: entries)

    async def _note_pause(self) -> None:
        await self._work.journal.commit(lambda: recovery.pausing(self._work.state.run))

    async def _start_next(self) -> None:
        await self._work.journal.admit(next(waiting for waiting in self._work.state.queue if waiting.kind != "steer"))

    async def _run(self) -> None:
        """Take the run under way to its end, or to the server's stop."""
        work, run = self._work, self._work.run
        with _telemetry.run(work.session.id, run.id) as span:
            work.clock.start()
            if (stop := await self._until_stopped()) is not None:
                await work.journal.commit(lambda: stops.ending(work.state, run, stop))
                log.info("run %s ended: %s", run.id, stop.reason)
            _telemetry.run_ended(span, None if stop is None else stop.reason)

    async def _until_stopped(self) -> Stop | None:
        """None if the run is left for the next server."""
        try:
            # Leaving this nursery ends what the run's tools left running, before anyone hears that the run is over.
            async with trio.open_nursery() as run_nursery:
                stop = await self._outcome(run_nursery)
                while stop is not None and stop.reason == "complete" and not await self._stop_listening():
                    stop = await self._outcome(run_nursery)
                run_nursery.cancel_scope.cancel()
        except Exception as error:
            log_failure("a run", error)
            return stops.UNEXPECTED
        return stop

    async def _outcome(self, run_nursery: trio.Nursery) -> Stop | None:
        work = self._work
        try:
            workspace = work.find_workspace()
            if work.run.kind == "undo":
                return await undoing.carry_out(work, workspace)
            if self._engine is not None:
                return await drive(work, self._engine, workspace)
            await loop(work, workspace, run_nursery)
        except Ended as ended:
            return ended.stop
        except ModelError as failure:
            return stops.for_failure(failure)
        except ServiceError as error:  # the model or the workspace is no longer what this server offers
            return Stop("error", error.message)
        except Paused:
            return None

    async def _stop_listening(self) -> bool:
        """Refuse steering for this run from now on. False if some has arrived, so that the run must go on."""
        work = self._work
        async with work.session.change():
            if work.run.aborting or not work.state.steering(work.run.id):
                self.closing = work.run.id
        return self.closing == work.run.id
