"""Finds one saga's records on the topic, reading as little of it as it can."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from saga_runtime import envelope
from saga_runtime.kafka.clients import Kafka, offset_at, partition_for
from saga_runtime.kafka.fetching import fetch, leaders
from saga_runtime.kafka.records import Record

# Late duplicates are worth a look, but an old saga must not cost a read of all that came after.
RECORDS_PAST_END = 5000
# Nor may one that was stuck for days cost a read of all that came meanwhile.
LONG_SPAN_RECORDS = 20_000
_NEAR_S = 1


@dataclass(frozen=True)
class Span:
    """Where a saga's events can lie. Records carry the time of the database that wrote them."""

    start: datetime | None = None
    end: datetime | None = None
    only_recent: bool = False  # for an id that is most likely mistyped
    moments: Sequence[datetime] = ()  # sorted; a long span is read only near these
    deployment: str | None = None  # if known, other deployments' events are left out
    opening: str | None = None  # the type of its first event; with that, one partition is enough
    key: str | None = None  # its parent's id, for a child

    def is_foreign(self, record: Record) -> bool:
        ours = self.deployment
        return ours is not None and envelope.is_foreign(record.headers, ours.encode())

    def quiet_until(self, record: Record) -> datetime | None:
        """When to read again, unless `record` is near one of the moments, or past them all."""
        time_s = record.timestamp / 1000
        coming = bisect_left(self.moments, time_s - _NEAR_S, key=datetime.timestamp)
        if coming < len(self.moments) and time_s < self.moments[coming].timestamp() - _NEAR_S:
            return self.moments[coming] - timedelta(seconds=_NEAR_S)
        return None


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
    is_blocked: bool = False  # by a Kafka transaction that is still open
    passed_over: int = 0  # records, in the quiet stretches

    @property
    def event_ids(self) -> set[str]:
        ids = (envelope.header(record.headers, envelope.ID) for record in self.records)
        return {event_id.decode(errors="replace") for event_id in ids if event_id}

    def has(self, event_type: str) -> bool:
        wanted = event_type.encode()
        return any(envelope.header(r.headers, envelope.TYPE) == wanted for r in self.records)


async def find_records(kafka: Kafka, saga_id: str, span: Span) -> Found:
    found = Found()
    async with kafka.admin() as admin, kafka.consumer() as reader:
        partitions = await kafka.partitions(admin)
        home = partitions.pop(partition_for(span.key or saga_id, len(partitions)))
        await _scan(reader, home, saga_id.encode(), span, found)
        # Partitions may have been added since it was started.
        if not (found.has(span.opening) if span.opening else found.records):
            for partition in partitions:
                await _scan(reader, partition, saga_id.encode(), span, found)
            found.records.sort(key=lambda record: record.partition == home.partition)
    return found


async def _scan(
    reader: AIOKafkaConsumer, partition: TopicPartition, saga_id: bytes, span: Span, found: Found
) -> None:
    key = span.key.encode() if span.key else saga_id
    end = (await reader.end_offsets([partition]))[partition]
    if span.start:
        position = await offset_at(reader, partition, span.start)
    else:
        position = (await reader.beginning_offsets([partition]))[partition]
    if span.only_recent:
        position = max(position, end - RECORDS_PAST_END)
    stop = await offset_at(reader, partition, span.end) + RECORDS_PAST_END if span.end else end
    is_long = min(stop, end) - position > LONG_SPAN_RECORDS
    [leader] = await leaders(reader, [partition])
    while position < min(stop, end):
        if not (chunk := (await fetch(reader, leader, {partition: position})).get(partition)):
            found.is_blocked = True
            return
        for record in chunk.records:
            is_its = record.key == key and envelope.saga_in(key, record.headers) == saga_id
            if is_its and not span.is_foreign(record):
                found.records.append(Located(partition.partition, *_fields(record)))
                stop = max(stop, record.offset + RECORDS_PAST_END)
        position = chunk.next_offset
        if is_long and chunk.records and (until := span.quiet_until(chunk.records[-1])):
            quiet = max(0, await offset_at(reader, partition, until) - position)
            found.passed_over += quiet
            position += quiet
    found.is_cut_short |= position < end
