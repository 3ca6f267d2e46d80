"""Sends rows to Kafka, and waits until the broker has them all."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from aiokafka import AIOKafkaProducer

from outbox_relay.outbox import Unsent
from saga_runtime.kafka.clients import TIMEOUT_S, partition_for

# A batch's first record may exceed this, so it need only be well below the topic's limit.
MAX_BATCH_BYTES = 500_000


async def publish(producer: AIOKafkaProducer, topic: str, rows: Sequence[Unsent]) -> None:
    """If this raises, any of the rows may have been sent, and the producer must be replaced."""
    async with asyncio.timeout(TIMEOUT_S):  # an idempotent producer would retry for ever
        partitions = len(await producer.partitions_for(topic))
        queues: defaultdict[int, list[Unsent]] = defaultdict(list)
        for row in rows:
            queues[partition_for(row.envelope.key, partitions)].append(row)
        # One batch a partition at a time: aiokafka would send the next even if this one failed.
        while queues:
            deliveries = []
            for partition, queue in queues.items():
                batch = producer.create_batch()
                for row in queue:
                    if not batch.append(
                        timestamp=int((row.timestamp or row.time).timestamp() * 1000),
                        key=row.envelope.key.encode(),
                        value=row.envelope.payload.encode(),
                        headers=row.headers(),
                    ):
                        break
                del queue[: batch.record_count()]
                deliveries.append(await producer.send_batch(batch, topic, partition=partition))
            await asyncio.gather(*deliveries)
            queues = defaultdict(list, {p: queue for p, queue in queues.items() if queue})
