"""Moves one outbox's rows to Kafka in order, at least once, while other relays stand by."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import NoReturn

from aiokafka import AIOKafkaProducer
from aiokafka.errors import InvalidTimestampError

from outbox_relay.handover import Handover
from outbox_relay.outbox import LEASE_S, Outbox, Unsent
from outbox_relay.publishing import MAX_BATCH_BYTES, publish
from outbox_relay.refusals import REFUSALS, explain, restamped
from saga_runtime.engine.deployment import Membership
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.telemetry import tracer_for
from saga_runtime.errors import OutageError
from saga_runtime.kafka.clients import Kafka
from saga_runtime.kafka.topic import require_safe_topic, require_still_safe

_MAX_ROWS = 2000
_STANDBY_S = 1
# Another process's commits can only be found by polling: often after work, seldom when idle.
_MIN_POLL_S = 0.005
_MAX_POLL_S = 0.25
_RESTAMP_FOR_S = 60
# The topic may be altered, or deleted and made again, at any time. So a row is removed only once
# the topic has been seen to be safe after acknowledging it.
_CHECK_TOPIC_S = 0.2
_CHECK_IDLE_TOPIC_S = 5
_LAST_CHECK_S = 1


class Relay:
    def __init__(self, membership: Membership, kafka: Kafka) -> None:
        database = membership.database
        self.pulse = Pulse(database.service, "relay")
        self.handover = Handover(membership.deployment)
        self._outbox = Outbox(database, membership.deployment)
        self._membership = membership
        self._kafka = kafka
        self._tracer = tracer_for(database.service)
        self._acknowledged: list[int] = []  # removed after the next check of the topic
        self._checked_at = 0.0
        self._limit = _MAX_ROWS
        self._renew_at = 0.0
        self._polled_at = 0.0
        self._found_others_at = 0.0
        self._restamp_until = 0.0

    async def run(self) -> NoReturn:
        try:
            await self.pulse.keep_running(self._relay)
        finally:
            with suppress(OutageError, TimeoutError):
                if self._acknowledged:
                    await asyncio.wait_for(require_safe_topic(self._kafka), _LAST_CHECK_S)
                    await self._outbox.advance(self._acknowledged, limit=0, remove=True)
            with suppress(OutageError):
                await self._outbox.lease(duration_s=0)

    async def _relay(self) -> None:
        self.handover.distrust()
        if (epoch := self._membership.database.epoch) != self._outbox.epoch:
            # A restored database gives those numbers to other rows.
            self._acknowledged, self._outbox.epoch = [], epoch
        await self._check_topic(require_safe_topic(self._kafka))
        await self._membership.require_topic()
        async with self._kafka.producer(max_batch_size=MAX_BATCH_BYTES) as producer:
            while await self._round(producer):
                self.pulse.beat()

    async def _round(self, producer: AIOKafkaProducer) -> bool:
        """Returns whether the producer is still fit for use."""
        if not await self._is_active():
            self.handover.distrust()
            await asyncio.sleep(_STANDBY_S)
            return True
        if not (rows := await self._next_rows(producer)):
            return True
        await self._membership.confirm()
        is_restamping = time.monotonic() < self._restamp_until
        try:
            await publish(producer, self._kafka.topic, restamped(rows) if is_restamping else rows)
        except REFUSALS as refusal:
            if isinstance(refusal, InvalidTimestampError) and not is_restamping:
                self._start_restamping()
            else:
                await self._isolate(rows, refusal)
            return False
        self._acknowledged += (row.seq for row in rows)
        if self._tracer:
            for row in rows:
                self._tracer.sent(row.envelope, row.time)
        self._limit = min(2 * self._limit, _MAX_ROWS)
        if not self.handover.cross_off(rows):
            self._found_others_at = time.monotonic()
        return True

    async def _is_active(self) -> bool:
        """A relay that overruns its lease only repeats rows, still in order, which is harmless."""
        if (now := time.monotonic()) >= self._renew_at:
            if not await self._outbox.lease():
                return False
            self._renew_at = now + LEASE_S / 3
        return True

    async def _next_rows(self, producer: AIOKafkaProducer) -> list[Unsent]:
        quiet_s = time.monotonic() - self._found_others_at
        poll_at = self._polled_at + min(max(quiet_s / 10, _MIN_POLL_S), _MAX_POLL_S)
        await self.handover.wait(until=poll_at)
        is_poll_due = time.monotonic() >= poll_at or self._outbox.holds_orders
        if not is_poll_due and (rows := self.handover.rows(self._limit)):
            return rows
        check_every_s = _CHECK_TOPIC_S if self._acknowledged else _CHECK_IDLE_TOPIC_S
        if checks := time.monotonic() >= self._checked_at + check_every_s:
            await self._check_topic(require_still_safe(producer.client, self._kafka.topic))
        self.handover.polling()
        rows, has_more = await self._outbox.advance(self._acknowledged, self._limit, remove=checks)
        if checks:
            self._acknowledged = []
        self._polled_at = time.monotonic()
        if has_more:
            self.handover.ask_for_poll()
        return rows

    async def _check_topic(self, check: Awaitable[None]) -> None:
        try:
            await check
        except Exception:
            self._acknowledged = []  # they may be lost, so they are sent again
            raise
        self._checked_at = time.monotonic()

    def _start_restamping(self) -> None:
        self._restamp_until = time.monotonic() + _RESTAMP_FOR_S
        self.pulse.log.warning(
            "stamping events with the time of sending",
            cause="Kafka refused the time of a commit as too old or too far ahead: unless the"
            " outbox was held up, check the database's clock",
        )

    async def _isolate(self, rows: list[Unsent], refusal: Exception) -> None:
        """Halves the round until the row that is refused stands alone, and holds its order."""
        self._limit = max(1, len(rows) // 2)
        if len(rows) == 1:
            cause = explain(refusal, rows[0].envelope)
            await self._outbox.hold(rows[0], cause)
            self.pulse.log.error("order held", order_id=rows[0].envelope.key, cause=cause)
