"""Brings the databases and the topic up to date."""

import asyncio
from collections.abc import Sequence

from saga_plan.participants import find_all
from saga_runtime import schema
from saga_runtime.database import Database
from saga_runtime.kafka import Kafka
from saga_runtime.settings import SERVICES, Environment
from saga_runtime.topic import create_topic


async def migrate(env: Environment, names: Sequence[str] = SERVICES) -> list[str]:
    """Returns a line for each thing that it did."""
    packages, topic = find_all(names), Kafka(env).topic
    databases = [Database(env, package.name) for package in packages]
    paths = [package.path for package in packages]
    applied = await asyncio.gather(*map(schema.migrate, databases, paths))
    async with databases[0].session() as first:
        deployment = await first.fetchval("SELECT id FROM saga_deployment")
    for database in databases:
        async with database.session() as connection:
            await connection.execute("UPDATE saga_deployment SET id = $1", deployment)
    done = [
        f"{database.service}: applied {script}"
        for database, scripts in zip(databases, applied, strict=True)
        for script in scripts
    ]
    return [*done, f"created the topic {topic}"] if await create_topic(env) else done
