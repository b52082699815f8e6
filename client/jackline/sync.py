"""The same client for blocking code. It runs on a thread of its own, so links stay alive while your code is busy.

    with jackline.sync.connect("unix:///run/jackline.sock") as client:
        print(client.create_session().prompt("Fix the failing test").wait().text)

Any thread may use these objects. Ctrl-C cancels the call that it interrupts.
"""

import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal

from jackline_protocol._functions import FunctionTool

from . import _client, _errors, _run, _session, _subscription, _watch
from ._context import TokenSource
from ._listing import PAGE, Status
from ._records import Access, ConnectionState, Evidence, Receipt, RunResult, SessionInfo, UnknownRequest
from ._transport import Address, Trust
from .events import Event

__all__ = ["Client", "OutcomeUnknown", "Run", "Session", "Subscription", "Watch", "connect"]

_THREAD = "jackline"

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")
Outer = TypeVar("Outer", bound="_Blocking[Any]")


class OutcomeUnknown(_errors.OutcomeUnknown):
    """`jackline.OutcomeUnknown` with a `resolve` that blocks. Either name catches it."""

    def __init__(self, lost: _errors.OutcomeUnknown, portal: BlockingPortal) -> None:
        super().__init__(lost.request, lost._resolver)
        self._portal = portal

    def resolve(self) -> Receipt:  # type: ignore[override]
        return _block(self._portal, super().resolve)


def _block(portal: BlockingPortal, function: Callable[[], Awaitable[T]]) -> T:
    try:
        future = portal.start_task_soon(function)
    except RuntimeError as error:
        if threading.current_thread().name == _THREAD:
            raise RuntimeError("an async tool cannot use the blocking client: make it a plain function") from None
        raise _errors.Closed("the client was closed") from error
    try:
        return future.result()
    except _errors.OutcomeUnknown as lost:
        raise OutcomeUnknown(lost, portal) from lost.__cause__
    finally:
        future.cancel()


class _Blocking(Generic[Inner]):
    def __init__(self, inner: Inner, portal: BlockingPortal) -> None:
        self._inner = inner
        self._portal = portal

    def __repr__(self) -> str:
        return repr(self._inner)

    def _get(self, name: str) -> Any:
        async def get() -> Any:
            return getattr(self._inner, name)

        try:
            return _block(self._portal, get)
        except (_errors.Closed, RuntimeError):  # the client's thread has gone or is this one, so nothing can race
            return getattr(self._inner, name)


