"""Brings the databases and the topic up to date, and ties them to one deployment."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack, closing

from saga_ops.deployment.binding import Binder, Change
from saga_plan.participants import find_all
from saga_runtime.app import load_app
from saga_runtime.kafka.clients import Kafka
from saga_runtime.kafka.topic import create_topic, require_safe_topic
from saga_runtime.postgres import schema
from saga_runtime.postgres.database import Database
from saga_runtime.settings import Environment


async def migrate(
    env: Environment, names: Sequence[str] = (), change: Change = Change.NONE
) -> list[str]:
    """By default, all of the app's services. Returns a line for each thing that it did."""
    packages, kafka = find_all(names or load_app(env).services, env), Kafka(env)
    migrations = [package.migrations for package in packages]
    with ExitStack() as opened:
        databases = [opened.enter_context(closing(Database(env, each.name))) for each in packages]
        if topic_exists := await kafka.has_topic():
            await require_safe_topic(kafka)
        binder = Binder(env, kafka, await kafka.cluster_id(), databases, change)
        await binder.check(topic_exists)
        applied = await asyncio.gather(*map(schema.migrate, databases, migrations, strict=True))
        done = [
            f"{database.service}: applied {script}"
            for database, scripts in zip(databases, applied, strict=True)
            for script in scripts
        ]
        if not topic_exists and await create_topic(env):
            done.append(f"created the topic {kafka.topic}")
        return done + await binder.bind()
