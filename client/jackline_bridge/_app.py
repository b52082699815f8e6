"""The ASGI app: who may ask, how much, and with which connection to the server.

Each request connects with its own token, and disconnects when it ends. So nothing outlives a request: a revoked token
stops at once, there is no cache of tokens to bound or to leak, and a mounted app needs no lifespan.
"""

import ssl
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

import jackline

from . import _routes as routes
from ._chat import Chats
from ._failures import refusal_for
from ._mapping.requests import Refusal, bad_request

MAX_BODY_BYTES = 32 * 1024 * 1024
MAX_REQUESTS_OF_A_MEMBER = 32
_SERVER_WAIT = 5.0  # seconds for which a request waits for a server that is starting

SignIn = Callable[[Request], Awaitable[str | None]]
Handler = Callable[[Request, Chats], Awaitable[ASGIApp]]


def create_app(
    server: str,
    *,
    origins: Sequence[str] = (),
    sign_in: SignIn | None = None,
    settings: Mapping[str, Any] | None = None,
    max_requests: int = 400,
    ca: str | PathLike[str] | ssl.SSLContext | None = None,
    allow_cleartext: bool = False,
) -> Starlette:
    """Returns the bridge to the server at this address, to run or to mount. Raises `ValueError` for a bad argument.

    origins: those of the pages that may use it, apart from its own, such as "https://chat.example.com".
    sign_in: an async function from a request to its Jackline token, or to None. By default that is the bearer token.
    settings: those of the sessions that it creates, as for `Client.create_session`.
    max_requests: how many requests it serves at once. Each holds two connections to the server.
    ca, allow_cleartext: as for `jackline.connect`.
    """
    for origin in origins:
        parts = urlsplit(origin)
        if not parts.hostname or origin != f"{parts.scheme}://{parts.netloc}".lower() or "*" in origin:
            raise ValueError(f"{origin} is not an origin as a browser sends it: write https://HOST[:PORT]")
    if max_requests < 1:
        raise ValueError("max_requests is at least 1")
    if server.startswith(("tls://", "wss://")) and not isinstance(ca, ssl.SSLContext):
        try:
            ca = ssl.create_default_context(cafile=ca)  # once, because reading CAs is too slow for each request
        except OSError as error:
            raise ValueError(f"cannot use the CA file {ca}: {error.strerror}") from None
    connecting = {"address": server, "ca": ca, "allow_cleartext": allow_cleartext}
    gate = _Gate(connecting, origins, sign_in or _bearer_token, settings or {}, max_requests, Counter())
    handlers: list[tuple[str, str, Handler]] = [
        ("POST", "/ai-sdk/chat", routes.ai_sdk_send),
        ("GET", "/ai-sdk/chat/{id:path}/stream", routes.ai_sdk_resume),
        ("GET", "/ai-sdk/chat/{id:path}/messages", routes.ai_sdk_messages),
        ("POST", "/ai-sdk/chat/{id:path}/stop", routes.stop),
        ("POST", "/ag-ui", routes.ag_ui_run),
    ]
    cors: dict[str, Any] = {"allow_methods": ["GET", "POST"], "allow_headers": ["*"], "allow_credentials": True}
    return Starlette(
        routes=[
            Route(path, _Endpoint(gate, handler), methods=[method], max_body_size=MAX_BODY_BYTES)
            for method, path, handler in handlers
        ],
        middleware=[Middleware(CORSMiddleware, allow_origins=origins, **cors)],
    )


async def _bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


@dataclass
class _Gate:
    connecting: dict[str, Any]
    origins: Sequence[str]
    sign_in: SignIn
    settings: Mapping[str, Any]
    max_requests: int
    under_way: Counter[str | None]  # requests by member, and all of them under None

    async def admit(self, request: Request, held: AsyncExitStack) -> Chats:
        origin = request.headers.get("origin")
        if origin and origin not in self.origins and origin.partition("://")[2] != request.headers.get("host"):
            raise Refusal(403, "forbidden", "pages of that origin may not use this bridge. If they should, list it")
        token = await self.sign_in(request)
        # Never connect without a token: on a Unix socket, that would be an operator.
        if not (token and token.isascii() and token.isprintable() and " " not in token and len(token) <= 1000):
            raise Refusal(401, "unauthorized", "this needs a Jackline token, as in `Authorization: Bearer TOKEN`")
        held.enter_context(self._place(None, self.max_requests, 503))
        connection = jackline.connect(**self.connecting, token=token, on_unknown="resolve", wait=_SERVER_WAIT)
        chats = Chats(await held.enter_async_context(connection), self.settings)
        if chats.access.role == "member":
            held.enter_context(self._place(chats.access.principal, MAX_REQUESTS_OF_A_MEMBER, 429))
        return chats

    @contextmanager
    def _place(self, member: str | None, limit: int, status: int) -> Iterator[None]:
        if self.under_way[member] >= limit:
            raise Refusal(status, "limit_exceeded", f"{limit} requests are under way, which is the limit")
        self.under_way[member] += 1
        try:
            yield
        finally:
            self.under_way -= Counter([member])


@dataclass
class _Endpoint:
    """An ASGI app, not a function, because the connection must last until the response has been streamed."""

    gate: _Gate
    handler: Handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        async with AsyncExitStack() as held:
            try:
                response = await self._respond(request, await self.gate.admit(request, held))
            except ClientDisconnect:
                return
            except (Refusal, jackline.JacklineError) as error:
                refusal = refusal_for(error)
                challenge = {"www-authenticate": "Bearer"} if refusal.status == 401 else None
                response = JSONResponse({"code": refusal.code, "message": refusal.message}, refusal.status, challenge)
            await response(scope, receive, send)

    async def _respond(self, request: Request, chats: Chats) -> ASGIApp:
        try:
            return await self.handler(request, chats)
        except ValueError as error:  # the client would not send it, as with an image of an unknown kind
            raise bad_request(str(error)) from None
