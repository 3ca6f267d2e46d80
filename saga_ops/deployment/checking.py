"""Keeps a command from judging or changing data that is another deployment's."""

import asyncio
from contextlib import closing, suppress

from saga_ops.deployment.providers import named_provider, require_provider
from saga_runtime.engine.deployment import Binding, read_binding, require_one_deployment
from saga_runtime.errors import OutageError
from saga_runtime.kafka.clients import Kafka
from saga_runtime.postgres.database import Database
from saga_runtime.settings import Environment, services_in, setting

_PATIENCE_S = 2


async def require_own_databases(env: Environment) -> None:
    """Compares what is set and what answers: commands must also work during an outage."""
    services = [name for name in services_in(env) if has_dsn(env, name)]
    kafka = Kafka(env) if setting(env, "SAGA_KAFKA_BOOTSTRAP") else None
    found, cluster_id = await asyncio.gather(
        asyncio.gather(*(_binding_if_it_answers(env, name) for name in services)),
        _cluster_if_it_answers(kafka),
    )
    bindings = [binding for binding in found if binding]
    require_one_deployment({binding.service: binding.deployment for binding in bindings})
    for binding in bindings:
        if topic := kafka.topic if kafka else setting(env, "SAGA_TOPIC"):
            binding.require_topic(topic, cluster_id)
        require_provider(binding.service, binding.provider, named_provider(env, binding.service))


def has_dsn(env: Environment, service: str) -> bool:
    name = f"SAGA_{service.upper()}_DSN"
    return bool(env.get(name) or env.get(f"{name}_FILE"))


async def binding_if_any(env: Environment, service: str) -> Binding | None:
    """None for a database that `saga migrate` has not bound yet."""
    with closing(Database(env, service)) as database:
        if not await database.fetch_value("SELECT to_regclass('saga_deployment')"):
            return None
        binding = await read_binding(database)
    return binding if binding.topic else None


async def _binding_if_it_answers(env: Environment, service: str) -> Binding | None:
    with suppress(OutageError, TimeoutError):
        return await asyncio.wait_for(binding_if_any(env, service), _PATIENCE_S)
    return None


async def _cluster_if_it_answers(kafka: Kafka | None) -> str | None:
    if kafka:
        with suppress(OutageError, TimeoutError):
            return await asyncio.wait_for(kafka.cluster_id(), _PATIENCE_S)
    return None
