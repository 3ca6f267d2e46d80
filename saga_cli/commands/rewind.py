import asyncio
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import typer
from aiokafka.structs import OffsetAndMetadata

from saga_ops.deployment.checking import require_own_databases
from saga_runtime.app import load_app
from saga_runtime.errors import UserError
from saga_runtime.kafka.clients import TIMEOUT_S, Kafka, offset_at
from saga_runtime.settings import Environment, read_environment, require_service

app = typer.Typer()

_EXAMPLE = "2027-01-31T09:00:00Z"


def _instant(text: str) -> datetime:
    with suppress(ValueError):
        if (instant := datetime.fromisoformat(text)).tzinfo:
            return instant
    raise UserError(f"--to takes a time with its zone, such as {_EXAMPLE}")


@app.command()
def rewind(
    service: str,
    to: Annotated[
        datetime,
        typer.Option(parser=_instant, metavar="TIME", help=f"Such as {_EXAMPLE}."),
    ],
) -> None:
    """Make a stopped service read the topic again from a time, as after a restore."""
    again = asyncio.run(_rewind(read_environment(), service, to))
    print(f"{service} will read {again:,} events again.")


async def _rewind(env: Environment, service: str, to: datetime) -> int:
    require_service(env, service)
    calls = (call for each in load_app(env).members(service) for call in each.rules.calls.values())
    if not all(call.in_transaction for call in calls):
        raise UserError(f"{service} would call its provider again for each saga that it has lost")
    await require_own_databases(env)
    kafka = Kafka(env)
    group = kafka.group(service)
    async with (
        kafka.admin() as admin,
        kafka.consumer(group_id=group) as consumer,
        asyncio.timeout(3 * TIMEOUT_S),
    ):
        if await kafka.replicas(admin, service):
            raise UserError(f"stop every replica of {service} first")
        consumer.assign(partitions := await kafka.partitions(admin))
        again = 0
        for partition in partitions:
            # Never forward: that would skip events.
            read = await consumer.committed(partition) or 0
            if (wanted := await offset_at(consumer, partition, to)) < read:
                await consumer.commit({partition: OffsetAndMetadata(wanted, "")})
                again += read - wanted
    return again
