"""One session on a server."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from jackline_protocol._functions import FunctionTool
from jackline_protocol._services import AGENT, SESSIONS, TRANSCRIPT
from jackline_protocol._text import clean_text

from ._arguments import ImageSource, given, python_names, snake_case, wire_input, wire_settings
from ._attached import Attached
from ._channel import incarnation_of
from ._errors import parse_result
from ._handles import Handles
from ._records import ConnectionState, Page, SessionInfo
from ._run import Run
from ._subscription import Subscription
from ._tool_server import ToolServer, by_name
from ._typed import output_schema
from ._watch import Watch


def just_created(handles: Handles, answer: Any) -> "Session":
    """It attaches at its first use. A failure to attach here would pass for a failure to create."""
    info = parse_result(answer, SessionInfo)
    return Session(handles, handles.hold(info.session_id, incarnation_of(info)), info.session_id)


class Session:
    """A handle to a session. Cancellation is as for `Client`.

    A client's handles to one session share a link, which is closed once they and their runs are closed or dropped.
    """

    def __init__(self, handles: Handles, attached: Attached, session_id: str) -> None:
        self._handles = handles
        self._attached = attached
        self._id = session_id

    def __repr__(self) -> str:
        return f"<Session {self._id}>"

    @property
    def id(self) -> str:
        return self._id

    @property
    def connection(self) -> Watch[ConnectionState]:
        """The state of this session's link."""
        return self._attached.state

    async def prompt(
        self,
        text: str,
        *,
        images: Sequence[ImageSource] = (),
        key: str | None = None,
        output: Any = None,
        labels: Mapping[str, str] | None = None,
        replaces: str | None = None,
    ) -> Run:
        """Start a run, or queue it if one is under way. Returns once it is stored. A change.

        `images` are files or their bytes. The same `key` gives the same run, however often it is sent.
        `output` asks for a typed result: a dataclass, TypedDict, msgspec or Pydantic type, or a JSON Schema.
        `labels` are stored with the message, for your own use. With a run's id as `replaces`, the model no longer sees
        that run or those after it, which is how a message is edited or an answer is made again.
        """
        prompt = wire_input(text, images) | given(labels=dict(labels) if labels else None, replaces=replaces)
        context = self._handles.calls.context
        if labels:
            context.require_tool_service("labels")
        if replaces is not None:
            context.require_tool_service("replacing a run")
        if output is not None:
            context.require_tool_service("typed results")
            prompt["outputSchema"] = output_schema(output)
        return self.run((await self.call(AGENT, "prompt", prompt, key=key))["runId"], output=output)

    def run(self, run_id: str, *, output: Any = None) -> Run:
        """A run of this session, however old. An id that does not exist fails at first use, with `run_not_found`.

        Its typed result is given as the type `output`, or else as JSON.
        """
        return Run(self._attached, run_id, output)

    async def serve(self, tools: Sequence[FunctionTool]) -> None:
        """Run these tools for this session alone, until cancelled. `connect(tools=...)` serves every session.

        It raises if the client can no longer serve, such as when its token has ended.
        """
        if not (named := by_name(tools)):
            raise ValueError("serve needs at least one tool")
        server = ToolServer(self._handles, named, self._id)
        server.check_server()
        raise await server.serve()

    async def transcript(self) -> Subscription:
        """Follow the status, the recent entries, the partial answer, the queue and the open questions. A read."""
        return await self.subscribe(TRANSCRIPT)

    async def history(
        self,
        *,
        before: int | None = None,
        after: int | None = None,
        run_id: str | None = None,
        limit: int | None = None,
        whole: bool = False,
    ) -> Page:
        """The newest entries, or those that follow `after`. With `whole`, every type and none shortened. A read."""
        query = given(before=before, after=after, runId=run_id, limit=limit, whole=whole or None)
        return parse_result(await self._attached.read(TRANSCRIPT, "history", query), Page)

    async def entry(self, id: int) -> dict[str, Any]:
        """One entry in full. A read."""
        return parse_result(await self._attached.read(TRANSCRIPT, "entry", id), dict)

    async def answer(self, question_id: str, decision: str, text: str | None = None, *, key: str | None = None) -> None:
        """Answer what a run waits for. If someone else was first, `question_closed`. A change.

        An approval takes allow, allow_session or deny; a question, reply; a verdict, done, not_done or go_on.
        A command's approval also takes allow_prefix, whose `text` is the words with which allowed commands begin.
        """
        answer = given(questionId=question_id, decision=decision, text=text and clean_text(text))
        await self.call(AGENT, "answer", answer, key=key)

    async def compact(self, instructions: str | None = None, *, key: str | None = None) -> Run:
        """Have the older history summarised, in a run of its own. A change."""
        return self.run((await self.call(AGENT, "compact", given(instructions=instructions), key=key))["runId"])

    async def configure(self, /, *, key: str | None = None, **settings: Any) -> dict[str, Any]:
        """Change settings. Returns all those in force, under the names that this takes. A change."""
        with python_names():
            in_force = parse_result(await self.call(AGENT, "configure", wire_settings(settings), key=key), dict)
        return {snake_case(name): value for name, value in in_force.items()}

    async def withdraw(self, input_id: str, *, key: str | None = None) -> None:
        """Take back an input that still waits in the queue. A change."""
        await self.call(AGENT, "withdraw", input_id, key=key)

    async def fork(
        self,
        id: str | None = None,
        *,
        at: int | None = None,
        name: str | None = None,
        own_workspace: bool = False,
        key: str | None = None,
    ) -> "Session":
        """A new session with this one's history, up to the entry `at` or else all of it. A change.

        With `own_workspace`, it works in a new folder that has the files as they were then.
        """
        fork = given(sessionId=self._id, id=id, at=at, name=name, ownWorkspace=own_workspace or None)
        calls = self._handles.calls
        if own_workspace:
            calls.context.require_tool_service("a fork with files")
        return just_created(self._handles, await calls.call(calls.control, SESSIONS, "fork", [fork], key=key))

    async def call(self, service: str, member: str, *args: Any, change: bool = True, key: str | None = None) -> Any:
        """Call a method of one of the session's services. It is a change unless `change=False` says it only reads."""
        return await self._handles.calls.call(self._attached.channel, service, member, args, change=change, key=key)

    async def subscribe(self, service: str, member: str = "state", *, keyed: bool = False) -> Subscription:
        """Follow a state of one of the session's services. Returns with its first value. A read."""
        return await self._attached.subscribe(service, member, keyed=keyed)

    async def aclose(self) -> None:
        """Close this handle. The session and its runs go on in the server. It takes effect even when cancelled."""
        await self._attached.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
