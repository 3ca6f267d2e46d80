"""Starts services and relays."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from outbox_relay.relay import Relay
from saga_plan.participants import Package, find_all
from saga_runtime.database import Database
from saga_runtime.errors import OutageError, UserError
from saga_runtime.health import Pulse
from saga_runtime.kafka import Kafka
from saga_runtime.participant import Participant
from saga_runtime.process import Stages
from saga_runtime.schema import require_migrated
from saga_runtime.settings import Environment
from saga_runtime.topic import require_safe_topic


async def start_services(env: Environment, names: Sequence[str], with_relays: bool) -> Stages:
    packages = find_all(names)
    services: list[Participant[Any]] = [package.build(env) for package in packages]
    await _check_setup(env, packages)
    for service in services:
        await _once_it_answers(service.name, service.store.require_table)
    return [
        [loop for service in services for loop in service.sources],
        [loop for service in services for loop in service.callers],
        [service.writer for service in services],
        [_embed_relay(service) for service in services if with_relays],
    ]


async def start_relays(env: Environment, names: Sequence[str]) -> Stages:
    await _check_setup(env, packages := find_all(names))
    return [[Relay(Database(env, package.name), Kafka(env)) for package in packages]]


def _embed_relay(service: Participant[Any]) -> Relay:
    relay = Relay(service.database, service.kafka)
    service.writer.on_commit.append(relay.handover.on_commit)
    service.pulses.append(relay.pulse)
    return relay


async def _check_setup(env: Environment, packages: Sequence[Package]) -> None:
    """A wrong setting stops start-up. A database that is away is waited for; Kafka is not."""
    kafka = Kafka(env)
    for package in packages:
        database = Database(env, package.name)
        await _once_it_answers(package.name, partial(require_migrated, database, package.path))
    try:
        await require_safe_topic(kafka)
    except UserError:
        raise
    except OutageError:
        pass  # orders are taken all the same, and wait in the outbox


async def _once_it_answers(service: str, check: Callable[[], Awaitable[None]]) -> None:
    pulse = Pulse(service, "start-up")
    while True:
        try:
            return await check()
        except UserError:
            raise
        except OutageError as outage:
            await pulse.back_off(outage)
