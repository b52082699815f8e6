"""What all the links of one client share."""

import inspect
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any

import anyio
import anyio.lowlevel
import anyio.to_thread
from anyio.abc import TaskGroup

from jackline_protocol._endpoint import checked_token
from jackline_protocol._services import TOOLS

from ._errors import JacklineError
from ._records import LOCAL_PRINCIPAL, Access, Evidence
from ._transport import Connector

_EVIDENCE_KEPT = 1000
_STREAMS_MERGED = 32
_FIRST_DELAY, _GROWTH, _LONGEST_DELAY = 0.05, 1.6, 5.0
_STABLE_PERIOD = 5.0

TokenSource = Callable[[], str | Awaitable[str]]


@dataclass
class ClientContext:
    connector: Connector
    tasks: TaskGroup
    reconnect_timeout: float
    heartbeat: float
    random: Random  # the only source of chance, so that a simulation can seed it
    access_token: str | TokenSource | None = field(default=None, repr=False)
    max_tool_calls: int = 16
    first_try_until: float = -math.inf
    access: Access | None = None
    closed: bool = False
    server_id: str = ""
    services: frozenset[str] = frozenset()
    evidence: deque[Evidence] = field(default_factory=lambda: deque(maxlen=_EVIDENCE_KEPT))

    def __post_init__(self) -> None:
        self.tool_places = anyio.Semaphore(self.max_tool_calls, fast_acquire=True)
        self.tool_threads = anyio.CapacityLimiter(self.max_tool_calls)
        self.owed_reports: dict[str, tuple[str, str]] = {}  # by claim: the session's id and the call's key
        loop: Any = anyio.lowlevel.current_token().native_token
        self._call_soon = getattr(loop, "run_sync_soon", None) or loop.call_soon_threadsafe

    def call_soon(self, function: Callable[[], None]) -> None:
        """Safe on any thread, and in a finalizer."""
        if not self.closed:
            with suppress(RuntimeError):  # the event loop has ended
                self._call_soon(function)

    async def current_token(self) -> str | None:
        if not callable(source := self.access_token):
            return source
        # In a list, because trio refuses a thread that returns a coroutine.
        [token] = await anyio.to_thread.run_sync(lambda: [source()], abandon_on_cancel=True)
        return checked_token(await token if inspect.isawaitable(token) else token)

    @property
    def principal(self) -> str:
        return LOCAL_PRINCIPAL if self.access is None else self.access.identity

    def require_tool_service(self, feature: str) -> None:
        """That service came together with other features, so it tells whether a server has those too."""
        if TOOLS not in self.services:
            raise JacklineError(f"this server is too old for {feature}: upgrade it to Jackline 0.2.0 or later")

    def token(self, bits: int) -> str:
        return f"{self.random.getrandbits(bits):0{bits // 4}x}"

    def note(self, session_id: str | None, kind: str, **details: Any) -> None:
        record = Evidence(anyio.current_time(), session_id, kind, details)
        if kind == "updates":
            self._merge(record)
        self.evidence.append(record)

    def _merge(self, updates: Evidence) -> None:
        """Keep a stream of updates as one range, so that it does not push everything else out."""
        for back in range(1, min(len(self.evidence), _STREAMS_MERGED) + 1):
            earlier = self.evidence[-back]
            if earlier.kind != "updates":
                return
            if (earlier.session_id, earlier.details["subscription_id"], earlier.details["last"] + 1) == (
                updates.session_id,
                updates.details["subscription_id"],
                updates.details["first"],
            ):
                updates.details["first"] = earlier.details["first"]
                del self.evidence[-back]
                return


class Backoff:
    """Jittered delays that grow, and start again once a stable period has passed without one."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._delay = _FIRST_DELAY
        self._working_since: float | None = None

    def working(self) -> None:
        if self._working_since is None:
            self._working_since = anyio.current_time()

    async def sleep(self) -> None:
        if self._working_since is not None and anyio.current_time() - self._working_since >= _STABLE_PERIOD:
            self._delay = _FIRST_DELAY
        self._working_since = None
        delay, self._delay = self._delay, min(self._delay * _GROWTH, _LONGEST_DELAY)
        await anyio.sleep(delay * self._random.uniform(0.5, 1))
