"""Finds the services by name, and starts them."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from outbox_relay.relay import Relay
from saga_runtime.database import Database
from saga_runtime.errors import OutageError, UserError
from saga_runtime.health import Pulse
from saga_runtime.kafka import Kafka
from saga_runtime.participant import Participant
from saga_runtime.process import Stages
from saga_runtime.schema import require_migrated
from saga_runtime.settings import SERVICES, Environment
from saga_runtime.topic import require_safe_topic


def package_of(service: str) -> str:
    if service not in SERVICES:
        raise UserError(f"there is no service {service!r}: choose from {', '.join(SERVICES)}")
    return f"{service}_svc"


async def start_services(env: Environment, names: Sequence[str], with_relays: bool) -> Stages:
    services: list[Participant[Any]] = [
        import_module(f"{package_of(name)}.service").build(env) for name in dict.fromkeys(names)
    ]
    await _check_setup([service.database for service in services], Kafka(env))
    return [
        [loop for service in services for loop in service.sources],
        [loop for service in services for loop in service.callers],
        [service.writer for service in services],
        [_embed_relay(service) for service in services if with_relays],
    ]


async def start_relays(env: Environment, names: Sequence[str]) -> Stages:
    for name in names:
        package_of(name)
    databases, kafka = [Database(env, name) for name in dict.fromkeys(names)], Kafka(env)
    await _check_setup(databases, kafka)
    return [[Relay(database, kafka) for database in databases]]


def _embed_relay(service: Participant[Any]) -> Relay:
    relay = Relay(service.database, service.kafka)
    service.writer.on_commit.append(relay.handover.on_commit)
    service.pulses.append(relay.pulse)
    return relay


async def _check_setup(databases: Sequence[Database], kafka: Kafka) -> None:
    """A wrong setting stops start-up. A database that is away is waited for; Kafka is not."""
    for database in databases:
        pulse = Pulse(database.service, "start-up")
        while True:
            try:
                await require_migrated(database, package_of(database.service))
                break
            except UserError:
                raise
            except OutageError as outage:
                await pulse.back_off(outage)
    try:
        await require_safe_topic(kafka)
    except UserError:
        raise
    except OutageError:
        pass  # orders are taken all the same, and wait in the outbox
