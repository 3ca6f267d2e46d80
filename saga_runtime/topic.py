"""Creates the topic so that no acknowledged event can be lost."""

import asyncio

from aiokafka.admin import NewTopic
from aiokafka.errors import TopicAlreadyExistsError, for_code
from pydantic import Field

from saga_runtime.errors import UserError
from saga_runtime.kafka import TIMEOUT_S, Kafka, NoTopicError
from saga_runtime.settings import Environment, Settings

_DAY_MS = 24 * 60 * 60 * 1000


class TopicSettings(Settings):
    partitions: int = Field(4, ge=1, le=10_000)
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
        topic = NewTopic(kafka.topic, settings.partitions, replicas, topic_configs=configs)
        [(_, code, message, *_)] = (await admin.create_topics([topic])).topic_errors
        if code not in (0, TopicAlreadyExistsError.errno):
            raise UserError(f"cannot create {kafka.topic}: {message or for_code(code).__name__}")
        while True:  # brokers learn of a topic a moment after the controller
            try:
                await kafka.partitions(admin)
                return not code
            except NoTopicError:
                await asyncio.sleep(0.05)