def _method(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    def call(self: _Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _block(self._portal, partial(method, self._inner, *args, **kwargs))

    wraps(method)(call)
    return call


def _giving(
    kind: type[Outer], method: Callable[Concatenate[Any, P], Awaitable[Any]]
) -> Callable[Concatenate[Any, P], Outer]:
    """A method whose result needs a blocking face too."""

    def call(self: _Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> Outer:
        return kind(_method(method)(self, *args, **kwargs), self._portal)

    wraps(method)(call)
    return call


class _Steps(_Blocking[AsyncIterator[T]], Iterator[T]):
    def __next__(self) -> T:
        try:
            return _block(self._portal, self._inner.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None


class Watch(_Blocking[_watch.Watch[T]]):
    """See `jackline.Watch`."""

    @property
    def value(self) -> T:
        value: T = self._get("value")
        return value

    def __iter__(self) -> Iterator[T]:
        return _Steps(aiter(self._inner), self._portal)


class Subscription(Watch[Any]):
    """See `jackline.Subscription`."""

    close = _method(_subscription.Subscription.aclose)

    @property
    def stale(self) -> bool:
        return bool(self._get("stale"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Run(_Blocking[_run.Run]):
    """See `jackline.Run`."""

    status = _method(_run.Run.status)
    abort = _method(_run.Run.abort)
    steer = _method(_run.Run.steer)
    changes = _method(_run.Run.changes)

    @property
    def id(self) -> str:
        return self._inner.id

    def events(self, *, after: str | None = None) -> Iterator[Event]:
        """The run's events from its start, ending with `Finished`. It waits through any outage."""
        return _Steps(self._inner.events(after=after), self._portal)

    def undo(self, *, key: str | None = None) -> "Run":
        """Take back the run's changes to files, and return the undo, which is a run too."""
        return Run(_block(self._portal, partial(self._inner.undo, key=key)), self._portal)

    def wait(self, timeout: float | None = None) -> RunResult:
        """Wait until the run ends. After `timeout` seconds, raise `TimeoutError` and leave it running."""

        async def wait() -> RunResult:
            with anyio.fail_after(timeout):
                return await self._inner.wait()

        return _block(self._portal, wait)


class Session(_Blocking[_session.Session]):
    """See `jackline.Session`."""

    prompt = _giving(Run, _session.Session.prompt)
    compact = _giving(Run, _session.Session.compact)
    transcript = _giving(Subscription, _session.Session.transcript)
    subscribe = _giving(Subscription, _session.Session.subscribe)
    history = _method(_session.Session.history)
    entry = _method(_session.Session.entry)
    answer = _method(_session.Session.answer)
    configure = _method(_session.Session.configure)
    serve = _method(_session.Session.serve)
    withdraw = _method(_session.Session.withdraw)
    call = _method(_session.Session.call)
    close = _method(_session.Session.aclose)

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def connection(self) -> Watch[ConnectionState]:
        return Watch(self._get("connection"), self._portal)

    def run(self, run_id: str, *, output: Any = None) -> Run:
        return Run(self._inner.run(run_id, output=output), self._portal)

    def fork(
        self,
        id: str | None = None,
        *,
        at: int | None = None,
        name: str | None = None,
        own_workspace: bool = False,
        key: str | None = None,
    ) -> "Session":
        fork = partial(self._inner.fork, id, at=at, name=name, own_workspace=own_workspace, key=key)
        return Session(_block(self._portal, fork), self._portal)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client(_Blocking[_client.Client]):
    """See `jackline.Client`."""

    create_session = _giving(Session, _client.Client.create_session)
    session = _giving(Session, _client.Client.session)
    subscribe = _giving(Subscription, _client.Client.subscribe)
    sessions = _method(_client.Client.sessions)
    remove_session = _method(_client.Client.remove_session)
    rename_session = _method(_client.Client.rename_session)
    label_session = _method(_client.Client.label_session)
    call = _method(_client.Client.call)
    resolve = _method(_client.Client.resolve)
    finish = _method(_client.Client.finish)

    @property
    def server_id(self) -> str:
        return self._inner.server_id

    @property
    def access(self) -> Access | None:
        return self._inner.access

    @property
    def connection(self) -> Watch[ConnectionState]:
        return Watch(self._inner.connection, self._portal)

    @property
    def unknown_requests(self) -> list[UnknownRequest]:
        return list(self._get("unknown_requests"))

    @property
    def evidence(self) -> list[Evidence]:
        return list(self._get("evidence"))

    def watch_sessions(
        self, *, limit: int = PAGE, labels: Mapping[str, str] | None = None, status: Status | None = None
    ) -> Iterator[list[SessionInfo]]:
        return _Steps(self._inner.watch_sessions(limit=limit, labels=labels, status=status), self._portal)

    def forget(self, request: UnknownRequest) -> None:
        async def forget() -> None:
            self._inner.forget(request)

        _block(self._portal, forget)


@contextmanager
def connect(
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
) -> Iterator[Client]:
    """See `jackline.connect`."""
    connecting = _client.connect(
        address,
        token=token,
        ca=ca,
        allow_cleartext=allow_cleartext,
        on_unknown=on_unknown,
        outbox=outbox,
        reconnect_timeout=reconnect_timeout,
        heartbeat=heartbeat,
        wait=wait,
        tools=tools,
        max_concurrent_tools=max_concurrent_tools,
    )
    with start_blocking_portal(name=_THREAD) as portal:
        bridge = portal.wrap_async_context_manager(connecting)
        client = bridge.__enter__()
        try:
            yield Client(client, portal)
        finally:
            bridge.__exit__(None, None, None)  # a KeyboardInterrupt passed to the other thread would stop its loop
