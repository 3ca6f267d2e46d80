"""Delivers the webhooks that are due, side by side with the service's other replicas."""

import asyncio
import time
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NoReturn

from prometheus_client import Counter

from saga_runtime.engine.batch import Batch
from saga_runtime.engine.health import Pulse, backoff_s
from saga_runtime.engine.metrics import Metrics
from saga_runtime.errors import OutageError
from saga_runtime.postgres.database import Database
from saga_runtime.webhooks import table
from saga_runtime.webhooks.receiver import TIMEOUT_S, Receiver
from saga_runtime.webhooks.settings import WebhookSettings
from saga_runtime.webhooks.table import Retry, Webhook

MAX_IN_FLIGHT = 32
# A failed try keeps its place for this long, which bounds the work that a dead receiver causes.
_FAILURE_PAUSE_S = 1
_FIRST_RETRY_S, _RETRY_CAP_S = 2, 10 * 60
_LEASE_S = TIMEOUT_S + 5
_POLL_S = 1  # for retries, and for what another replica left behind
_GATHER_S = 0.01  # so that under load one statement serves many webhooks
_DRAIN_S = 1
_WARN_EVERY_S = 60
_DROP_EVERY_S, _DROP_ROWS = 5, 500


class Sender:
    """Its pulse tells only of the database, as a receiver must not make a service look unwell."""

    def __init__(self, settings: WebhookSettings, database: Database, metrics: Metrics) -> None:
        self.pulse = Pulse(database.service, "webhooks")
        self._settings, self._database = settings, database
        self._in_flight: set[asyncio.Task[None]] = set()
        self._delivered: list[str] = []
        self._retries: list[Retry] = []
        self._has_news = asyncio.Event()
        self._warn_at = self._drop_at = 0.0
        outcomes = metrics.family(Counter, "webhooks", "What became of webhooks", "outcome")
        self._deliveries, self._failures, self._expiries, self.faults = (
            outcomes.labels(database.service, outcome)
            for outcome in ("delivered", "failed", "expired", "faulty")
        )

    def on_commit(self, batch: Batch[Any]) -> None:
        if batch.has_webhooks:
            self._has_news.set()

    async def run(self) -> NoReturn:
        async with aclosing(Receiver(self._settings)) as receiver:
            try:
                await self.pulse.keep_running(partial(self._turn, receiver))
            finally:
                await self._drain()

    async def _turn(self, receiver: Receiver) -> None:
        self._has_news.clear()
        await self._record()
        await self._drop_expired()
        if room := MAX_IN_FLIGHT - len(self._in_flight):
            for webhook in await table.claim(self._database, room, _LEASE_S):
                self._in_flight.add(task := asyncio.create_task(self._try(receiver, webhook)))
                task.add_done_callback(self._make_room)
        self.pulse.beat()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_news.wait(), _POLL_S)
        await asyncio.sleep(_GATHER_S)

    async def _try(self, receiver: Receiver, webhook: Webhook) -> None:
        if not (failure := await receiver.post(webhook)):
            self._deliveries.inc()
            self._delivered.append(webhook.id)
            return
        self._failures.inc()
        wait_s = backoff_s(webhook.failures, _FIRST_RETRY_S, _RETRY_CAP_S)
        self._retries.append(Retry(webhook.id, failure.cause, max(wait_s, failure.retry_after_s)))
        self._has_news.set()
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_EVERY_S
            self.pulse.log.warning("a webhook failed, and will be retried", cause=failure.cause)
        await asyncio.sleep(_FAILURE_PAUSE_S)

    def _make_room(self, task: asyncio.Task[None]) -> None:
        self._in_flight.remove(task)
        self._has_news.set()

    async def _record(self) -> None:
        """In an outage the results are kept, and no more is claimed until they are written."""
        delivered, retries = self._delivered.copy(), self._retries.copy()
        if delivered or retries:
            await table.record(self._database, delivered, retries)
            del self._delivered[: len(delivered)], self._retries[: len(retries)]

    async def _drop_expired(self) -> None:
        if time.monotonic() < self._drop_at:
            return
        dropped = await table.drop_expired(
            self._database, self._settings.webhook_keep_days, _DROP_ROWS
        )
        self._expiries.inc(len(dropped))
        for saga_id, kind in dropped:
            self.pulse.log.error("webhook expired undelivered", order_id=saga_id, type=kind)
        if len(dropped) == _DROP_ROWS:
            self._has_news.set()
        else:
            self._drop_at = time.monotonic() + _DROP_EVERY_S

    async def _drain(self) -> None:
        """This only saves repeats: what is not recorded is sent again when its lease ends."""
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=_DRAIN_S)
        for task in self._in_flight:
            task.cancel()
        with suppress(OutageError, TimeoutError):
            await asyncio.wait_for(self._record(), _DRAIN_S / 2)
