"""Kafka clients with safe settings, bounded waits, and every failure reported as an outage."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError, ProducerClosed, UnknownTopicOrPartitionError, for_code
from aiokafka.partitioner import murmur2
from pydantic import Field

from saga_runtime.errors import OutageError, UserError, describe
from saga_runtime.settings import Environment, Settings

TIMEOUT_S = 8
_CLOSE_S = 1


class KafkaSettings(Settings):
    kafka_bootstrap: str = Field(pattern=r"^[^\s,/]+:\d+(,\s*[^\s,/]+:\d+)*$")
    topic: str = Field("saga-events", pattern=r"^[A-Za-z0-9._-]{1,200}$")


def partition_for(order_id: str, partitions: int) -> int:
    """Agrees with Java's default partitioner."""
    return _hash(order_id) % partitions


@lru_cache(maxsize=16384)  # murmur2 is pure Python, and an order's events come close together
def _hash(order_id: str) -> int:
    return int(murmur2(order_id.encode())) & 0x7FFFFFFF


class Kafka:
    """Each client lives for one `async with`: after any failure it is replaced, never reused."""

    def __init__(self, env: Environment) -> None:
        settings = KafkaSettings.read(env)
        self.topic = settings.topic
        self._bootstrap = settings.kafka_bootstrap
        self._options = {
            "bootstrap_servers": self._bootstrap.replace(" ", ""),
            "request_timeout_ms": TIMEOUT_S * 1000,
            "metadata_max_age_ms": 10_000,  # how soon added partitions are noticed
        }

    def group(self, service: str) -> str:
        return f"{self.topic}.{service}"

    def admin(self) -> AbstractAsyncContextManager[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(**self._options)
        return self._opened(admin, admin.close)

    def consumer(self, **options: Any) -> AbstractAsyncContextManager[AIOKafkaConsumer]:
        safe = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
        consumer = AIOKafkaConsumer(**self._options | safe | options)

        async def close() -> None:
            await _briefly(consumer.stop())
            # stop() gets no further than leaving the group while the broker is away.
            if consumer._fetcher:
                await _briefly(consumer._fetcher.close())
            await consumer._client.close()

        return self._opened(consumer, close)

    def producer(self, **options: Any) -> AbstractAsyncContextManager[AIOKafkaProducer]:
        producer = AIOKafkaProducer(**self._options, acks="all", enable_idempotence=True, **options)

        async def close() -> None:
            # stop() would retry what is unsent for ever. It is still in the outbox, so drop it.
            producer._message_accumulator.fail_all(ProducerClosed())
            await _briefly(producer.stop())
            await _briefly(producer._sender.close())
            await producer.client.close()

        return self._opened(producer, close)

    async def partitions(self, admin: AIOKafkaAdminClient) -> list[TopicPartition]:
        [topic] = await admin.describe_topics([self.topic])
        if topic["error_code"] == UnknownTopicOrPartitionError.errno:
            raise NoTopicError(f"the topic {self.topic} does not exist: run `saga migrate`")
        if topic["error_code"]:
            raise for_code(topic["error_code"])
        return [TopicPartition(self.topic, number) for number in range(len(topic["partitions"]))]

    async def wait_until_read(
        self, service: str, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        """Returns once the service's group has committed all that is on the topic now."""
        async with self.admin() as admin, self.consumer() as reader:
            ends = await reader.end_offsets(await self.partitions(admin))
            while True:
                async with asyncio.timeout(TIMEOUT_S):
                    read = await admin.list_consumer_group_offsets(self.group(service))
                if all((read[p].offset if p in read else 0) >= end for p, end in ends.items()):
                    return
                on_progress()
                await asyncio.sleep(0.1)

    @asynccontextmanager
    async def _opened(
        self, client: Any, close: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[Any]:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await client.start()
            yield client
        except (KafkaError, OSError) as error:
            cause = describe(error)
            raise OutageError(f"Kafka at {self._bootstrap} is unavailable ({cause})") from error
        finally:
            await _briefly(close(), 4 * _CLOSE_S)


class NoTopicError(UserError, OutageError):
    """Stops start-up. Later on it is an outage: a broker that is starting knows no topics yet."""


async def _briefly(closing: Awaitable[None], limit_s: float = _CLOSE_S) -> None:
    """Gives up on a clean-up that hangs or fails, even one that swallows its cancellation."""
    task = asyncio.ensure_future(closing)
    try:
        await asyncio.wait([task], timeout=limit_s)
    finally:
        if not task.cancel():
            with suppress(asyncio.CancelledError):
                task.exception()
