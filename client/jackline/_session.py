"""One session on a server."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from jackline_protocol._services import AGENT, SESSIONS, TRANSCRIPT
from jackline_protocol._text import clean_text

from ._arguments import ImageSource, given, wire_input, wire_settings
from ._channel import Channel
from ._errors import Closed, parse_result
from ._records import ConnectionState, Page
from ._run import Run
from ._subscription import Subscription
from ._watch import Watch

if TYPE_CHECKING:
    from ._client import Client


class Session:
    """A session, with a link of its own until it or its client is closed. Cancellation is as for `Client`."""

    def __init__(self, client: "Client", channel: Channel, session_id: str) -> None:
        self._client = client
        self._calls = client._calls
        self._channel = channel
        self._id = session_id
        self._followed: Subscription | None = None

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
        return Run(self, run_id)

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
        return parse_result(await self._calls.read(self._channel, TRANSCRIPT, "history", query), Page)

    async def entry(self, id: int) -> dict[str, Any]:
        """One entry in full. A read."""
        return parse_result(await self._calls.read(self._channel, TRANSCRIPT, "entry", id), dict)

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
        """Change settings. Returns all those in force, under the wire's camelCase names. A change."""
        return parse_result(await self.call(AGENT, "configure", wire_settings(settings), key=key), dict)

    async def withdraw(self, input_id: str, *, key: str | None = None) -> None:
        """Take back an input that still waits in the queue. A change."""
        await self.call(AGENT, "withdraw", input_id, key=key)

    async def fork(
        self, id: str | None = None, *, at: int | None = None, name: str | None = None, key: str | None = None
    ) -> "Session":
        """A new session with this one's history, up to the entry `at` or else all of it. A change."""
        fork = given(sessionId=self._id, id=id, at=at, name=name)
        return self._client._adopt(await self._client.call(SESSIONS, "fork", fork, key=key))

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

    async def _read_patiently(self, service: str, member: str, *args: Any) -> Any:
        return await self._calls.read(self._channel, service, member, *args, patient=True)

    async def _transcript_after(self, version: int) -> tuple[int, dict[str, Any]]:
        """The next state of the transcript. All runs share one subscription, so a dropped loop leaves nothing."""
        while True:
            if self._followed is None:
                self._channel.usable()
                self._followed = self._channel.subscriptions.add(TRANSCRIPT, "state", False)
            followed = self._followed
            if not await followed._newer_than(version):
                raise Closed("the session was closed")
            version = followed._version
            if followed.value is not None:
                return version, followed.value
