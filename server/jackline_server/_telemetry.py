"""What the server tells its operators: ids for log lines, counts, durations and spans. Nothing here takes a payload.

With no exporter, a call costs about one look at a context variable.
"""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import trio

from jackline_journal.entries import Usage

log = logging.getLogger("jackline")


# A plain tuple, since each request makes one.
Ids = tuple[str | None, str | None, str | None, str | None]
_ID_NAMES = ("request_id", "attachment_id", "session_id", "run_id")

_AGENT = "jackline"
# Where the GenAI conventions have another name for a provider than ours.
_CONVENTIONAL_PROVIDERS = {"openai-responses": "openai", "gemini": "gcp.gemini"}
_USAGE_ATTRIBUTES = {
    "input": ["input_tokens"],
    "output": ["output_tokens"],
    "cache_read": ["cache_read.input_tokens"],
    "cache_write": ["cache_write.input_tokens", "cache_creation.input_tokens"],  # the second is the released name
    "reasoning": ["reasoning.output_tokens"],
}


@dataclass(slots=True)
class Span:
    name: str
    attributes: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


class Sinks(NamedTuple):
    add: Callable[[str, tuple[str, ...], float], None] | None = None  # to a counter or a histogram
    trace: Callable[[Span], AbstractContextManager[None]] | None = None


class StoreLevels(NamedTuple):
    """What is read from the store for each scrape."""

    waiting_runs: int
    oldest_waiting_run_seconds: float
    store_bytes: int


# Tasks inherit these, so two servers in one process stay apart.
sinks = ContextVar("sinks", default=Sinks())  # noqa: B039
ids: ContextVar[Ids] = ContextVar("ids", default=(None, None, None, None))


def log_fields() -> dict[str, str]:
    """A request's id can hold the caller's key, so only its digest is given."""
    known = {name: value for name, value in zip(_ID_NAMES, ids.get(), strict=True) if value}
    if "request_id" in known:
        known["request_id"] = hashlib.sha256(known["request_id"].encode()).hexdigest()[:16]
    return known


def count(metric: str, *labels: str, amount: float = 1) -> None:
    """Labels must come from a small set, and never from a peer or a model."""
    if (add := sinks.get().add) is not None:
        add(metric, labels, amount)


def observe(metric: str, seconds: float, *labels: str) -> None:
    if (add := sinks.get().add) is not None:
        add(metric, labels, seconds)


def answered(method: str, code: str | None = None) -> None:
    count("calls", method, "ok" if code is None else "refused")
    log.debug("%s: %s", method, code or "ok")


@contextmanager
def run(session_id: str, run_id: str) -> Iterator[Span]:
    token = ids.set((None, None, session_id, run_id))
    try:
        with _span("invoke_agent", _AGENT, {"gen_ai.agent.name": _AGENT}) as span:
            yield span
    finally:
        ids.reset(token)


def run_ended(span: Span, reason: str | None) -> None:
    """With no reason, the run was left for the next server."""
    span.error = {None: "cancelled", "complete": None}.get(reason, reason)
    if reason is not None:
        span.attributes["jackline.stop_reason"] = reason
        count("runs", reason)


class ModelCall(NamedTuple):
    span: Span
    provider: str
    model: str

    def first_chunk_came(self, seconds: float) -> None:
        self.span.attributes["gen_ai.response.time_to_first_chunk"] = seconds

    def first_token_came(self, seconds: float) -> None:
        observe("first_token", seconds, self.provider, self.model)

    def ended(self, usage: Usage | None, finish: str | None, failure: str | None) -> None:
        span, provider, model = self
        span.error = failure
        count("model_calls", provider, model, failure or "ok")
        if finish is not None:
            span.attributes["gen_ai.response.finish_reasons"] = [finish]
        if usage is None:
            return
        count("cost_dollars", provider, model, amount=usage.cost or 0)
        for kind, names in _USAGE_ATTRIBUTES.items():
            span.attributes |= {f"gen_ai.usage.{name}": getattr(usage, kind) for name in names}
            count("tokens", provider, model, kind, amount=getattr(usage, kind))


@contextmanager
def model_call(provider: str, model: str) -> Iterator[ModelCall]:
    attributes = {
        "gen_ai.provider.name": _CONVENTIONAL_PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model,
        "gen_ai.request.stream": True,
    }
    with _span("chat", model, attributes) as span:
        yield ModelCall(span, provider, model)


@contextmanager
def tool_call(tool: str, call_id: str) -> Iterator[Span]:
    attributes = {"gen_ai.agent.name": _AGENT, "gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id}
    with _span("execute_tool", tool, attributes) as span:
        yield span
    count("tool_calls", tool, span.error or "ok")


@contextmanager
def _span(operation: str, subject: str, attributes: dict[str, Any]) -> Iterator[Span]:
    span = Span(f"{operation} {subject}", attributes)
    if (trace := sinks.get().trace) is None:
        yield span
        return
    attributes["gen_ai.operation.name"] = operation
    attributes["gen_ai.conversation.id"], attributes["jackline.run.id"] = ids.get()[2:]
    with trace(span):
        try:
            yield span
        except BaseException as error:
            span.error = _kind_of(error)
            raise


def _kind_of(error: BaseException) -> str:
    """Never its text, which may quote a payload."""
    if isinstance(error, BaseExceptionGroup):
        return _kind_of(error.exceptions[0])
    return "cancelled" if isinstance(error, trio.Cancelled) else type(error).__name__
