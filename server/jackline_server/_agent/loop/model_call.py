"""One request to a model, with its watchdog."""

import hashlib
from typing import Any

import trio

from jackline_journal import entries as e

from ... import _telemetry
from ..._failures import log_failure
from ..models.base import FailureKind, ModelError, Provider, ProviderRequest, Reply
from ..models.catalogue import priced
from ..models.failures import is_shortage
from ..run.answer_stream import AnswerStream
from ..run.work import Work
from .capture import Capture

_THINKING_FACTOR = 5  # a model may think in silence before its first word
_PING_FACTOR = 15  # a server may hold back a long tool call until it is whole, and only ping meanwhile
_MAX_ANSWER = 3_000_000  # characters; an entry must fit a frame


class ModelAttempt:
    """After `make`, there is a `failure`, or it was `interrupted`, or `reply` is whole."""

    def __init__(self, work: Work, provider: Provider, request: ProviderRequest) -> None:
        self._work = work
        self.provider = provider
        self._request = request
        self._answer = AnswerStream(
            work, _MAX_ANSWER, lambda why: self._fail(ModelError("fatal", why)), shown=request.purpose == "turn"
        )
        self._last_heard = self._last_bytes = trio.current_time()
        self._request_hash = ""
        self._sent_at = self._latency = 0.0
        self._first_chunk_at: float | None = None
        self._streaming = trio.CancelScope()
        self.reply = Reply(self._answer.say, self._answer.think, self._on_activity, self._on_bytes)
        self.failure: ModelError | None = None
        self.interrupted = False

    @property
    def text(self) -> str:
        return self._answer.text

    @property
    def characters(self) -> int:
        """How much text and thinking has arrived."""
        return len(self._answer.text) + len(self._answer.thinking)

    def facts(self) -> dict[str, Any]:
        """The fields that every entry about a model call has."""
        return {
            "draft_id": self._answer.draft_id,
            "provider": self.provider.name,
            "model": self.provider.model,
            "text": self.text,
            "usage": self.reply.usage,
            "latency_ms": round(self._latency * 1000),
            "request_hash": self._request_hash,
            "raw_stop_reason": self.reply.raw_stop_reason,
            "route": self.provider.route,
        }

    def as_failed(self, kind: str, error: str, raw: str | None = None) -> e.FailedAttempt:
        return e.FailedAttempt(**self.facts(), kind=kind, error=error, raw_error=raw, purpose=self._request.purpose)

    async def make(self) -> None:
        with _telemetry.model_call(self.provider.name, self.provider.model) as call:
            await self._make()
            if self._first_chunk_at is not None:
                call.first_chunk_came(self._first_chunk_at - self._sent_at)
            if self._answer.first_token_at is not None:
                call.first_token_came(self._answer.first_token_at - self._sent_at)
            failure = self.failure.kind if self.failure else "cancelled" if self.interrupted else None
            call.ended(self.reply.usage, self.reply.finish, failure)

    async def _make(self) -> None:
        body = self.provider.encode(self._request)
        self._request_hash = hashlib.sha256(body).hexdigest()
        capture = Capture() if self._work.settings.capture_events else None
        self.reply.on_event = capture.add if capture else None
        self._sent_at = trio.current_time()
        async with self._answer.flowing() as nursery:
            nursery.start_soon(self._watch)
            with self._work.clock.interruptible(by_drain=True) as scope, self._streaming:
                await self._stream(body)
            self.interrupted = scope.cancelled_caught
            self._latency = trio.current_time() - self._sent_at
        self.reply.usage = await priced(self.provider, self.reply.usage)
        if capture:
            try:
                await trio.to_thread.run_sync(capture.save, self._work.session.folder, self._answer.draft_id)
            except OSError as error:  # the answer matters more than the evidence
                log_failure("keeping a model's events", error)

    async def _stream(self, body: bytes) -> None:
        try:
            await self.provider.stream(body, self.reply)
        except ModelError as error:
            self.failure = error
        except Exception as error:
            log_failure("a model call", error)
            kind: FailureKind = "transient" if is_shortage(error) else "fatal"
            self.failure = ModelError(kind, f"The model call failed with {type(error).__name__}; see the server's log.")

    def _fail(self, failure: ModelError) -> None:
        self.failure = self.failure or failure
        self._streaming.cancel()

    def _on_activity(self) -> None:
        self._last_heard = trio.current_time()
        if self._first_chunk_at is None:
            self._first_chunk_at = self._last_heard

    def _on_bytes(self) -> None:
        self._last_bytes = trio.current_time()

    async def _watch(self) -> None:
        timeout = self._work.settings.stall_timeout
        while True:
            patience = timeout if self._answer.has_text else timeout * _THINKING_FACTOR
            silent_at = max(self._last_heard, self._last_bytes) + patience
            deadline = min(silent_at, self._last_heard + timeout * _PING_FACTOR)
            if (left := deadline - trio.current_time()) <= 1e-6:
                break
            await trio.sleep(min(left, timeout))
        what = (
            f"was silent for {patience:g}" if deadline == silent_at else f"only pinged for {timeout * _PING_FACTOR:g}"
        )
        self._fail(ModelError("timeout", f"The model {what} seconds: stall_timeout is {timeout:g}."))
