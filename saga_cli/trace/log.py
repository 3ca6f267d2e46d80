"""Finds one order's records on the topic, reading as little of it as it can."""

from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from events import envelope
from saga_runtime.fetching import fetch, leaders
from saga_runtime.kafka import Kafka, offset_at, partition_for

# Late duplicates are worth a look, but an old order must not cost a read of all that came after.
RECORDS_PAST_END = 5000


@dataclass(frozen=True)
class Span:
    """When an order's events can lie. Records carry the time of the database that wrote them."""

    start: datetime | None = None
    end: datetime | None = None
    only_recent: bool = False  # for an id that is most likely mistyped


class Located(NamedTuple):
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: envelope.Headers


_fields = attrgetter(*Located._fields[1:])


@dataclass
class Found:
    records: list[Located] = field(default_factory=list)
    is_cut_short: bool = False

    @property
    def has_start(self) -> bool:
        return any(
            envelope.header(r.headers, envelope.TYPE) == b"OrderCreated" for r in self.records
        )


async def find_records(kafka: Kafka, order_id: str, span: Span) -> Found:
    found = Found()
    async with kafka.admin() as admin, kafka.consumer() as reader:
        partitions = await kafka.partitions(admin)
        home = partitions.pop(partition_for(order_id, len(partitions)))
        await _scan(reader, home, order_id.encode(), span, found)
        if not found.has_start:  # partitions may have been added since it was placed
            for partition in partitions:
                await _scan(reader, partition, order_id.encode(), span, found)
            found.records.sort(key=lambda record: record.partition == home.partition)
    return found


async def _scan(
    reader: AIOKafkaConsumer, partition: TopicPartition, key: bytes, span: Span, found: Found
) -> None:
    end = (await reader.end_offsets([partition]))[partition]

    if span.start:
        position = await offset_at(reader, partition, span.start)
    else:
        position = (await reader.beginning_offsets([partition]))[partition]
    if span.only_recent:
        position = max(position, end - RECORDS_PAST_END)
    stop = await offset_at(reader, partition, span.end) + RECORDS_PAST_END if span.end else end
    [leader] = await leaders(reader, [partition])
    while position < min(stop, end):
        if not (chunk := (await fetch(reader, leader, {partition: position})).get(partition)):
            break
        for record in chunk.records:
            if record.key == key:
                found.records.append(Located(partition.partition, *_fields(record)))
                stop = max(stop, record.offset + RECORDS_PAST_END)
        position = chunk.next_offset
    found.is_cut_short |= position < end
