"""What each route does, once its request has a connection to the server."""

from functools import partial

import anyio
import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

import jackline
from jackline import events

from . import _chat as chat
from . import _page_tools as page_tools
from ._chat import Chats
from ._event_stream import PATIENCE, EventStream, encode
from ._history import History, read_history, read_turn
from ._mapping import ag_ui, ai_sdk
from ._mapping.reply import Reply
from ._mapping.requests import Refusal, checked_id
from ._mapping.turns import Turn

_NOT_STORED = {"cache-control": "no-store"}
_NOT_THE_OWNER = "only the session's owner can give it tools"


async def ai_sdk_send(request: Request, chats: Chats) -> ASGIApp:
    asked = ai_sdk.ChatRequest(await _body(request))
    if (sending := asked.sending) is not None:
        session = await chats.find_or_create(asked.chat_id)
        # A message that is no edit needs only the last turn. If an older turn has it, the server knows its key.
        is_plain = sending.if_changed == "refuse"
        history = await read_history(session, until=lambda turn: is_plain or turn.message_id == sending.message.id)
        await chat.answer(session, history, asked.answer_to)
        turn = await chat.send(session, history, sending, chats)
        return _ai_sdk_stream(session, turn, history, chats)
    if (found := await chats.find(asked.chat_id)) is not None:
        history = await read_history(found, until=lambda turn: turn.run_id == asked.continued_run)
        if (continued := history.turn_of(asked.continued_run)) is not None:
            await chat.answer(found, history, asked.answer_to)
            return _ai_sdk_stream(found, continued, history, chats, asked.steps_held)
    raise Refusal(404, "run_not_found", "the chat has no answer with that id, and only a user's message starts one")


async def ai_sdk_resume(request: Request, chats: Chats) -> ASGIApp:
    if (session := await _named(request, chats)) is not None:
        history = await read_history(session, until=lambda _: True)
        if history.unfinished:
            return _ai_sdk_stream(session, history.unfinished[0], history, chats)
    return Response(status_code=204, headers=_NOT_STORED)


async def ai_sdk_messages(request: Request, chats: Chats) -> ASGIApp:
    session = await _named(request, chats)
    history = History([], False) if session is None else await read_history(session)
    pairs = (ai_sdk.history(turn, chats.answerable, scripted=history.scripted) for turn in history.turns)
    body = msgspec.json.encode([message for pair in pairs for message in pair])
    return Response(body, media_type="application/json", headers=_NOT_STORED)


async def stop(request: Request, chats: Chats) -> ASGIApp:
    if (session := await _named(request, chats)) is not None:
        await chat.stop(session, await read_history(session, until=lambda _: True))
    return Response(status_code=204)


async def ag_ui_run(request: Request, chats: Chats) -> ASGIApp:
    asked = ag_ui.RunRequest(await _body(request))
    session = await (chats.find_or_create if asked.sending else chats.find)(asked.thread_id)
    history = History([], False) if session is None else await read_history(session)
    turn, notices = asked.repeated(history.turns), []
    if session is not None:
        await _resume(session, history, asked)
        if turn is None and asked.sending is not None:
            why = await page_tools.declare(session, chats.access, asked.tools) if chats.is_owner else _NOT_THE_OWNER
            if why and asked.tools:
                notices.append(ag_ui.notice("tools_not_used", f"The page's tools are not used: {why}."))
            turn = await chat.send(session, history, asked.sending, chats, **{ag_ui.RUN_LABEL: asked.run_id})
    if session is None or (turn := turn or asked.continued(history.turns)) is None:
        return Response(encode(ag_ui.empty_run(asked)), media_type="text/event-stream")
    reply = Reply(turn.run_id, chats.answerable)
    earlier = history.before(turn)
    writer = ag_ui.EventWriter(asked, turn, earlier, reply, scripted=history.scripted)

    async def is_over(event: events.Event) -> bool:
        writer.page_calls = writer.page_calls or await chat.calls_for_the_page(session, reply.run_id, event, chats)
        return reply.is_over or (bool(writer.page_calls) and writer.page_calls[-1] in reply.calls)

    return EventStream(partial(chat.events_after, session, earlier, turn, chats), writer, is_over, notices=notices)


async def _resume(session: jackline.Session, history: History, asked: ag_ui.RunRequest) -> None:
    """Give the run under way what it waits for, as far as the request has it."""
    await chat.answer(session, history, asked.answer_to)
    for turn in history.unfinished[:1]:
        if turn.question is not None and asked.cancels(turn.question):
            await session.run(turn.run_id).abort()
        for call in turn.page_calls:
            if (result := asked.result_of(call["callId"])) is None:
                break
            await page_tools.deliver(session, call, *result)
            turn.entries = (await read_turn(session, turn.run_id)).entries


def _ai_sdk_stream(
    session: jackline.Session, turn: Turn, history: History, chats: Chats, steps_held: int = 0
) -> EventStream:
    reply = Reply(turn.run_id, chats.answerable)
    writer = ai_sdk.ChunkWriter(reply, scripted=history.scripted, steps_held=steps_held)

    async def is_over(_: events.Event) -> bool:
        return reply.is_over

    open_events = partial(chat.events_after, session, [], turn, chats)
    return EventStream(open_events, writer, is_over, ai_sdk.HEADERS, last_line=ai_sdk.LAST_LINE)


async def _named(request: Request, chats: Chats) -> jackline.Session | None:
    return await chats.find(checked_id(request.path_params["id"], "a chat's id"))


async def _body(request: Request) -> bytes:
    with anyio.move_on_after(PATIENCE):
        return await request.body()
    raise Refusal(408, "timeout", f"the body did not arrive in {PATIENCE:g} seconds")
