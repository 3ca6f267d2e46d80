"""Reads the topic as the service's group, and commits offsets only for what is durable."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError, OffsetOutOfRangeError
from aiokafka.structs import OffsetAndMetadata

from saga_runtime.engine.batch import Batch
from saga_runtime.engine.deployment import Membership
from saga_runtime.engine.health import STALLED_AFTER_S, Pulse, backoff_s
from saga_runtime.engine.inbox import Inbox
from saga_runtime.engine.inputs import Delivery, Parking
from saga_runtime.engine.metrics import Metrics
from saga_runtime.engine.tasks import together
from saga_runtime.errors import OutageError
from saga_runtime.kafka.clients import TIMEOUT_S, Kafka, offset_at
from saga_runtime.kafka.fetching import leaders, shared_fetches
from saga_runtime.kafka.gaps import Gap
from saga_runtime.kafka.sifting import Sieve
from saga_runtime.postgres import positions as stored

_COMMIT_EVERY_S = 0.5
_PROBE_EVERY_S = 3
_ASK_ALL_EVERY_S = 0.2
_GROUP_OPTIONS = {
    # A killed replica's partitions move within the session timeout.
    "session_timeout_ms": 6000,
    "heartbeat_interval_ms": 1000,
    # So do those of a replica that is alive but stuck, as when cut off from its database.
    "max_poll_interval_ms": STALLED_AFTER_S * 1000,
}


class Consumer:
    """aiokafka's consumer keeps the membership and the offsets; `fetching` does the reading."""

    def __init__(
        self,
        service: str,
        inbox: Inbox,
        kafka: Kafka,
        membership: Membership,
        metrics: Metrics,
        start_time: Callable[[], Awaitable[datetime | None]],
    ) -> None:
        self.pulse = Pulse(service, "consumer")
        self._service = service
        self._inbox = inbox
        self._kafka = kafka
        self._membership = membership
        self._metrics = metrics
        self._start_time = start_time
        self._fetches = shared_fetches(kafka.topic)
        self._fetches.readers += 1
        self._applied: dict[TopicPartition, int] = {}  # the next offset, for each of ours
        self._committed: dict[TopicPartition, int] = {}
        self._assigned = asyncio.Event()
        self._read_at = 0.0
        self._deliveries = 0

    async def run(self) -> NoReturn:
        self._sieve = Sieve(self._inbox, self._membership, self._metrics, self.pulse)
        await self.pulse.keep_running(self._consume)

    async def _consume(self) -> None:
        group = self._kafka.group(self._service)
        self._assigned.clear()
        await self._membership.require_topic()
        await self._membership.confirm()
        async with self._kafka.consumer(group_id=group, **_GROUP_OPTIONS) as consumer:

            def on_assigned() -> None:
                consumer.pause(*consumer.assignment())
                self._assigned.set()

            consumer.subscribe([self._kafka.topic], listener=_OnAssigned(on_assigned))
            async with asyncio.timeout(3 * TIMEOUT_S):
                await self._assigned.wait()
            try:
                await together(
                    self._follow_assignments(consumer),
                    self._keep_committing(consumer),
                    self._probe(consumer),
                )
            finally:
                with suppress(KafkaError, TimeoutError):  # it only spares the next reader some work
                    await self._commit(consumer, timeout_s=1)

    async def _follow_assignments(self, consumer: AIOKafkaConsumer) -> NoReturn:
        while True:
            self._assigned.clear()
            # Another replica may have had these partitions in the meantime.
            self._applied, self._committed = {}, {}
            for writer in self._inbox.writers:
                writer.forget_rows()
            await together(self._read(consumer), self._assigned.wait())

    async def _read(self, consumer: AIOKafkaConsumer) -> NoReturn:
        ours = sorted(consumer.assignment())
        async with asyncio.timeout(TIMEOUT_S):
            self._applied = {p: await self._first_offset(consumer, p) for p in ours}
        failures = 0
        while True:
            read_at = self._read_at
            try:
                led = await leaders(consumer, ours)
                loops = [self._read_from(consumer, *broker) for broker in led.items()]
                await together(*loops or [self._stand_by()])
            except OffsetOutOfRangeError as error:
                await self._go_to_oldest(consumer, *error.args)
            except KafkaError as error:  # most likely a change of leader: the group can stay
                failures = failures + 1 if read_at == self._read_at else 0
                if not error.retriable:  # the probe is what notices a lasting outage
                    raise
                await asyncio.sleep(backoff_s(failures, cap_s=1))

    async def _first_offset(self, consumer: AIOKafkaConsumer, partition: TopicPartition) -> int:
        if (committed := await consumer.committed(partition)) is not None:
            return int(committed)
        # Kafka forgets a stopped group's offsets. So it does with a topic that is made anew, where
        # the stored place would skip events, and all of which is safe to read again.
        database, number = self._membership.database, partition.partition
        place = (await stored.read_positions(database)).get(number)
        if place is not None and (await consumer.beginning_offsets([partition]))[partition]:
            return place
        start = await self._start_time()
        first = await offset_at(consumer, partition, start) if start else 0
        await stored.move_back(database, number, first)
        return first

    async def _read_from(
        self, consumer: AIOKafkaConsumer, leader: int, partitions: list[TopicPartition]
    ) -> NoReturn:
        ask_all_at = 0.0
        while True:
            if of_all := time.monotonic() >= ask_all_at:
                ask_all_at = time.monotonic() + _ASK_ALL_EVERY_S
            positions = {partition: self._applied[partition] for partition in partitions}
            chunks = await self._fetches.read(consumer, leader, positions, of_all)
            if items := self._sieve.sift(chunks):
                await self._membership.confirm()
                await self._deliver(items)
                oldest_ms = min(chunk.records[0].timestamp for _, chunk in chunks if chunk.records)
                self._metrics.step_seconds.observe(max(0, time.time() - oldest_ms / 1000))
            for partition, chunk in chunks:
                self._metrics.count_read(partition.partition, len(chunk.records))
                self._applied[partition] = chunk.next_offset
            self._read_at = time.monotonic()

    async def _deliver(self, items: list[Delivery | Parking]) -> None:
        self._deliveries += 1
        try:
            await self._inbox.deliver(items)
        finally:
            self._deliveries -= 1

    def on_commit(self, _: Batch[Any]) -> None:
        """With slow handlers one fetch takes many commits, and each of them is progress."""
        if self._deliveries:
            self._read_at = time.monotonic()

    async def _stand_by(self) -> NoReturn:
        """There are more replicas than partitions."""
        while True:
            self._read_at = time.monotonic()
            await asyncio.sleep(1)

    async def _go_to_oldest(
        self, consumer: AIOKafkaConsumer, partition: TopicPartition, wanted: int
    ) -> None:
        """A gap is on record before it is passed."""
        # aiokafka counts a poll that raised as still running, and would never see us as stuck.
        consumer._subscription._fetch_count = 0
        oldest = (await consumer.beginning_offsets([partition]))[partition]
        gap = Gap(partition.topic, partition.partition, wanted, oldest)
        await self._inbox.deliver([gap.parking()])
        self._metrics.missed.inc(gap.missed)
        await stored.move_back(self._membership.database, partition.partition, oldest)
        self._applied[partition] = oldest

    async def _keep_committing(self, consumer: AIOKafkaConsumer) -> NoReturn:
        while True:
            await asyncio.sleep(_COMMIT_EVERY_S)
            await self._commit(consumer, TIMEOUT_S)

    async def _commit(self, consumer: AIOKafkaConsumer, timeout_s: float) -> None:
        """The database comes first, so one that is behind the group has lost commits."""
        membership = self._membership
        assert membership.continuity
        if (offsets := dict(self._applied)) != self._committed:
            # After a rebalance the new owner reads these again, and the step log drops them.
            with suppress(CommitFailedError, IllegalStateError, OutageError):
                by_number = {partition.partition: at for partition, at in offsets.items()}
                mark = membership.binding.mark
                async with asyncio.timeout(timeout_s):
                    await stored.advance(
                        membership.database, by_number, membership.continuity.epoch
                    )
                    await consumer.commit(
                        {p: OffsetAndMetadata(at, mark) for p, at in offsets.items()}
                    )
                self._committed = offsets

    async def _probe(self, consumer: AIOKafkaConsumer) -> NoReturn:
        """While reading goes on, tells health so, and the group, which drops a stuck member."""
        # Joining will do at start-up. After a failure, only a read shows that reading works.
        self._read_at = self._read_at or time.monotonic()
        while True:
            ours = list(self._applied) or [TopicPartition(self._kafka.topic, 0)]
            async with asyncio.timeout(TIMEOUT_S):
                ends = await consumer.end_offsets(ours)
            applied = self._applied.items()
            self._metrics.set_lag({p.partition: max(0, ends.get(p, 0) - at) for p, at in applied})
            if time.monotonic() - self._read_at < _PROBE_EVERY_S:
                async with asyncio.timeout(3 * TIMEOUT_S):  # it waits out a rebalance
                    await consumer.getmany()
                self.pulse.beat()
            await asyncio.sleep(_PROBE_EVERY_S)


class _OnAssigned(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Nothing to finish: an event that two replicas apply has one effect."""

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._callback()
