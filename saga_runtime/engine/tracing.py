"""One OpenTelemetry trace for each order. Without an OTLP endpoint, none of this is loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from saga_runtime.decision import Call
from saga_runtime.engine.inputs import Delivery, Input, Request
from saga_runtime.envelope import TRACEPARENT, Envelope

_W3C = TraceContextTextMapPropagator()


class Tracer:
    """Spans carry the order's id and the names of messages, and never a field's value."""

    def __init__(self, service: str) -> None:
        resource = Resource.create({"service.name": f"saga-{service}"})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("saga_runtime")

    def turn(self, spans: list[Span], item: Input, parent: str | None) -> str:
        """Adds the span of one rule to `spans`, and gives the context that its effects carry.

        The spans of a batch that does not commit are never ended, as nothing of it happened.
        """
        kinds = {Delivery: SpanKind.CONSUMER, Request: SpanKind.SERVER}
        name = f"process {type(item.message).__name__}"
        span = self._start(name, item.order_id, parent, kinds.get(type(item), SpanKind.INTERNAL))
        spans.append(span)
        _W3C.inject(carrier := dict[str, str](), trace.set_span_in_context(span))
        return carrier[TRACEPARENT]

    @contextmanager
    def calling(self, call: Call, order_id: str, parent: str | None) -> Iterator[None]:
        span = self._start(f"call {type(call).__name__}", order_id, parent, SpanKind.CLIENT)
        try:
            yield
        except Exception as error:
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise
        finally:
            span.end()

    def sent(self, envelope: Envelope, committed_at: datetime) -> None:
        """From the commit to the broker's acknowledgement."""
        name, start_ns = f"send {envelope.type}", int(committed_at.timestamp() * 1e9)
        span = self._start(
            name, envelope.saga_id, envelope.traceparent, SpanKind.PRODUCER, start_ns
        )
        span.set_attributes({"messaging.system": "kafka", "messaging.message.id": envelope.id})
        span.end()

    def flush(self) -> None:
        self._provider.force_flush()

    def _start(
        self, name: str, order_id: str, parent: str | None, kind: SpanKind, at_ns: int | None = None
    ) -> Span:
        context = _W3C.extract({TRACEPARENT: parent} if parent else {})
        return self._tracer.start_span(
            name, context, kind, {"order.id": order_id}, start_time=at_ns
        )
