"""One call, checked and bound to its method."""

import hashlib
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from jackline_protocol._messages import Strict
from jackline_protocol._services import Call

from .._store.receipts import FINGERPRINT_LENGTH
from .members import Access, DenseResult, Hosted, Injected, Method
from .permissions import Grant, check
from .session import HostedSession


class Unrecorded(Strict):
    """An argument of which a receipt keeps nothing, not even a digest. A repeat may therefore give another."""


class _Caller(Protocol):
    async def on_dense_thread(self, work: Callable[[], bytes]) -> bytes: ...


class Invocation:
    __slots__ = ("_arguments", "_call", "_caller", "_service", "dense", "grant", "method", "session")

    def __init__(
        self, call: Call, hosted: Hosted, session: HostedSession | None, caller: _Caller, grant: Grant | None
    ) -> None:
        self.method: Method = hosted.method(call.member)
        self.session = session
        self._call = call
        self.authorize(grant)
        self._arguments = self.method.check(call.args)
        self._service = hosted.service
        self._caller = caller
        self.dense: DenseResult | None = None  # what `run_inline` has left for `run` to finish

    def authorize(self, grant: Grant | None) -> None:
        check(grant, self._call, self.method.kind, self.method.audience, on_session=self.session is not None)
        self.grant = grant

    def run_inline(self) -> bytes | None:
        """The encoded result of a method that does not wait, unless this sets `dense`."""
        result = self.method.encode(self._start(None))
        if isinstance(result, DenseResult):
            self.dense = result
            return None
        return result

    async def run(self, change: Injected | None = None) -> bytes | None:
        result: bytes | DenseResult | None = self.dense
        if result is None:
            value = self._start(change)
            result = self.method.encode(await value if self.method.is_async else value)
        return await self._caller.on_dense_thread(result.encode) if isinstance(result, DenseResult) else result

    def fingerprint(self) -> str:
        """What makes two requests the same operation. The order of a map's keys does not count."""
        call = self._call
        args = [raw for raw, arg in zip(call.args, self._arguments, strict=False) if not isinstance(arg, Unrecorded)]
        parts = [None if self.session is None else self.session.incarnation, call.service_id, call.member, args]
        return ("1:" + hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest())[:FINGERPRINT_LENGTH]

    def _start(self, change: Injected | None) -> Any:
        method = self.method
        if not method.injected:
            return method.function(self._service, *self._arguments)
        injected = [self._inject(kind, change) for kind in method.injected]
        return method.function(self._service, *injected, *self._arguments)

    def _inject(self, kind: type, change: Injected | None) -> object:
        if kind is Access and (grant := self.grant) is not None:
            return Access(principal=grant.principal, role=grant.role, session_id=grant.session_id)
        return self._caller if isinstance(self._caller, kind) else change
