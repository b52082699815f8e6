"""Connecting, and what can be asked of a server as a whole."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from random import Random, SystemRandom
from typing import Any, Literal

import anyio

from jackline_protocol._endpoint import checked_token
from jackline_protocol._functions import FunctionTool
from jackline_protocol._services import DIRECTORY, MANAGEMENT, SESSIONS

from ._arguments import given, python_names, wire_settings
from ._calls import Calls
from ._channel import TOKEN_FUNCTION_FAILED, Channel
from ._context import ClientContext, TokenSource
from ._errors import Closed, ConnectError, OutcomeUnknown, ServerError, SessionRemoved, parse_result
from ._handles import Handles
from ._listing import PAGE, Lists, SessionPage, Status, filters, read_all
from ._misuse import only_with_async
from ._outbox import Outbox
from ._records import Access, ConnectionState, Evidence, Receipt, SessionInfo, UnknownRequest
from ._session import Session, just_created
from ._subscription import Subscription
from ._tool_server import ToolServer, by_name
from ._transport import Address, Trust, connector_for, describe_address
from ._unknown import UnknownRequests
from ._watch import Watch


@only_with_async
@asynccontextmanager
async def connect(
    address: Address,
    *,
    token: str | TokenSource | None = None,
    ca: Trust = None,
    allow_cleartext: bool = False,
    on_unknown: Literal["raise", "resolve"] = "raise",
    outbox: str | os.PathLike[str] | None = None,
    reconnect_timeout: float = 30.0,
    heartbeat: float = 15.0,
    wait: float = 0.0,
    tools: Sequence[FunctionTool] = (),
    max_concurrent_tools: int = 16,
    _random: Random | None = None,  # for the simulation: the source of all keys, ids and jitter
) -> AsyncIterator["Client"]:
    """Connect to a server, and stay connected until the block ends. Raises `ConnectError` if it cannot.

    address: a unix, tcp, tls, ws or wss URL, a socket's path, or an async function that opens an anyio `ByteStream`.
    token: what a server on the network asks for. A bad one raises `Unauthorized`. It may be a function,
        sync or async, which is asked for each new link.
    ca: for tls and wss, a PEM file of the CAs to trust in place of the system's, or an `ssl.SSLContext`.
    allow_cleartext: send the token over tcp or ws even to a host that is not loopback.
    on_unknown: with "resolve", a change whose answer is lost is settled with the server, and sent again if safe.
    outbox: a file that keeps unanswered changes, so that the next client can resolve them after a crash.
    reconnect_timeout: the seconds that a call waits for a link before `NotSent`. It does not limit the answer.
    heartbeat: a link is probed after this many silent seconds, and given up after as many again.
    wait: the seconds for which to keep trying a server that is not up yet.
    tools: functions with `@jackline.tool`, which this client runs for the sessions that declare them.
    max_concurrent_tools: how many calls of those run here at once.
    """
    if on_unknown not in ("raise", "resolve"):
        raise ValueError('on_unknown is "raise" or "resolve"')
    if not (reconnect_timeout > 0 and heartbeat > 0):
        raise ValueError("reconnect_timeout and heartbeat are seconds, above 0")
    if not (wait >= 0 and 1 <= max_concurrent_tools <= 1000):
        raise ValueError("wait is seconds, from 0 on, and max_concurrent_tools is from 1 to 1000")
    served = by_name(tools)
    token = token if token is None or callable(token) else checked_token(token)
    connector = connector_for(address, ca, must_be_private=token is not None and not allow_cleartext)
    failure = None
    with ExitStack() as stack:
        file = None if outbox is None else Outbox(outbox)
        if file is not None:
            stack.callback(file.close)
        async with anyio.create_task_group() as tasks:
            chance, until = _random or SystemRandom(), anyio.current_time() + wait
            context = ClientContext(
                connector, tasks, reconnect_timeout, heartbeat, chance, token, max_concurrent_tools, until
            )
            client = Client(context, UnknownRequests(file), resolving=on_unknown == "resolve")
            try:
                await client._open(describe_address(address))
                if served:
                    tool_server = ToolServer(client._handles, served)
                    tool_server.check_server()
                    tasks.start_soon(tool_server.serve_in_background)
                yield client
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:
                failure = error  # raised outside the task group, which would wrap it
            finally:
                client._close()
    if failure is not None:
        raise failure


class Client:
    """A server, as `connect` gives it. Any number of tasks may use it at once.

    Cancelling a read does nothing. Cancelling a change before it leaves does nothing; after that, the change is in
    `unknown_requests` until its answer comes or it is resolved.
    """

    def __init__(self, context: ClientContext, ledger: UnknownRequests, *, resolving: bool) -> None:
        self._context = context
        self._ledger = ledger
        self._channel = Channel(context)
        self._calls = Calls(context, self._channel, ledger, resolving=resolving)
        self._handles = Handles(self._calls)

    @property
    def server_id(self) -> str:
        return self._context.server_id

    @property
    def access(self) -> Access | None:
        """What the token allows, if one was given."""
        return self._context.access

    @property
    def connection(self) -> Watch[ConnectionState]:
        """The state of the client's own link. Each session has another."""
        return self._channel.state

    @property
    def unknown_requests(self) -> list[UnknownRequest]:
        """The changes that may or may not have happened, oldest first."""
        return list(self._ledger.unknown.values())

    @property
    def evidence(self) -> list[Evidence]:
        """The latest 1,000 things that happened on the links, oldest first."""
        return list(self._context.evidence)

    async def create_session(
        self,
        /,
        id: str | None = None,
        *,
        name: str | None = None,
        key: str | None = None,
        labels: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> Session:
        """Create a session, with settings such as `instructions=`, `tools=` or `max_turns=`. A change."""
        options = given(id=id, name=name, settings=wire_settings(given(**settings)) or None)
        if labels:
            self._context.require_tool_service("labels")
            options["labels"] = dict(labels)
        plain = SESSIONS not in self._context.services and options.keys() <= {"id"}
        with python_names():
            created = await self.call(MANAGEMENT if plain else SESSIONS, "create", options, key=key)
        return just_created(self._handles, created)

    async def session(self, /, id: str, *, create: bool = False, **settings: Any) -> Session:
        """Open a session that exists; else `ServerError` with the code `session_not_found`. A read.

        With `create`, a missing session is made with `settings`, as by `create_session`. One that exists keeps its
        own. Any number of programs may do this at once, and its outcome is never unknown.
        """
        if not isinstance(id, str):  # None would mean the server itself
            raise TypeError(f"a session's id is a str, not {type(id).__name__}")
        if settings and not create:
            raise TypeError(f"{', '.join(settings)} can be given only with create=True; or else use `configure`")
        while True:
            try:
                return Session(self._handles, await self._handles.open(id), id)
            except (ServerError, SessionRemoved) as error:
                if not create or (isinstance(error, ServerError) and error.code != "session_not_found"):
                    raise
            try:
                return await self.create_session(id, **settings)
            except OutcomeUnknown as lost:  # opening the session tells
                self.forget(lost.request)
            except ServerError as error:
                if error.code != "session_exists":
                    raise

    async def sessions(
        self, *, limit: int | None = None, labels: Mapping[str, str] | None = None, status: Status | None = None
    ) -> list[SessionInfo]:
        """The server's sessions, newest first: those with all these `labels`, and with this `status`. A read."""
        wanted = filters(self._calls, labels, status)
        if SESSIONS not in self._context.services:
            async with await self.subscribe(DIRECTORY) as directory:
                return parse_result(directory.value, SessionPage).sessions[::-1][:limit]
        return await read_all(self._calls, wanted, limit)

    def watch_sessions(
        self, *, limit: int = PAGE, labels: Mapping[str, str] | None = None, status: Status | None = None
    ) -> AsyncIterator[list[SessionInfo]]:
        """What `sessions` gives, now and whenever the server says that it has changed. It waits through any outage."""
        self._context.require_tool_service("watching the list of sessions")
        return Lists(self._calls, filters(self._calls, labels, status) | {"limit": limit})

    async def label_session(self, id: str, labels: Mapping[str, str], *, key: str | None = None) -> None:
        """Replace all of a session's labels. A change."""
        self._context.require_tool_service("labels")
        await self.call(SESSIONS, "label", id, dict(labels), key=key)

    async def remove_session(self, id: str, *, key: str | None = None) -> None:
        """Delete a session and its history. A change."""
        await self.call(MANAGEMENT, "remove", id, key=key)

    async def rename_session(self, id: str, name: str, *, key: str | None = None) -> None:
        """Set the name that lists show. A change."""
        await self.call(SESSIONS, "rename", id, name, key=key)

    async def call(self, service: str, member: str, *args: Any, change: bool = True, key: str | None = None) -> Any:
        """Call a method of one of the server's services. It is a change unless `change=False` says it only reads."""
        return await self._calls.call(self._channel, service, member, args, change=change, key=key)

    async def subscribe(self, service: str, member: str = "state", *, keyed: bool = False) -> Subscription:
        """Follow a state of one of the server's services. Returns with its first value. A read."""
        return await self._calls.subscribe(self._channel, service, member, keyed=keyed)

    async def resolve(self, request: UnknownRequest) -> Receipt:
        """Ask what became of a request, and wait while it still runs. Safe to cancel and to repeat.

        Any status but `unknown` takes it off `unknown_requests`. Raises `OutcomeUnknown` again if the server cannot
        be reached in time, `WrongServer` if it is not the one that the request went to, and `WrongPrincipal` if
        another principal sent the request.
        """
        return await self._calls.resolve(request)

    async def finish(self, request: UnknownRequest) -> Any:
        """Resolve a request, send it again under its key if it did nothing, and return its result either way.

        It ends as `call` does. A result, `SessionRemoved` or a lasting refusal takes it off `unknown_requests`.
        After any other end, or a cancellation, it is still there, or its new attempt is there in its place.
        """
        return await self._calls.finish(request)

    def forget(self, request: UnknownRequest) -> None:
        """Take a request off `unknown_requests` and out of the outbox, because you have settled it yourself."""
        self._ledger.settle(request.request_id)

    async def _open(self, where: str) -> None:
        try:
            await self._channel.ready()
        except ConnectError as error:
            is_explained = self._channel.was_answered or str(error).startswith(TOKEN_FUNCTION_FAILED)
            advice = "" if is_explained else ". Is `jackline serve` running there?"
            if str(error).endswith("permission denied"):
                advice = ". Only the server's own user can use its Unix socket; others need a network address"
            raise ConnectError(f"cannot connect to {where}: {error}{advice}") from None

    def _close(self) -> None:
        self._context.closed = True
        self._channel.close(Closed("the client was closed"))
        self._context.tasks.cancel_scope.cancel()
