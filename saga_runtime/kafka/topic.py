"""Creates the topic so that it cannot lose an acknowledged event, and refuses one that can."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import DescribeConfigsRequest
from pydantic import Field

from saga_runtime.errors import OutageError, SetupError, UserError
from saga_runtime.kafka.clients import TIMEOUT_S, Kafka, describe_partitions
from saga_runtime.settings import Environment, Settings

_CLUSTER_PARTITIONS = 12
_GIB = 2**30
_DAY_MS = 24 * 60 * 60 * 1000
_SETTING_REFUSED = (errors.InvalidConfigurationError.errno, errors.PolicyViolationError.errno)


class UnsafeTopicError(SetupError):
    """The topic's settings let it lose what it has acknowledged."""


class TopicSettings(Settings):
    partitions: int | None = Field(None, ge=1, le=10_000)
    retention_days: int = Field(30, ge=1, le=36_500)


async def create_topic(env: Environment) -> bool:
    """Returns whether this call made it, rather than another at the same time."""
    kafka, settings = Kafka(env), TopicSettings.read(env)
    async with kafka.admin() as admin, asyncio.timeout(3 * TIMEOUT_S):
        is_new = await _create(admin, kafka.topic, settings)
        while True:  # brokers learn of a topic a moment after the controller
            try:
                await _require_safe(admin._client, kafka.topic, await kafka.layout(admin))
                return is_new
            except UnsafeTopicError:
                raise
            except OutageError, errors.UnknownTopicOrPartitionError:
                await asyncio.sleep(0.05)


async def require_safe_topic(kafka: Kafka) -> None:
    async with kafka.admin() as admin, asyncio.timeout(TIMEOUT_S):
        await _require_safe(admin._client, kafka.topic, await kafka.layout(admin))


async def require_still_safe(client: AIOKafkaClient, topic: str) -> None:
    """The same on an open client, and cheap enough to come before each deletion from an outbox."""
    # A broker that the client depends on anyway: one picked at random may be down.
    leader = client.cluster.leader_for_partition(TopicPartition(topic, 0))
    broker = None if leader == -1 else leader
    async with asyncio.timeout(TIMEOUT_S):
        await _require_safe(client, topic, await describe_partitions(client, topic, broker), broker)


async def _create(admin: AIOKafkaAdminClient, name: str, settings: TopicSettings) -> bool:
    replicas = min(3, len((await admin.describe_cluster())["brokers"]))
    # One broker syncs its partitions one after another, so there more only cut batches up.
    partitions = settings.partitions or (1 if replicas == 1 else _CLUSTER_PARTITIONS)
    keeping = {"cleanup.policy": "delete", "retention.ms": str(settings.retention_days * _DAY_MS)}
    for durability in _durability_choices(replicas):
        topic = NewTopic(name, partitions, replicas, topic_configs=keeping | durability)
        [(_, code, message, *_)] = (await admin.create_topics([topic])).topic_errors
        if code not in _SETTING_REFUSED:
            break
    if code == errors.TopicAuthorizationFailedError.errno:
        raise UserError(
            f"Kafka shows no topic {name}, and its ACLs do not allow creating it:"
            " docs/how-to/managed-kafka.md lists those that `saga migrate` needs"
        )
    if code not in (0, errors.TopicAlreadyExistsError.errno):
        raise UserError(f"cannot create {name}: {message or errors.for_code(code).__name__}")
    return not code


def _durability_choices(replicas: int) -> list[dict[str, str]]:
    """To be tried in turn, as a broker refuses a setting that it lacks or manages itself."""
    if replicas > 1:
        return [{"min.insync.replicas": "2"}, {}]
    # Kafka acknowledges before it syncs, and the relay deletes what is acknowledged.
    synced = {"min.insync.replicas": "1", "flush.messages": "1"}
    return [synced | {"write.caching": "false"}, synced]  # Redpanda's way, then Kafka's


async def _require_safe(
    client: AIOKafkaClient, topic: str, layout: Sequence[dict[str, Any]], broker: int | None = None
) -> None:
    request = DescribeConfigsRequest([(ConfigResourceType.TOPIC, topic, None)])
    reply = await client.send(client.get_random_node() if broker is None else broker, request)
    [(code, message, _, _, entries)] = reply.resources
    if code:
        raise errors.for_code(code)(message)
    config = {name: value for name, value, *_ in entries if value is not None}
    if risks := list(_risks(config, min(len(partition["replicas"]) for partition in layout))):
        raise UnsafeTopicError(f"the topic {topic} could lose events: {'; '.join(risks)}")


def _risks(config: Mapping[str, str], replicas: int) -> Iterator[str]:
    """Hosted brokers leave out the settings that they manage themselves."""
    if "compact" in config.get("cleanup.policy", ""):
        yield "compaction keeps only each saga's last event, so set cleanup.policy=delete"
    if 0 <= int(config.get("retention.ms", -1)) < _DAY_MS:
        yield "retention.ms is under a day, less than a service may be down"
    if 0 <= int(config.get("retention.bytes", -1)) < _GIB:
        yield "retention.bytes is under 1 GiB, which a backlog can fill"
    if replicas > 1 and config.get("unclean.leader.election.enable") == "true":
        yield "a replica that is behind may lead, so set unclean.leader.election.enable=false"
    if remedy := _remedy_for_one_copy(config, replicas):
        yield f"it acknowledges what is only in one broker's memory, so set {remedy}"


def _remedy_for_one_copy(config: Mapping[str, str], replicas: int) -> str | None:
    if caching := config.get("write.caching"):
        # Redpanda waits for a majority of the replicas, and unless it caches, for their disks.
        is_safe = replicas > 1 or caching in ("false", "disabled")
        return None if is_safe else "write.caching=false"
    copies = min(replicas, int(config.get("min.insync.replicas", replicas)))
    if copies > 1 or config.get("flush.messages") == "1":
        return None
    return "min.insync.replicas=2" if replicas > 1 else "flush.messages=1"
