"""Kafka clients with safe settings, bounded waits, and every failure reported as an outage."""

import asyncio
import ssl
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts
from aiokafka.partitioner import murmur2
from aiokafka.protocol.metadata import MetadataRequest

from saga_runtime.errors import OutageError, SetupError, describe
from saga_runtime.kafka.security import Security
from saga_runtime.kafka.settings import KafkaSettings
from saga_runtime.settings import Environment

TIMEOUT_S = 8
CLIENT_ID = "saga-2"  # tells replicas of this release from those of 0.1.0, which gave none
_CLOSE_S = 1
_DENIED = (
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
    ssl.SSLCertVerificationError,
)
_NOT_AUTHORIZED = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)


def partition_for(order_id: str, partitions: int) -> int:
    """Agrees with Java's default partitioner."""
    return _hash(order_id) % partitions if partitions > 1 else 0


@lru_cache(maxsize=16384)  # murmur2 is pure Python, and an order's events come close together
def _hash(order_id: str) -> int:
    return int(murmur2(order_id.encode())) & 0x7FFFFFFF


async def offset_at(consumer: AIOKafkaConsumer, partition: TopicPartition, time: datetime) -> int:
    """Of the first record from `time` on, or else of the next to come."""
    end = (await consumer.end_offsets([partition]))[partition]  # first, so that none slips past
    first = (await consumer.offsets_for_times({partition: int(time.timestamp() * 1000)}))[partition]
    return int(first.offset if first else end)


async def describe_partitions(
    client: AIOKafkaClient, topic: str, broker: int | None = None
) -> list[dict[str, Any]]:
    """Unlike aiokafka's own request, this has no broker create the topic, with unsafe settings."""
    request = MetadataRequest([topic], allow_auto_topic_creation=False)
    reply = await client.send(client.get_random_node() if broker is None else broker, request)
    [described] = reply.to_object()["topics"]
    if described["error_code"]:
        raise errors.for_code(described["error_code"])(topic)
    return list(described["partitions"])


