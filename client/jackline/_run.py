"""One run of the agent: following it, waiting for it, and stopping it."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from msgspec.structs import replace

from jackline_journal._transcript import unfinished_runs
from jackline_protocol._services import AGENT

from ._arguments import ImageSource, given, wire_input
from ._attached import Attached
from ._errors import ServerError, parse_result
from ._records import FileChange, RunResult
from ._run_events import RunEvents
from ._typed import as_type
from .events import Event


class Run:
    """A run belongs to the server. It goes on whatever happens to this object, its link or its program."""

    def __init__(self, session: Attached, run_id: str, output: Any = None) -> None:
        self._output = output
        self._session = session
        self._id = run_id

    def __repr__(self) -> str:
        return f"<Run {self._id}>"

    @property
    def id(self) -> str:
        return self._id

    def events(self, *, after: str | None = None) -> AsyncIterator[Event]:
        """The run's events from its start, ending with `Finished`. It waits through any outage.

        With an event's `cursor` as `after`, they go on from that event, in any process.
        You may leave the loop at any point. Cancelling a step loses nothing: the same iterator goes on from there.
        """
        return RunEvents(self._session, self._id, self._ask_patiently, after)

    async def wait(self) -> RunResult:
        """Wait, through any outage, until the run ends. Cancelling it does not stop the run."""
        version, asked_at = 0, None
        while True:
            version, state = await self._session.transcript_after(version)
            if state["lastEntry"] == asked_at or self._id in unfinished_runs(state):
                continue
            asked_at = state["lastEntry"]
            if (result := await self._ask_patiently()).status == "ended":
                return result

    async def status(self) -> RunResult:
        """Where the run stands now, with its typed result as JSON. A read."""
        return _result(await self._session.read(AGENT, "run", self._id))

    async def abort(self, *, key: str | None = None) -> None:
        """Stop the run, or drop it from the queue. `wait` tells how it ended. A change."""
        await self._session.change(AGENT, "abort", self._id, key=key)

    async def steer(self, text: str, *, images: Sequence[ImageSource] = (), key: str | None = None) -> str:
        """Add words for the model's next turn; `run_ended` if too late. Returns the id for `withdraw`. A change."""
        steering = {"runId": self._id, **wire_input(text, images)}
        return str((await self._session.change(AGENT, "steer", steering, key=key))["inputId"])

    async def changes(self, *, diffs: bool = True) -> list[FileChange]:
        """The files that the run has changed so far, by path. `no_checkpoint` if that is not known. A read."""
        self._session.calls.context.require_tool_service("changes and undo")
        found: list[FileChange] = []
        while True:
            query = {"runId": self._id, "start": len(found), "diffs": diffs}
            page = parse_result(await self._session.read(AGENT, "changes", query), dict)
            found += parse_result(page.get("changes"), list[FileChange])
            if not (page.get("more") and page["changes"]):
                return found

    async def undo(self, *, key: str | None = None) -> "Run":
        """Take back the run's changes to files. `undo_conflict` if one has changed since: then none is. A change.

        It waits until the files are restored, and returns the undo, which is a run that can be undone in turn.
        Cancelling the wait does not stop the undo.
        """
        self._session.calls.context.require_tool_service("changes and undo")
        undo = Run(self._session, (await self._session.change(AGENT, "undo", {"runId": self._id}, key=key))["runId"])
        if (result := await undo.wait()).stop_reason != "complete":
            raise ServerError("undo_failed", result.error or f"the undo ended as {result.stop_reason}")
        return undo

    async def _ask_patiently(self) -> RunResult:
        result = _result(await self._session.read(AGENT, "run", self._id, patient=True))
        return (
            replace(result, output=as_type(result.output, self._output)) if result.stop_reason == "complete" else result
        )


def _result(answer: Any) -> RunResult:
    return parse_result(given(**parse_result(answer, dict)), RunResult)
