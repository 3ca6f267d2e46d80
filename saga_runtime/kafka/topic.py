"""Creates the topic so that it cannot lose an acknowledged event, and refuses one that can."""

import asyncio
from collections.abc import Iterator, Mapping

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, for_code
from pydantic import Field

from saga_runtime.errors import OutageError, SetupError, UserError
from saga_runtime.kafka.clients import TIMEOUT_S, Kafka
from saga_runtime.settings import Environment, Settings

_CLUSTER_PARTITIONS = 12
_GIB = 2**30
_DAY_MS = 24 * 60 * 60 * 1000


class TopicSettings(Settings):
    partitions: int | None = Field(None, ge=1, le=10_000)
    retention_days: int = Field(30, ge=1, le=36_500)


async def create_topic(env: Environment) -> bool:
    """Returns whether it was missing."""
    kafka, settings = Kafka(env), TopicSettings.read(env)
    async with kafka.admin() as admin, asyncio.timeout(3 * TIMEOUT_S):
        replicas = min(3, len((await admin.describe_cluster())["brokers"]))
        configs = {
            "cleanup.policy": "delete",
            "retention.ms": str(settings.retention_days * _DAY_MS),
            "min.insync.replicas": str(min(2, replicas)),
        }
        if replicas == 1:
            # Kafka acknowledges before it syncs, and the relay deletes what is acknowledged.
            configs["flush.messages"] = "1"
        # One broker syncs its partitions one after another, so there more only cut batches up.
        partitions = settings.partitions or (1 if replicas == 1 else _CLUSTER_PARTITIONS)
        topic = NewTopic(kafka.topic, partitions, replicas, topic_configs=configs)
        [(_, code, message, *_)] = (await admin.create_topics([topic])).topic_errors
        if code not in (0, TopicAlreadyExistsError.errno):
            raise UserError(f"cannot create {kafka.topic}: {message or for_code(code).__name__}")
        while True:  # brokers learn of a topic a moment after the controller
            try:
                await kafka.partitions(admin)
                break
            except OutageError:
                await asyncio.sleep(0.05)
    if code:
        await require_safe_topic(kafka)
    return not code


async def require_safe_topic(kafka: Kafka) -> None:
    async with kafka.admin() as admin, asyncio.timeout(TIMEOUT_S):
        replicas = min(len(partition["replicas"]) for partition in await kafka.layout(admin))
        [reply] = await admin.describe_configs(
            [ConfigResource(ConfigResourceType.TOPIC, kafka.topic)]
        )
        [(code, message, _, _, entries)] = reply.resources
        if code:
            raise for_code(code)(message)
    if risks := list(_risks({name: value for name, value, *_ in entries}, replicas)):
        raise SetupError(f"the topic {kafka.topic} could lose events: {'; '.join(risks)}")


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
    copies = min(replicas, int(config.get("min.insync.replicas", replicas)))
    if copies < 2 and config.get("flush.messages") != "1":
        remedy = "min.insync.replicas=2" if replicas > 1 else "flush.messages=1"
        yield f"it acknowledges what is only in one broker's memory, so set {remedy}"
