"""Reads a stretch of the topic once, outside any consumer group."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from saga_runtime.errors import OutageError
from saga_runtime.kafka.clients import TIMEOUT_S
from saga_runtime.kafka.fetching import Chunk, fetch, leaders


class Stretch(NamedTuple):
    """From `start` up to `end`. Anything from `wanted` up to `start` is no longer on the topic."""

    wanted: int
    start: int
    end: int


async def stretches_from(
    reader: AIOKafkaConsumer, positions: Mapping[TopicPartition, int]
) -> dict[TopicPartition, Stretch]:
    """A position past the end is of a topic that was cut back, so all of that one is read."""
    async with asyncio.timeout(TIMEOUT_S):
        oldest = await reader.beginning_offsets([*positions])
        ends = await reader.end_offsets([*positions])
    return {
        p: Stretch(at, max(at, oldest[p]) if at <= ends[p] else oldest[p], ends[p])
        for p, at in positions.items()
    }


async def scan(
    reader: AIOKafkaConsumer, stretches: Mapping[TopicPartition, Stretch], only_committed: bool
) -> AsyncIterator[tuple[TopicPartition, Chunk]]:
    """Each partition's records in order. The last chunk may go past the end."""
    positions = {p: each.start for p, each in stretches.items() if each.start < each.end}
    async with asyncio.timeout(TIMEOUT_S):
        led = await leaders(reader, [*positions]) if positions else {}
    for leader, partitions in led.items():
        while wanted := {p: positions[p] for p in partitions if positions[p] < stretches[p].end}:
            if not (chunks := await fetch(reader, leader, wanted, only_committed)):
                raise OutageError("a Kafka transaction on the topic is still open")
            for partition, chunk in chunks.items():
                positions[partition] = chunk.next_offset
                yield partition, chunk
