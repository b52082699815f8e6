"""What both protocols do to a session. Each step is safe to repeat, at this copy of the bridge or at another."""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import jackline
from jackline import events

from ._history import History, read_history, read_turn
from ._mapping.requests import Json
from ._mapping.turns import MESSAGE_LABEL, PAGE_PREFIX, Prompting, Sending, Turn, plan, reused_id


class Chats:
    """The chats that one request's token can reach."""

    def __init__(self, client: jackline.Client, settings: Mapping[str, Any]) -> None:
        assert client.access is not None  # it connected with a token
        self.access = client.access
        self._client = client
        self._settings = settings

    @property
    def is_owner(self) -> bool:
        """Whether the token may approve calls and serve tools. A viewer's and a guest's may not."""
        return self.access.role == "operator" or (self.access.role == "member" and self.access.session_id is None)

    @property
    def answerable(self) -> tuple[str, ...]:
        """The kinds of question that the token may answer."""
        if self.is_owner:
            return "question", "approval", "verdict"
        return () if self.access.role == "viewer" else ("question",)

    def is_awaited_by(self, turn: Turn) -> bool:
        """Whether the turn's run waits for something that this token may give."""
        if turn.question is not None:
            return turn.question["kind"] in self.answerable
        return self.is_owner and bool(turn.page_calls)

    async def find(self, chat_id: str) -> jackline.Session | None:
        try:
            return await self._client.session(chat_id)
        except jackline.ServerError as error:
            if error.code != "session_not_found":
                raise
            return None

    async def find_or_create(self, chat_id: str) -> jackline.Session:
        return await self._client.session(chat_id, create=True, **self._settings)


async def events_after(
    session: jackline.Session, earlier: list[Turn], turn: Turn, chats: Chats
) -> AsyncIterator[events.Event]:
    """Waits for the turns ahead of this one to end, and brings them up to date. Returns this turn's events."""
    for ahead in earlier:
        if not ahead.has_ended:
            await _outwait(session, ahead.run_id, chats)
            ahead.entries = (await read_turn(session, ahead.run_id)).entries
    return session.run(turn.run_id).events()


async def _outwait(session: jackline.Session, run_id: str, chats: Chats) -> None:
    """Aborts the run if it comes to wait for this page, which follows a later run and would never be asked."""
    run = session.run(run_id)
    async for event in run.events():
        is_asked = isinstance(event, events.Question) and event.open and event.kind in chats.answerable
        if is_asked or await calls_for_the_page(session, run_id, event, chats):
            await run.abort()


async def calls_for_the_page(session: jackline.Session, run_id: str, event: events.Event, chats: Chats) -> list[str]:
    """If the event starts a call of a page's tool, returns the ids of all such calls that the run now waits for."""
    if not (chats.is_owner and isinstance(event, events.ToolStarted) and event.tool.startswith(PAGE_PREFIX)):
        return []
    # Only the journal says whether the call is still open, and which others were made with it.
    return [call["callId"] for call in (await read_turn(session, run_id)).page_calls]


async def answer(
    session: jackline.Session, history: History, answer_to: Callable[[Json], tuple[str, str] | None]
) -> None:
    """Give the open question the request's answer, if it has one. The first answer wins, and the stream shows it."""
    for turn in history.unfinished:
        if turn.question is not None and (given := answer_to(turn.question)) is not None:
            question_id, turn.question = turn.question["questionId"], None
            try:
                await session.answer(question_id, *given)
            except jackline.ServerError as error:
                if error.code != "question_closed":
                    raise


async def send(session: jackline.Session, history: History, sending: Sending, chats: Chats, **labels: str) -> Turn:
    """Returns the turn that answers the message, whether this request began it or an earlier one did."""
    planned = plan(session.id, history.turns, sending)
    if isinstance(planned, Prompting):
        try:
            planned = await read_turn(session, await _prompt(session, history, sending, planned, labels))
        except jackline.ServerError as error:
            if error.code != "key_conflict":
                raise
            # A request with other labels may have stored this very message since the history was read.
            planned = plan(session.id, (await read_history(session)).turns, sending._replace(regenerates=False))
            if isinstance(planned, Prompting):
                raise reused_id() from None
    for turn in history.unfinished[:1]:
        if chats.is_awaited_by(turn) and turn.run_id != planned.run_id and not planned.has_ended:
            await session.run(turn.run_id).abort()  # the user has moved on, and the message would wait for ever
    return planned


async def stop(session: jackline.Session, history: History) -> None:
    for turn in reversed(history.unfinished):  # or a queued run would start when the one ahead of it ends
        await session.run(turn.run_id).abort()


async def _prompt(
    session: jackline.Session, history: History, sending: Sending, planned: Prompting, labels: dict[str, str]
) -> str:
    message = sending.message

    async def prompt() -> str:
        named = labels | {MESSAGE_LABEL: message.id}
        run = await session.prompt(
            message.text, images=message.images, key=planned.key, labels=named, replaces=planned.replaces
        )
        return run.id

    try:
        run_id = await prompt()
    except jackline.ServerError as error:
        if error.code != "session_busy":
            raise
        await stop(session, history)  # only the runs in `history`, never one that a copy of this request began
        for turn in history.unfinished:
            await session.run(turn.run_id).wait()
        return await prompt()
    for turn in history.unfinished:
        if turn.message_id == message.id and planned.replaces is None:  # it was edited while it waited in the queue
            await session.run(turn.run_id).abort()
    return run_id
