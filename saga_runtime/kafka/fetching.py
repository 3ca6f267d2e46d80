"""Fetches from the brokers, once for all the services of a process.

Every service reads every record, so this saves three fetches and three parses in four. Each still
has its own group and position: one that falls behind fetches for itself, and holds up no other.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import LeaderNotAvailableError, OffsetOutOfRangeError, for_code
from aiokafka.protocol.fetch import FetchRequest

from saga_runtime import envelope
from saga_runtime.engine.inputs import Delivery, Parking
from saga_runtime.kafka.records import Record, parse

Positions = Mapping[TopicPartition, int]

_WAIT_MS = 1000
_PARTITION_BYTES = 1_000_000  # a broker sends a larger batch all the same
_FETCH_BYTES = 2_000_000
_KEPT_BYTES = 6_000_000


@dataclass(slots=True)
class Chunk:
    """A run of one partition's records."""

    records: list[Record]
    types: list[bytes | None]
    next_offset: int
    size_bytes: int
    readers_left: int = 0
    decoded: dict[int, Delivery | Parking] = field(default_factory=dict)  # by offset


async def leaders(
    consumer: AIOKafkaConsumer, partitions: list[TopicPartition]
) -> dict[int, list[TopicPartition]]:
    """Partitions by the broker that leads them, as of now."""
    await consumer._client.force_metadata_update()
    led: dict[int, list[TopicPartition]] = {}
    for partition in partitions:
        leader = consumer._client.cluster.leader_for_partition(partition)
        if leader is None or leader < 0:
            raise LeaderNotAvailableError(partition)
        led.setdefault(leader, []).append(partition)
    return led


async def fetch(
    consumer: AIOKafkaConsumer, leader: int, positions: Positions, only_committed: bool = True
) -> dict[TopicPartition, Chunk]:
    """Waits a second at most. It goes round aiokafka's fetcher, which cannot be shared.

    It stops at an open transaction, short of the partition's end offset. Whoever waits for that
    offset is right to go on waiting, as committed events may lie behind the transaction.
    """
    by_number = {partition.partition: partition for partition in positions}
    wanted = [(p.partition, offset, _PARTITION_BYTES) for p, offset in positions.items()]
    # The fetch's limit is spent in this order, so no partition may always come last.
    turn = sum(positions.values()) % len(wanted)
    topic = next(iter(positions)).topic
    topics = [(topic, wanted[turn:] + wanted[:turn])]
    request = FetchRequest(_WAIT_MS, 1, _FETCH_BYTES, int(only_committed), topics)
    response = await consumer._client.send(leader, request)
    if code := getattr(response, "error_code", 0):
        raise for_code(code)
    chunks = {}
    for number, code, *rest, data in (entry for _, entries in response.topics for entry in entries):
        partition = by_number[number]
        if code == OffsetOutOfRangeError.errno:
            raise OffsetOutOfRangeError(partition, positions[partition])
        if code:
            raise for_code(code)(partition)
        if data:
            # The aborted transactions are the only list, whose place depends on the API version.
            aborted = next((each for each in rest if isinstance(each, list)), ())
            records, next_offset = parse(data, positions[partition], aborted)
            types = [envelope.header(record.headers, envelope.TYPE) for record in records]
            if next_offset > positions[partition]:
                chunks[partition] = Chunk(records, types, next_offset, len(data))
    return chunks


class SharedFetches:
    def __init__(self) -> None:
        self.readers = 0
        self._in_flight: dict[object, asyncio.Task[dict[TopicPartition, Chunk]]] = {}
        self._kept: dict[tuple[TopicPartition, int], Chunk] = {}
        self._kept_bytes = 0

    async def read(
        self, consumer: AIOKafkaConsumer, leader: int, positions: Positions, of_all: bool
    ) -> list[tuple[TopicPartition, Chunk]]:
        """What follows `positions`, in order.

        Others may keep some of the partitions supplied for ever, so ask `of_all` now and then.
        """
        if self.readers == 1:
            return list((await fetch(consumer, leader, positions)).items())
        if (all if of_all else any)(place in self._kept for place in positions.items()):
            return self._take(positions)
        key = tuple(positions.items())
        if not (fetching := self._in_flight.get(key)):
            fetching = asyncio.create_task(self._fetch_and_keep(consumer, leader, dict(key), key))
            fetching.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._in_flight[key] = fetching
        await asyncio.shield(fetching)
        return self._take(positions)

    async def _fetch_and_keep(
        self, consumer: AIOKafkaConsumer, leader: int, positions: Positions, key: object
    ) -> dict[TopicPartition, Chunk]:
        try:
            chunks = await fetch(consumer, leader, positions)
        finally:
            del self._in_flight[key]
        for partition, chunk in chunks.items():
            chunk.readers_left = self.readers
            if self._kept.setdefault((partition, positions[partition]), chunk) is chunk:
                self._kept_bytes += chunk.size_bytes
        while self._kept_bytes > _KEPT_BYTES and len(self._kept) > len(chunks):
            self._drop(next(iter(self._kept)))
        return chunks

    def _take(self, positions: Positions) -> list[tuple[TopicPartition, Chunk]]:
        found = []
        for partition, offset in positions.items():
            while chunk := self._kept.get((partition, offset)):
                found.append((partition, chunk))
                chunk.readers_left -= 1
                if not chunk.readers_left:
                    self._drop((partition, offset))
                offset = chunk.next_offset
        return found

    def _drop(self, key: tuple[TopicPartition, int]) -> None:
        self._kept_bytes -= self._kept.pop(key).size_bytes


@cache
def shared_fetches(topic: str) -> SharedFetches:
    return SharedFetches()
