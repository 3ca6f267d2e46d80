"""Reads the topic as the service's group, and commits offsets only for what is durable."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Generic, NoReturn

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import (
    CommitFailedError,
    IllegalStateError,
    KafkaError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
)

from events import envelope
from saga_runtime.decision import S
from saga_runtime.decoding import KNOWN_TYPES, decode
from saga_runtime.gaps import Gap
from saga_runtime.health import STALLED_AFTER_S, Pulse
from saga_runtime.inputs import Delivery, Parking, RawRecord
from saga_runtime.kafka import TIMEOUT_S, Kafka
from saga_runtime.metrics import Metrics
from saga_runtime.rulebook import Rulebook
from saga_runtime.salvage import flaw_in
from saga_runtime.tasks import together
from saga_runtime.writer import Writer

_COMMIT_EVERY_S = 0.5
_PROBE_EVERY_S = 3
_GROUP_OPTIONS = {
    # A killed replica's partitions move within the session timeout.
    "session_timeout_ms": 6000,
    "heartbeat_interval_ms": 1000,
    # So do those of a replica that is alive but stuck, as when cut off from its database.
    "max_poll_interval_ms": STALLED_AFTER_S * 1000,
    "max_poll_records": 4000,
    "auto_offset_reset": "none",  # aiokafka would pass over deleted records without a word
}


class Consumer(Generic[S]):
    def __init__(
        self, rules: Rulebook[S], writer: Writer[S], kafka: Kafka, metrics: Metrics
    ) -> None:
        self.pulse = Pulse(rules.service, "consumer")
        self._rules = rules
        self._wanted = {name.encode() for name in rules.events}
        self._writer = writer
        self._kafka = kafka
        self._metrics = metrics
        self._applied: dict[TopicPartition, int] = {}  # the next offset, for each of ours
        self._committed: dict[TopicPartition, int] = {}
        self._joined = asyncio.Event()
        self._polled_at = 0.0

    async def run(self) -> NoReturn:
        await self.pulse.keep_running(self._consume)

    async def _consume(self) -> None:
        group = self._kafka.group(self._rules.service)
        self._joined.clear()
        async with self._kafka.consumer(group_id=group, **_GROUP_OPTIONS) as consumer:
            consumer.subscribe([self._kafka.topic], listener=_OnAssigned(self._start_afresh))
            try:
                await together(
                    self._poll(consumer), self._keep_committing(consumer), self._probe(consumer)
                )
            finally:
                with suppress(KafkaError, TimeoutError):  # it only spares the next reader some work
                    await self._commit(consumer, timeout_s=1)

    def _start_afresh(self) -> None:
        # Another replica may have had these partitions in the meantime.
        self._applied, self._committed = {}, {}
        self._writer.forget_rows()
        self._joined.set()

    async def _poll(self, consumer: AIOKafkaConsumer) -> NoReturn:
        while True:
            try:
                polled = await consumer.getmany(timeout_ms=1000)
            except NoOffsetForPartitionError as error:
                await self._go_to_oldest(consumer, error.args[0], wanted=0)
                continue
            except OffsetOutOfRangeError as error:
                await self._go_to_oldest(consumer, *error.args[0].popitem())
                continue
            applied = self._applied  # a rebalance during the write leaves this one behind
            if polled:
                await self._writer.deliver(self._decode(polled.values()))
                applied |= {partition: got[-1].offset + 1 for partition, got in polled.items()}
            else:
                # With nothing in hand a position is safe too, and it passes transaction markers.
                with suppress(IllegalStateError, TimeoutError):
                    async with asyncio.timeout(1):
                        applied |= {p: await consumer.position(p) for p in consumer.assignment()}
            self._polled_at = time.monotonic()

    async def _go_to_oldest(
        self, consumer: AIOKafkaConsumer, partition: TopicPartition, wanted: int
    ) -> None:
        """A gap is on record before it is passed."""
        # aiokafka counts a poll that raised as still running, and would never see us as stuck.
        consumer._subscription._fetch_count = 0
        oldest = (await consumer.beginning_offsets([partition]))[partition]
        gap = Gap(partition.topic, partition.partition, wanted, oldest)
        if gap.wanted != gap.oldest:
            await self._writer.deliver([gap.parking()])
            self._metrics.missed.inc(gap.missed)
        with suppress(IllegalStateError):  # it is another replica's by now
            consumer.seek(partition, oldest)
            self._applied[partition] = oldest

    def _decode(self, polled: Iterable[list[ConsumerRecord]]) -> list[Delivery | Parking]:
        items: list[Delivery | Parking] = []
        skipped = unknown = 0
        for records in polled:
            for got in records:
                name = envelope.header(got.headers, envelope.TYPE)
                if name and name not in self._wanted:
                    if name in KNOWN_TYPES:
                        skipped += 1
                    else:
                        unknown += 1
                    continue
                raw = RawRecord(
                    got.topic, got.partition, got.offset, got.key, got.value, got.headers
                )
                flaw = flaw_in(got)
                items.append(Parking(None, raw, flaw) if flaw else decode(raw, self._rules.events))
        self._metrics.skipped.inc(skipped)
        self._metrics.unknown.inc(unknown)
        return items

    async def _keep_committing(self, consumer: AIOKafkaConsumer) -> NoReturn:
        while True:
            await asyncio.sleep(_COMMIT_EVERY_S)
            await self._commit(consumer, TIMEOUT_S)

    async def _commit(self, consumer: AIOKafkaConsumer, timeout_s: float) -> None:
        if (offsets := dict(self._applied)) != self._committed:
            # After a rebalance the new owner reads these again, and the step log drops them.
            with suppress(CommitFailedError, IllegalStateError):
                async with asyncio.timeout(timeout_s):
                    await consumer.commit(offsets)
                self._committed = offsets

    async def _probe(self, consumer: AIOKafkaConsumer) -> NoReturn:
        """An empty poll looks the same whether the topic is quiet or the broker is gone."""
        async with asyncio.timeout(3 * TIMEOUT_S):
            await self._joined.wait()
        # Joining will do at start-up. After a failure, only a poll shows that reading works.
        self._polled_at = self._polled_at or time.monotonic()
        while True:
            if (fetching := consumer._fetcher.error_future).done():
                raise KafkaError("the fetcher died") from fetching.exception()  # polls never say so
            ours = consumer.assignment()
            async with asyncio.timeout(TIMEOUT_S):
                ends = await consumer.end_offsets(ours or [TopicPartition(self._kafka.topic, 0)])
            self._metrics.lag.set(
                sum(max(0, ends.get(p, 0) - at) for p, at in self._applied.items())
            )
            if time.monotonic() - self._polled_at < _PROBE_EVERY_S:
                self.pulse.beat()
            await asyncio.sleep(_PROBE_EVERY_S)


class _OnAssigned(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Nothing to finish: an event that two replicas apply has one effect."""

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._callback()
