"""Turns tracing on when OpenTelemetry's own variables name an endpoint."""

import os
from functools import cache
from typing import TYPE_CHECKING

from saga_runtime.errors import UserError

if TYPE_CHECKING:
    from saga_runtime.engine.tracing import Tracer

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_tracers: list[Tracer] = []


@cache
def tracer_for(service: str) -> Tracer | None:
    if not any(map(os.environ.get, _ENDPOINTS)):
        return None
    if (
        protocol := os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    ) != "http/protobuf":
        raise UserError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, not {protocol}")
    try:
        from saga_runtime.engine.tracing import Tracer
    except ImportError:
        raise UserError(f"{_ENDPOINTS[0]} needs the `otel` extra: pip install '.[otel]'") from None
    _tracers.append(Tracer(service))
    return _tracers[-1]


def flush_traces() -> None:
    for tracer in _tracers:
        tracer.flush()
