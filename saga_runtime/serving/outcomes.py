"""Counts how sagas end, and how long they took."""

from collections import Counter
from typing import Any

import prometheus_client

from saga_runtime.engine.batch import Batch
from saga_runtime.engine.metrics import Metrics
from saga_runtime.protocol.owner import Owner
from saga_runtime.protocol.rows import Saga, SagaRow


class Outcomes:
    def __init__(self, metrics: Metrics, owner: Owner[Any]) -> None:
        self._service = service = owner.service
        self._is_untimed = owner.waits_for_people
        self._seconds = metrics.histogram("duration_seconds", "From a saga's start to its end")
        self._ended = metrics.family(
            prometheus_client.Counter, "ended", "Sagas that ended", "outcome", "failed_step"
        )
        self._ended.labels(service, Saga.COMPLETED, "")  # so that a rate exists from the start

    def on_commit(self, batch: Batch[SagaRow]) -> None:
        endings = Counter[tuple[Saga, str]]()
        for order_id, change in batch.changes.items():
            row = batch.rows[order_id]
            if change.before.is_open and not row.state.is_open:
                why = row.state.unwinding
                endings[row.state.saga, (why and why.failed_step) or ""] += 1
                if not self._is_untimed(row.state):
                    self._seconds.observe((batch.committed_at - row.created_at).total_seconds())
        for labels, count in endings.items():
            self._ended.labels(self._service, *labels).inc(count)
