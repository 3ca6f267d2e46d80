"""Which deployment a topic belongs to.

Two deployments on one topic would share its consumer groups, and each would lose events to the
other. So `saga migrate` puts a claim on the first partition. Every event names its deployment too,
which keeps the answer near the end of the log after the claim has aged out.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiokafka import AIOKafkaConsumer, TopicPartition
from pydantic import BaseModel, ValidationError

from saga_runtime import envelope
from saga_runtime.kafka.clients import TIMEOUT_S, Kafka
from saga_runtime.kafka.fetching import fetch, leaders
from saga_runtime.kafka.records import Record
from saga_runtime.values import is_saga_id, printable

CLAIM_TYPE = b"TopicClaimed"
_MAX_RECORDS = 50_000
_PAGE_RECORDS = 1000


class _Claim(BaseModel):
    # Where the log ended when the claimant looked. A rival's claim from there on came first.
    unclaimed_at: int


@dataclass
class Survey:
    """What the newest records of the first partition show."""

    end: int
    owner: str | None = None
    claimant: str | None = None  # the service whose database gave the owner its id
    orders: defaultdict[str, set[str]] = field(
        default_factory=lambda: defaultdict(set)
    )  # by source
    is_whole: bool = False  # it covers every record that the partition has ever held


async def survey(kafka: Kafka, expected: str | None = None) -> Survey:
    """Reads back to the last claim that won, or to the first record that names `expected`."""
    partition = TopicPartition(kafka.topic, 0)
    async with kafka.consumer() as reader, asyncio.timeout(3 * TIMEOUT_S):
        end = (await reader.end_offsets([partition]))[partition]
        oldest = (await reader.beginning_offsets([partition]))[partition]
        start = stop_at = max(oldest, end - _MAX_RECORDS)
        found = Survey(end, is_whole=start == 0)
        async with aclosing(_newest_first(reader, partition, start, end)) as records:
            async for record in records:
                if record.offset < stop_at:
                    break
                source, claim = _text(record, envelope.SOURCE), _claim_in(record)
                if named := _text(record, envelope.DEPLOYMENT):
                    found.owner, found.claimant = named, source if claim else None
                    if named == expected:
                        break
                if claim:
                    stop_at = claim.unclaimed_at
                elif record.key and is_saga_id(record.key):
                    found.orders[source].add(record.key.decode())
    return found


async def claim(kafka: Kafka, deployment: str, service: str, seen: Survey) -> Survey:
    """Of claims made at once, the first in the log wins. Returns a survey that shows which."""
    name, value = CLAIM_TYPE.decode(), _Claim(unclaimed_at=seen.end).model_dump_json()
    record = envelope.Envelope(f"{deployment}/{name}#{seen.end}", deployment, name, service, value)
    headers = record.headers(datetime.now(UTC), deployment)
    async with kafka.producer() as producer, asyncio.timeout(TIMEOUT_S):
        await producer.send_and_wait(
            kafka.topic, value.encode(), deployment.encode(), partition=0, headers=headers
        )
    return await survey(kafka)


async def _newest_first(
    reader: AIOKafkaConsumer, partition: TopicPartition, start: int, end: int
) -> AsyncGenerator[Record]:
    [leader] = await leaders(reader, [partition])
    while start < end:
        page: list[Record] = []
        position = page_start = max(start, end - _PAGE_RECORDS)
        while position < end:
            if not (chunk := (await fetch(reader, leader, {partition: position})).get(partition)):
                break
            page += (record for record in chunk.records if record.offset < end)
            position = chunk.next_offset
        for record in reversed(page):
            yield record
        end = page_start


def _claim_in(record: Record) -> _Claim | None:
    if envelope.header(record.headers, envelope.TYPE) != CLAIM_TYPE:
        return None
    try:
        return _Claim.model_validate_json(record.value or b"")
    except ValidationError:
        return None


def _text(record: Record, header: str) -> str:
    return printable((envelope.header(record.headers, header) or b"").decode(errors="replace"))
