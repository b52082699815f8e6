"""Tasks that are kept for the next call, since to start and end a trio task costs as much as a whole read does."""

import contextvars
from collections.abc import Awaitable, Callable

import trio
from trio.lowlevel import Abort, Task

_MOST_IDLE = 256


class Workers:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._idle: dict[Task, None] = {}
        self._given: dict[Task, Callable[[], Awaitable[None]]] = {}

    def start_soon(self, job: Callable[[], Awaitable[None]]) -> None:
        """As the nursery's own. The job gets a copy of the caller's context, so nothing passes on to the next job."""
        if not self._idle:
            return self._nursery.start_soon(self._work, job)
        task, _ = self._idle.popitem()
        task.context, self._given[task] = contextvars.copy_context(), job
        trio.lowlevel.reschedule(task)

    async def _work(self, first: Callable[[], Awaitable[None]]) -> None:
        task = trio.lowlevel.current_task()

        def on_cancel(_: object) -> Abort:
            del self._idle[task]
            return Abort.SUCCEEDED

        await first()
        del first  # an idle worker must not keep the job's connection in memory
        while len(self._idle) < _MOST_IDLE:
            self._idle[task] = None
            await trio.lowlevel.wait_task_rescheduled(on_cancel)
            await self._given.pop(task)()
