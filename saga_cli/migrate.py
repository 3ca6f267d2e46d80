"""Brings every database and the topic up to date."""

import asyncio

from saga_runtime import schema
from saga_runtime.database import Database
from saga_runtime.kafka import Kafka
from saga_runtime.settings import SERVICES, Environment
from saga_runtime.topic import create_topic


async def migrate(env: Environment) -> list[str]:
    """Returns a line for each thing that it did."""
    databases, topic = [Database(env, name) for name in SERVICES], Kafka(env).topic
    applied = await asyncio.gather(*(schema.migrate(db, f"{db.service}_svc") for db in databases))
    done = [
        f"{database.service}: applied {name}"
        for database, names in zip(databases, applied, strict=True)
        for name in names
    ]
    return [*done, f"created the topic {topic}"] if await create_topic(env) else done
