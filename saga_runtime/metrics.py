"""One service's Prometheus metrics. They are counted a batch at a time, not an event at a time."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge

from saga_runtime.batch import Batch


class Metrics:
    def __init__(self, service: str) -> None:
        self.registry = CollectorRegistry()  # its own, as services can share a process
        self._service = service
        self._batches = self._counter("batches", "Batches committed")
        self._applied = self._counter("events_applied", "Events that reached a rule")
        self._duplicates = self._counter("events_duplicate", "Events dropped by the step log")
        self._parked = self._counter("events_parked", "Records parked")
        self._emitted = self._counter("events_emitted", "Events written to the outbox")
        self.skipped = self._counter("events_skipped", "Events of known types with no rule here")
        self.unknown = self._counter("events_unknown", "Events skipped as their type is unknown")
        self.missed = self._counter("events_missed", "Records deleted before they were read")
        self.lag = Gauge(
            "saga_consumer_lag",
            "Unread events in our partitions",
            ["service"],
            registry=self.registry,
        ).labels(service)

    def count(self, batch: Batch[Any]) -> None:
        self._batches.inc()
        self._applied.inc(len(batch.steps))
        self._duplicates.inc(batch.duplicates)
        self._parked.inc(len(batch.parked))
        self._emitted.inc(len(batch.outbox))

    def _counter(self, name: str, meaning: str) -> Counter:
        counter = Counter(f"saga_{name}", meaning, ["service"], registry=self.registry)
        return counter.labels(self._service)