class Kafka:
    """Each client lives for one `async with`: after any failure it is replaced, never reused."""

    def __init__(self, env: Environment) -> None:
        settings = KafkaSettings.read(env)
        self.topic = settings.topic
        self._bootstrap = settings.kafka_bootstrap.replace(" ", "")
        self._security = Security(env)

    def group(self, service: str) -> str:
        return f"{self.topic}.{service}"

    def admin(self) -> AbstractAsyncContextManager[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(**self._options())
        return self._opened(admin, admin.close)

    def consumer(self, **options: Any) -> AbstractAsyncContextManager[AIOKafkaConsumer]:
        safe = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
        consumer = AIOKafkaConsumer(**self._options() | safe | options)

        async def close() -> None:
            await _briefly(consumer.stop())
            # stop() gets no further than leaving the group while the broker is away.
            if consumer._fetcher:
                await _briefly(consumer._fetcher.close())
            await consumer._client.close()

        return self._opened(consumer, close)

    def producer(self, **options: Any) -> AbstractAsyncContextManager[AIOKafkaProducer]:
        safe = {"acks": "all", "enable_idempotence": True}
        producer = AIOKafkaProducer(**self._options(), **safe, **options)

        async def close() -> None:
            # stop() would retry what is unsent for ever. It is still in the outbox, so drop it.
            producer._message_accumulator.fail_all(errors.ProducerClosed())
            await _briefly(producer.stop())
            await _briefly(producer._sender.close())
            await producer.client.close()

        return self._opened(producer, close)

    async def cluster_id(self) -> str:
        async with self.admin() as admin, asyncio.timeout(TIMEOUT_S):
            return str((await admin.describe_cluster())["cluster_id"])

    async def has_topic(self) -> bool:
        async with self.admin() as admin, asyncio.timeout(TIMEOUT_S):
            return self.topic in await admin.list_topics()

    async def partitions(self, admin: AIOKafkaAdminClient) -> list[TopicPartition]:
        return [TopicPartition(self.topic, n) for n in range(len(await self.layout(admin)))]

    async def layout(self, admin: AIOKafkaAdminClient) -> list[dict[str, Any]]:
        """Each partition's `leader` and `replicas`."""
        with suppress(errors.UnknownTopicOrPartitionError):
            return await describe_partitions(admin._client, self.topic)
        topics = [t["topic"] for t in await admin.describe_topics() if not t["is_internal"]]
        if self.topic in topics:
            raise OutageError(f"not every broker knows the topic {self.topic} yet")
        if not topics:
            raise OutageError("Kafka knows no topics: it has just started, or needs `saga migrate`")
        raise SetupError(f"the topic {self.topic} does not exist: run `saga migrate`")

    async def replicas(self, admin: AIOKafkaAdminClient, service: str) -> list[str]:
        """The members of its group, each by its client id."""
        [described] = await admin.describe_consumer_groups([self.group(service)])
        [group] = described.to_object()["groups"]
        if group["error_code"]:  # it would pass for an empty group
            raise errors.for_code(group["error_code"])(self.group(service))
        return [each["client_id"] for each in group["members"]]

    async def unread(
        self, admin: AIOKafkaAdminClient, service: str, ends: Mapping[TopicPartition, int]
    ) -> int:
        async with asyncio.timeout(TIMEOUT_S):
            read = await admin.list_consumer_group_offsets(self.group(service))
        return sum(max(0, end - max(0, read.get(p, (0,))[0])) for p, end in ends.items())

    async def wait_until_read(
        self, service: str, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        """Returns once the service's group has committed all that is on the topic now."""
        async with self.admin() as admin, self.consumer() as reader:
            ends = await reader.end_offsets(await self.partitions(admin))
            unread_before = 0
            while True:
                unread = await self.unread(admin, service, ends)
                if not unread:
                    return
                if unread != unread_before:
                    on_progress()
                unread_before = unread
                await asyncio.sleep(0.1)

    def _options(self) -> dict[str, Any]:
        return self._security.options() | {
            "bootstrap_servers": self._bootstrap,
            "client_id": CLIENT_ID,
            "request_timeout_ms": TIMEOUT_S * 1000,
            "metadata_max_age_ms": 10_000,  # how soon added partitions are noticed
        }

    @asynccontextmanager
    async def _opened(
        self, client: Any, close: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[Any]:
        try:
            await self._start(client)
            yield client
        except _DENIED as error:
            raise SetupError(
                f"Kafka refused the SAGA_KAFKA_* settings: {describe(error)}"
            ) from None
        except _NOT_AUTHORIZED as error:
            raise SetupError(
                f"Kafka's ACLs do not allow this ({describe(error)}):"
                " docs/how-to/managed-kafka.md lists those that each command needs"
            ) from None
        except Exception as error:
            if not isinstance(error, errors.KafkaError | OSError) and not _came_from_aiokafka(
                error
            ):
                raise
            cause = describe(error)
            raise OutageError(f"Kafka at {self._bootstrap} is unavailable ({cause})") from error
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # Not ours. aiokafka can cancel its own group task, if it rejoins just as it leaves.
            raise OutageError("the Kafka client broke down, and is being replaced") from None
        finally:
            await _briefly(close(), 4 * _CLOSE_S)

    async def _start(self, client: Any) -> None:
        """aiokafka only logs why it is refused, so wrong credentials would look like an outage."""
        host, port, _ = collect_hosts(self._bootstrap)[0]
        async with asyncio.timeout(TIMEOUT_S):
            try:
                await client.start()
            except errors.KafkaConnectionError:
                await self._security.try_connecting(host, port)
                raise
            core = client.client if isinstance(client, AIOKafkaProducer) else client._client
            if not core.cluster.brokers():  # which is all that shows of a refused token
                await self._security.try_connecting(host, port)


def _came_from_aiokafka(error: Exception) -> bool:
    """It lets others' errors through, such as uvloop's RuntimeError for a socket just closed."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_globals.get("__name__", "").startswith("aiokafka") for frame in frames)


async def _briefly(closing: Awaitable[None], limit_s: float = _CLOSE_S) -> None:
    """Gives up on a clean-up that hangs or fails, even one that swallows its cancellation."""
    task = asyncio.ensure_future(closing)
    try:
        await asyncio.wait([task], timeout=limit_s)
    finally:
        if not task.cancel():
            with suppress(asyncio.CancelledError):
                task.exception()
