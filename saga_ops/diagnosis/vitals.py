"""Whether each service is alive, and how far behind it is."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp

from saga_runtime.errors import OutageError, UserError
from saga_runtime.kafka.clients import Kafka
from saga_runtime.settings import Environment, service_url

_PATIENCE_S = 1.5
_KAFKA_PATIENCE_S = 4
_COMMIT_WAIT_S = 1.2  # over twice the time between a working consumer's commits


@dataclass
class Vitals:
    is_up: bool = False
    replicas: int | None = None  # in its consumer group; None if Kafka cannot say
    lag: int | None = None
    stalls: dict[str, str] = field(default_factory=dict)  # by loop, from the replica that answered
    provider: str | None = None


async def take_vitals(
    env: Environment, services: Sequence[str]
) -> tuple[dict[str, Vitals], str | None]:
    """And what is wrong with Kafka, if anything."""
    vitals = {service: Vitals() for service in services}
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_PATIENCE_S)) as http:
        refused = await asyncio.gather(*(_ask(http, env, *each) for each in vitals.items()))
    kafka = Kafka(env)
    try:
        async with (
            asyncio.timeout(_KAFKA_PATIENCE_S),
            kafka.admin() as admin,
            kafka.consumer() as reader,
        ):
            ends = await reader.end_offsets(await kafka.partitions(admin))

            async def look(service: str, is_refused: bool) -> None:
                own = vitals[service]
                own.lag = await kafka.unread(admin, service, ends)
                own.replicas = len(await kafka.replicas(admin, service))
                if own.replicas and is_refused and own.lag:
                    # Either another replica is at work, or a dead one has not been noticed yet.
                    await asyncio.sleep(_COMMIT_WAIT_S)
                    own.is_up = await kafka.unread(admin, service, ends) < own.lag
                else:
                    own.is_up |= own.replicas > 0

            await asyncio.gather(*map(look, services, refused, strict=True))
    except (OutageError, TimeoutError) as outage:
        return vitals, str(outage) or "Kafka does not answer"
    return vitals, None


async def _ask(http: aiohttp.ClientSession, env: Environment, service: str, vitals: Vitals) -> bool:
    """Returns whether nothing listens at the service's address."""
    with suppress(TimeoutError, UserError, ValueError, KeyError):
        try:
            async with http.get(f"{service_url(env, service)}/healthz") as response:
                health = await response.json()
        except aiohttp.ClientError:
            return True
        vitals.stalls = {loop: state for loop, state in health["loops"].items() if state != "ok"}
        vitals.is_up, vitals.provider = True, health["provider"]
    return False
