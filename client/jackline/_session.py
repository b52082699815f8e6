"""One session on a server."""

from collections.abc import Sequence
from typing import Any, Self

from jackline_protocol._services import AGENT, SESSIONS, TRANSCRIPT
from jackline_protocol._text import clean_text

from ._arguments import ImageSource, given, python_names, snake_case, wire_input, wire_settings
from ._attached import Attached
from ._calls import Calls
from ._channel import Channel, incarnation_of
from ._errors import Closed, parse_result
from ._records import ConnectionState, Page, SessionInfo
from ._run import Run
from ._subscription import Subscription
from ._watch import Watch


def just_created(calls: Calls, answer: Any) -> "Session":
    """It attaches at its first use. A failure to attach here would pass for a failure to create."""
    info = parse_result(answer, SessionInfo)
    return Session(calls, calls.channel_to(info.session_id, incarnation_of(info)), info.session_id)


class Session:
    """A session, with a link of its own until it or its client is closed. Cancellation is as for `Client`."""

    def __init__(self, calls: Calls, channel: Channel, session_id: str) -> None:
        self._calls = calls
        self._channel = channel
        self._id = session_id
        self._attached = Attached(calls, channel)

    def __repr__(self) -> str:
        return f"<Session {self._id}>"

    @property
    def id(self) -> str:
        return self._id

    @property
    def connection(self) -> Watch[ConnectionState]:
        """The state of this session's link."""
        self._channel.start()
        return self._channel.state

    async def prompt(self, text: str, *, images: Sequence[ImageSource] = (), key: str | None = None) -> Run:
        """Start a run, or queue it if one is under way. Returns once it is stored. A change.

        `images` are files or their bytes. The same `key` gives the same run, however often it is sent.
        """
        return self.run((await self.call(AGENT, "prompt", wire_input(text, images), key=key))["runId"])

    def run(self, run_id: str) -> Run:
        """A run of this session, however old. An id that does not exist fails at first use, with `run_not_found`."""
        return Run(self._attached, run_id)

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
        self, id: str | None = None, *, at: int | None = None, name: str | None = None, key: str | None = None
    ) -> "Session":
        """A new session with this one's history, up to the entry `at` or else all of it. A change."""
        fork = given(sessionId=self._id, id=id, at=at, name=name)
        return just_created(self._calls, await self._calls.call(self._calls.control, SESSIONS, "fork", [fork], key=key))

    async def call(self, service: str, member: str, *args: Any, change: bool = True, key: str | None = None) -> Any:
        """Call a method of one of the session's services. It is a change unless `change=False` says it only reads."""
        return await self._calls.call(self._channel, service, member, args, change=change, key=key)

    async def subscribe(self, service: str, member: str = "state", *, keyed: bool = False) -> Subscription:
        """Follow a state of one of the session's services. Returns with its first value. A read."""
        return await self._calls.subscribe(self._channel, service, member, keyed=keyed)

    async def aclose(self) -> None:
        """Close the link. The session and its runs go on in the server. It takes effect even when cancelled."""
        self._channel.close(Closed("the session was closed"))
        await self._channel.stopped()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
