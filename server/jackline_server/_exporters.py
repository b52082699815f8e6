"""Telemetry's ways out, Prometheus and OTLP. Their libraries are an extra, and load only when they are asked for."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import trio

from jackline_protocol._extras import explain_import

from ._settings import Settings
from ._store import StoreError
from ._telemetry import Sinks, Span, StoreLevels

if TYPE_CHECKING:
    from prometheus_client import Metric

log = logging.getLogger("jackline")

_EXPORT_TIMEOUT = 3.0  # seconds
_READ_TIMEOUT = 2.0
_MAX_SERIES = 2000  # sessions can name models without end
_COUNTERS = {
    "connections_accepted": ("Connections accepted.", ()),
    "protocol_errors": ("Connections closed for breaking the protocol.", ("layer",)),
    "calls": ("Requests answered.", ("method", "outcome")),
    "resyncs": ("Times that a subscriber fell behind, and needed a new snapshot.", ()),
    "receipts": ("Requests with a receipt, and answers to resolve.", ("operation", "status")),
    "runs": ("Runs that started and have ended.", ("stop_reason",)),
    "model_calls": ("Requests to a model.", ("provider", "model", "outcome")),
    "tokens": ("Tokens as the provider counted them.", ("provider", "model", "kind")),
    "cost_dollars": ("US dollars, where the price is known.", ("provider", "model")),
    "tool_calls": ("Tool calls that ran.", ("tool", "outcome")),
}
_HISTOGRAMS = {
    "commit": ("From asking for a commit until it is synced.", ()),
    "first_token": ("From a request to a model until its first text or thinking.", ("provider", "model")),
}
_BUCKETS = {  # seconds
    "commit": (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
    "first_token": (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120),
}
_LEVELS = {
    "waiting_runs": "Runs that wait for a person, or for a client that serves a tool.",
    "oldest_waiting_run_seconds": "How long the oldest of the waiting runs has waited.",
    "store_bytes": "The size of the store on its disk.",
}


class ExportError(Exception):
    """The message says what to change."""


class _StoreCollector:
    """Prometheus calls it on a scrape's thread. While the store does not answer, the scrape goes without its levels."""

    def __init__(self, read: Callable[[], Awaitable[StoreLevels]]) -> None:
        self._read = read
        self._loop = trio.lowlevel.current_trio_token()

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import GaugeMetricFamily

        with suppress(StoreError, trio.TooSlowError, trio.RunFinishedError, trio.Cancelled):
            levels = trio.from_thread.run(self._read_in_time, trio_token=self._loop)
            for name, text in _LEVELS.items():
                yield GaugeMetricFamily(f"jackline_{name}", text, getattr(levels, name))

    async def _read_in_time(self) -> StoreLevels:
        with trio.fail_after(_READ_TIMEOUT):
            return await self._read()


class Exporters:
    def __init__(
        self, settings: Settings, connections: Callable[[], int], levels: Callable[[], Awaitable[StoreLevels]]
    ) -> None:
        self.metrics_url: str | None = None
        port, url = settings.metrics_port, settings.otlp_endpoint
        with ExitStack() as self._open:
            try:
                self.sinks = Sinks(
                    None if port is None else self._serve_metrics(port, connections, levels),
                    None if url is None else self._send_spans(url),
                )
            except ImportError as error:
                raise ExportError(explain_import(error, "exporting metrics or spans", "telemetry")) from None
            self._open = self._open.pop_all()

    async def aclose(self) -> None:
        """Sends the last spans. A collector that is down cannot hold up the stop for long."""
        if any(self.sinks):
            with trio.move_on_after(_EXPORT_TIMEOUT, shield=True):
                await trio.to_thread.run_sync(self._open.close, abandon_on_cancel=True)

    def _serve_metrics(
        self, port: int, connections: Callable[[], int], levels: Callable[[], Awaitable[StoreLevels]]
    ) -> Callable[[str, tuple[str, ...], float], None]:
        import prometheus_client as prometheus

        registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        prometheus.Gauge("jackline_connections", "Open connections.", registry=registry).set_function(connections)
        counters = {
            name: prometheus.Counter(f"jackline_{name}", text, labels, registry=registry)
            for name, (text, labels) in _COUNTERS.items()
        }
        histograms = {
            name: prometheus.Histogram(f"jackline_{name}_seconds", *about, registry=registry, buckets=_BUCKETS[name])
            for name, about in _HISTOGRAMS.items()
        }
        registry.register(_StoreCollector(levels))
        try:
            server, _ = prometheus.start_http_server(port, "127.0.0.1", registry)
        except OSError as error:
            raise ExportError(f"cannot serve metrics on port {port}: {error.strerror}. Change metrics_port") from None
        self._open.callback(server.server_close)
        self._open.callback(server.shutdown)
        self.metrics_url = f"http://127.0.0.1:{server.server_port}/metrics"
        log.info("metrics are at %s", self.metrics_url)

        series: set[tuple[str, ...]] = set()
        by_model = {name for name, (_, labels) in (_COUNTERS | _HISTOGRAMS).items() if "model" in labels}

        def add(name: str, labels: tuple[str, ...], amount: float) -> None:
            if name in by_model and (name, *labels) not in series:
                if len(series) < _MAX_SERIES:
                    series.add((name, *labels))
                else:
                    labels = (labels[0], "(other)", *labels[2:])
            if name in histograms:
                (histograms[name].labels(*labels) if labels else histograms[name]).observe(amount)
            else:
                (counters[name].labels(*labels) if labels else counters[name]).inc(max(amount, 0))

        return add

    def _send_spans(self, url: str) -> Callable[[Span], AbstractContextManager[None]]:
        endpoint = _traces_url(url)

        from opentelemetry.context import Context
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace import SpanKind, StatusCode

        resource = Resource.create({"service.name": "jackline"}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=_EXPORT_TIMEOUT)))
        self._open.callback(provider.shutdown)
        tracer = provider.get_tracer("jackline")

        @contextmanager
        def trace(span: Span) -> Iterator[None]:
            operation = span.attributes["gen_ai.operation.name"]
            with tracer.start_as_current_span(
                span.name,
                Context() if operation == "invoke_agent" else None,  # each run is a trace of its own
                SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
                span.attributes,
                record_exception=False,  # both would quote the exception's text
                set_status_on_exception=False,
            ) as exported:
                try:
                    yield
                finally:
                    exported.set_attributes(span.attributes)
                    if span.error is not None:
                        exported.set_attribute("error.type", span.error)
                        exported.set_status(StatusCode.ERROR, span.error)

        return trace


def _traces_url(url: str) -> str:
    """The exporter logs its address when it fails, so that may hold no secret."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not set("@?#") & set(url):
            return url.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
    except ValueError:
        pass
    raise ExportError(
        "otlp_endpoint should look like http://localhost:4318, with no user or query. "
        "Credentials go in OTEL_EXPORTER_OTLP_HEADERS"
    )
