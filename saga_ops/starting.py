"""Starts services and relays."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from outbox_relay.cdc.sweeper import Sweeper
from outbox_relay.relay import Relay
from saga_ops.deployment.providers import SANDBOX, adopt_provider, named_provider
from saga_plan.participants import Package, Service, find_all
from saga_runtime.engine.deployment import Membership, require_one_deployment
from saga_runtime.engine.health import Pulse
from saga_runtime.engine.process import Stages
from saga_runtime.errors import OutageError, UserError
from saga_runtime.kafka.clients import Kafka
from saga_runtime.kafka.topic import require_safe_topic
from saga_runtime.participant import Participant
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.schema import require_migrated
from saga_runtime.settings import Environment


async def build_services(
    env: Environment, names: Sequence[str]
) -> tuple[list[Participant[Any]], bool]:
    """They are checked against their databases, but not started. Also says if Kafka answered."""
    packages = find_all(names, env)
    services: list[Participant[Any]] = [package.build(env) for package in packages]
    memberships = [service.membership for service in services]
    kafka_answers = await _check_setup(env, packages, memberships)
    for service in services:
        await _once_it_answers(service.name, service.require_tables)
    for membership in memberships:
        await _once_it_answers(membership.database.service, partial(_take_over, env, membership))
    return services, kafka_answers


async def start_services(env: Environment, names: Sequence[str], with_relays: bool) -> Stages:
    services, kafka_answers = await build_services(env, names)
    memberships = [service.membership for service in services]
    checks = (
        _passes_if_kafka_answers(m.require_continuity()) for m in memberships if kafka_answers
    )
    await asyncio.gather(*checks)
    return [
        [loop for service in services for loop in service.sources],
        [loop for service in services for loop in service.callers],
        [writer for service in services for writer in service.inbox.writers],
        [_embed_relay(each) if with_relays else _embed_sweeper(each) for each in services],
        memberships,
    ]


async def start_relays(env: Environment, names: Sequence[str]) -> Stages:
    packages, kafka = find_all(names, env), Kafka(env)
    memberships = [Membership(Database(env, package.name), kafka) for package in packages]
    await _check_setup(env, packages, memberships)
    return [[Relay(membership, kafka) for membership in memberships], memberships]


def _embed_relay(service: Participant[Any]) -> Relay:
    relay = Relay(service.membership, service.kafka)
    for writer in service.inbox.writers:
        writer.on_commit.append(relay.handover.on_commit)
    service.pulses.append(relay.pulse)
    return relay


def _embed_sweeper(service: Participant[Any]) -> Sweeper:
    sweeper = Sweeper(service.membership, service.kafka, service.metrics)
    service.pulses.append(sweeper.pulse)
    return sweeper


async def _check_setup(
    env: Environment, packages: Sequence[Service | Package], memberships: Sequence[Membership]
) -> bool:
    """A wrong setting stops start-up. A database that is away is waited for; Kafka is not."""
    kafka = Kafka(env)
    for package in packages:
        database = Database(env, package.name)
        await _once_it_answers(
            package.name, partial(require_migrated, database, package.migrations)
        )
    kafka_answers = await _passes_if_kafka_answers(require_safe_topic(kafka))
    for membership in memberships:
        await _once_it_answers(membership.database.service, membership.load)
    require_one_deployment({each.database.service: each.deployment for each in memberships})
    for membership in memberships:
        kafka_answers = kafka_answers and await _passes_if_kafka_answers(membership.require_topic())
    return kafka_answers


async def _passes_if_kafka_answers(check: Awaitable[None]) -> bool:
    """Returns whether Kafka answered. Consumers and relays check for themselves once it does."""
    try:
        await check
    except UserError:
        raise
    except OutageError:
        return False  # sagas are started all the same, and wait in the outbox
    return True


async def _take_over(env: Environment, membership: Membership) -> None:
    """From whatever ran the service before, perhaps with another provider."""
    if provider := named_provider(env, membership.database.service, default=SANDBOX):
        await adopt_provider(env, membership.database, provider)
        membership.provider = provider
    await membership.outwait_predecessors()


async def _once_it_answers(service: str, check: Callable[[], Awaitable[None]]) -> None:
    pulse = Pulse(service, "start-up")
    while True:
        try:
            return await check()
        except UserError:
            raise
        except OutageError as outage:
            await pulse.back_off(outage)
