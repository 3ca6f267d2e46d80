"""One service's Prometheus metrics. They are counted a batch at a time, or read when scraped."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from saga_runtime.engine.batch import Batch
from saga_runtime.engine.health import Pulse
from saga_runtime.errors import OutageError
from saga_runtime.postgres.backlog import BACKLOG
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.slot import SLOT
from saga_runtime.webhooks.table import WEBHOOK_BACKLOG

_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)
_WAITING = {
    "oldest_unsent_s": ("saga_outbox_oldest_seconds", "Age of the oldest event in the outbox"),
    "parked": ("saga_parked", "Records parked now"),
    "deferred": ("saga_deferred", "Events that wait for a lock, a retry or newer code now"),
    "escalated": ("saga_escalated", "Sagas escalated now"),
    "failing_calls": ("saga_failing_calls", "Provider calls that keep failing"),
}
_SLOT = {
    "is_connected": ("saga_cdc_connected", "1 if the connector is reading its slot"),
    "is_lost": ("saga_cdc_slot_lost", "1 if Postgres has discarded WAL that the slot needs"),
    "lag_bytes": ("saga_cdc_lag_bytes", "WAL that the connector has not confirmed"),
    "retained_bytes": ("saga_cdc_retained_bytes", "WAL that Postgres keeps for the slot"),
}
_WEBHOOKS = {
    "waiting": ("saga_webhooks_waiting", "Webhooks not delivered yet"),
    "failing": ("saga_webhooks_failing", "Webhooks that keep failing"),
    "oldest_s": ("saga_webhooks_oldest_seconds", "Age of the oldest undelivered webhook"),
}
_GAUGES = _WAITING | _SLOT | _WEBHOOKS


class Metrics:
    def __init__(self, database: Database, pulses: Sequence[Pulse]) -> None:
        self._registry = CollectorRegistry()  # its own, as services can share a process
        self._registry.register(self)
        self._service = database.service
        self._database, self._pulses = database, pulses
        self._waiting: dict[str, float | None] = {}
        self._batches = self.counter("batches", "Batches committed")
        self._applied = self.counter("events_applied", "Events that reached a rule")
        self._duplicates = self.counter("events_duplicate", "Events dropped by the step log")
        self._parked = self.counter("events_parked", "Records parked")
        self._emitted = self.counter("events_emitted", "Events written to the outbox")
        self.skipped = self.counter("events_skipped", "Events of known types with no rule here")
        self.unknown = self.counter("events_unknown", "Events skipped as their type is unknown")
        self.foreign = self.counter("events_foreign", "Events skipped as another deployment's")
        self.missed = self.counter("events_missed", "Records deleted before they were read")
        self.step_seconds = self.histogram(
            "step_seconds", "From an event's commit until it is applied, for each batch's oldest"
        )
        self._read = self.family(Counter, "records_read", "Records read", "partition")
        self._lag = self.family(Gauge, "consumer_lag", "Unread records", "partition")

    def count(self, batch: Batch[Any]) -> None:
        self._batches.inc()
        for counter, amount in (
            (self._applied, len(batch.steps)),
            (self._duplicates, batch.duplicates),
            (self._parked, len(batch.parked)),
            (self._emitted, len(batch.outbox)),
        ):
            if amount:
                counter.inc(amount)

    def count_read(self, partition: int, records: int) -> None:
        self._read.labels(self._service, partition).inc(records)

    def set_lag(self, unread: dict[int, int]) -> None:
        self._lag.clear()  # of partitions that have moved to another replica
        for partition, records in unread.items():
            self._lag.labels(self._service, partition).set(records)

    def counter(self, name: str, meaning: str) -> Counter:
        counter: Counter = self.family(Counter, name, meaning).labels(self._service)
        return counter

    def histogram(self, name: str, meaning: str) -> Histogram:
        histogram: Histogram = self.family(Histogram, name, meaning, buckets=_BUCKETS_S).labels(
            self._service
        )
        return histogram

    def family(self, kind: Any, name: str, meaning: str, *labels: str, **options: Any) -> Any:
        return kind(
            f"saga_{name}", meaning, ["service", *labels], registry=self._registry, **options
        )

    async def scrape(self) -> bytes:
        self._waiting = {}
        with suppress(OutageError):  # the loops' own metrics will show that
            self._waiting = dict((await self._database.fetch(BACKLOG))[0])
            for slot in await self._database.fetch(SLOT):
                self._waiting |= {name: slot[name] for name in _SLOT if slot[name] is not None}
            [webhooks] = await self._database.fetch(WEBHOOK_BACKLOG)
            self._waiting |= {name: webhooks[name] for name in _WEBHOOKS}
        return generate_latest(self._registry)

    def collect(self) -> list[Metric]:
        labels = ["service", "loop"]
        stalled = GaugeMetricFamily("saga_loop_stalled", "1 if it makes no progress", labels=labels)
        retries = CounterMetricFamily("saga_retries", "Failures that were retried", labels=labels)
        for pulse in self._pulses:
            stalled.add_metric([self._service, pulse.loop], bool(pulse.stall))
            retries.add_metric([self._service, pulse.loop], pulse.retries)
        families: list[Metric] = [stalled, retries]
        for column, value in self._waiting.items():
            families.append(gauge := GaugeMetricFamily(*_GAUGES[column], labels=["service"]))
            gauge.add_metric([self._service], value or 0)
        return families
