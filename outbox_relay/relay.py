"""Moves one outbox's rows to Kafka in order, at least once, while other relays stand by."""

import asyncio
import time
from contextlib import suppress
from typing import NoReturn

from aiokafka import AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError

from outbox_relay.outbox import LEASE_S, Outbox, Unsent
from outbox_relay.publishing import MAX_BATCH_BYTES, publish
from saga_runtime.database import Database
from saga_runtime.errors import OutageError
from saga_runtime.health import Pulse
from saga_runtime.kafka import Kafka
from saga_runtime.topic import require_safe_topic

_MAX_ROWS = 2000
_STANDBY_S = 1
# Another process's commits can only be found by polling: often after work, seldom when idle.
_MIN_POLL_S = 0.005
_MAX_POLL_S = 0.25


class Relay:
    def __init__(self, database: Database, kafka: Kafka) -> None:
        self.pulse = Pulse(database.service, "relay")
        self._outbox = Outbox(database)
        self._kafka = kafka
        self._woken = asyncio.Event()
        self._acknowledged: list[int] = []
        self._limit = _MAX_ROWS
        self._renew_at = 0.0
        self._polled_at = 0.0  # when a poll last found rows that nobody had told us of
        self._is_drained = False

    def wake(self) -> None:
        """Called after a commit in this process, to spare it the wait for the next poll."""
        self._woken.set()

    async def run(self) -> NoReturn:
        try:
            await self.pulse.keep_running(self._relay)
        finally:
            with suppress(OutageError):
                await self._outbox.advance(self._acknowledged, limit=0)
                await self._outbox.lease(duration_s=0)

    async def _relay(self) -> None:
        await require_safe_topic(self._kafka)  # start-up cannot tell while Kafka is away
        async with self._kafka.producer(max_batch_size=MAX_BATCH_BYTES) as producer:
            while await self._round(producer):
                self.pulse.beat()

    async def _round(self, producer: AIOKafkaProducer) -> bool:
        """Returns whether the producer is still fit for use."""
        if not await self._is_active():
            await asyncio.sleep(_STANDBY_S)
            return True
        await self._rest()
        was_woken = self._woken.is_set()
        self._woken.clear()
        rows = await self._outbox.advance(self._acknowledged, self._limit)
        self._acknowledged = []
        self._is_drained = False
        if not rows:
            self._is_drained = True
            return True
        if not was_woken:
            self._polled_at = time.monotonic()
        try:
            await publish(producer, self._kafka.topic, rows)
        except (MessageSizeTooLargeError, RecordListTooLargeError):
            await self._isolate(rows)
            return False
        self._acknowledged = [row.seq for row in rows]
        self._limit = min(2 * self._limit, _MAX_ROWS)
        self._is_drained = was_woken and len(rows) < self._limit // 2
        return True

    async def _is_active(self) -> bool:
        """A relay that overruns its lease only repeats rows, still in order, which is harmless."""
        if (now := time.monotonic()) >= self._renew_at:
            if not await self._outbox.lease():
                return False
            self._renew_at = now + LEASE_S / 3
        return True

    async def _rest(self) -> None:
        if self._is_drained and not self._woken.is_set():
            quiet_s = time.monotonic() - self._polled_at
            with suppress(TimeoutError):
                async with asyncio.timeout(min(max(quiet_s / 10, _MIN_POLL_S), _MAX_POLL_S)):
                    await self._woken.wait()

    async def _isolate(self, rows: list[Unsent]) -> None:
        """Halves the round until the row that is too large stands alone, and holds its order."""
        self._limit = max(1, len(rows) // 2)
        if len(rows) == 1:
            envelope = rows[0].envelope
            size_bytes = len(envelope.payload.encode())
            refusal = (
                f"{envelope.type} of {size_bytes:,} bytes is over the topic's max.message.bytes"
            )
            await self._outbox.hold(rows[0], refusal)
            self.pulse.log.error("order held", order_id=envelope.key, cause=refusal)
