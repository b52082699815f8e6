"""Sending a run as server-sent events."""

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import anyio
import msgspec
from starlette.types import Receive, Scope, Send

import jackline
from jackline import events

from ._failures import refusal_for
from ._mapping.requests import Json

KEEP_ALIVE = 15.0  # seconds
PATIENCE = 60.0  # seconds for which a peer may send nothing of its body, or take nothing of its answer

_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-store, no-transform", "x-accel-buffering": "no"}


class Writer(Protocol):
    def begin(self) -> Iterable[Json]: ...
    def take(self, event: events.Event) -> Iterable[Json]: ...
    def end(self) -> Iterable[Json]: ...
    def fail(self, code: str, message: str) -> Iterable[Json]: ...


def encode(chunks: Iterable[Json]) -> bytes:
    return b"".join(b"data: %b\n\n" % msgspec.json.encode(chunk) for chunk in chunks)


@dataclass
class EventStream:
    """An ASGI response. The next event is taken only once the last is sent, so a slow reader fills no queue here."""

    open_events: Callable[[], Awaitable[AsyncIterator[events.Event]]]  # called once the response has begun
    writer: Writer
    is_over: Callable[[events.Event], Awaitable[bool]]  # asked after each event that is not text
    headers: Mapping[str, str] = field(default_factory=dict)
    notices: Iterable[Json] = ()
    last_line: bytes = b""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(name.encode(), value.encode()) for name, value in {**_HEADERS, **self.headers}.items()]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        async with anyio.create_task_group() as tasks:
            body = _Body(send, tasks.cancel_scope)
            tasks.start_soon(self._write, body)
            tasks.start_soon(body.keep_alive)
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

    async def _write(self, body: "_Body") -> None:
        await body.write(encode(itertools.chain(self.writer.begin(), self.notices)))
        try:
            async for event in await self.open_events():
                if data := encode(self.writer.take(event)):
                    await body.write(data)
                if not isinstance(event, events.Text) and await self.is_over(event):
                    break
            ending = self.writer.end()
        except jackline.JacklineError as error:  # such as a token that was revoked, or a session that was removed
            refusal = refusal_for(error)
            ending = self.writer.fail(refusal.code, refusal.message)
        await body.write(encode(ending) + self.last_line, is_last=True)


class _Body:
    """A response's body. One timer both keeps it alive and notices a stalled reader, so a token costs no timer."""

    def __init__(self, send: Send, response: anyio.CancelScope) -> None:
        self._send = send
        self._response = response
        self._turn = anyio.Lock(fast_acquire=True)

    async def write(self, data: bytes, *, is_last: bool = False) -> None:
        async with self._turn:
            await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})
            if is_last:
                self._response.cancel()

    async def keep_alive(self) -> None:
        while True:
            self._response.deadline = anyio.current_time() + KEEP_ALIVE + PATIENCE
            await anyio.sleep(KEEP_ALIVE)
            await self.write(b": keep-alive\n\n")
