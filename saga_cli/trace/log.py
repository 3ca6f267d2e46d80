"""Finds one order's records on the topic, reading as little of it as it can."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from events import envelope
from saga_runtime.kafka import TIMEOUT_S, Kafka, partition_for

# Late duplicates are worth a look, but an old order must not cost a read of all that came after.
RECORDS_PAST_END = 5000


@dataclass(frozen=True)
class Span:
    """When an order's events can lie. Records carry the time of the database that wrote them."""

    start: datetime | None = None
    end: datetime | None = None
    only_recent: bool = False  # for an id that is most likely mistyped


@dataclass
class Found:
    records: list[ConsumerRecord] = field(default_factory=list)
    is_cut_short: bool = False

    @property
    def has_start(self) -> bool:
        return any(
            envelope.header(r.headers, envelope.TYPE) == b"OrderCreated" for r in self.records
        )


async def find_records(kafka: Kafka, order_id: str, span: Span) -> Found:
    found = Found()
    async with kafka.admin() as admin, kafka.consumer(fetch_max_wait_ms=10) as reader:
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

    async def offset_at(time: datetime, past_ms: int = 0) -> int:
        wanted = {partition: int(time.timestamp() * 1000) + past_ms}
        first = (await reader.offsets_for_times(wanted))[partition]
        return int(first.offset if first else end)

    if span.start:
        position = await offset_at(span.start)
    else:
        position = (await reader.beginning_offsets([partition]))[partition]
    if span.only_recent:
        position = max(position, end - RECORDS_PAST_END)
    stop = await offset_at(span.end, past_ms=1) + RECORDS_PAST_END if span.end else end
    reader.assign([partition])
    reader.seek(partition, position)
    async with asyncio.timeout(TIMEOUT_S) as patience:
        while position < min(stop, end):
            for record in (await reader.getmany(timeout_ms=100)).get(partition, ()):
                if record.key == key:
                    found.records.append(record)
                    stop = max(stop, record.offset + RECORDS_PAST_END)
            if position < (position := await reader.position(partition)):
                patience.reschedule(asyncio.get_running_loop().time() + TIMEOUT_S)
    found.is_cut_short |= position < end
