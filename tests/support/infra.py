"""Where the tests' Postgres and Kafka come from."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

from saga_cli.stack import Kafka, Postgres


@dataclass
class Infra:
    admin_dsn: str
    bootstrap: str


@asynccontextmanager
async def local_infra(directory):
    postgres, kafka = Postgres(directory / "postgres"), Kafka(directory / "kafka")
    try:
        await asyncio.gather(postgres.start(), kafka.start())
        yield Infra(postgres.admin_dsn, kafka.bootstrap)
    finally:
        await asyncio.gather(postgres.stop(), kafka.stop())
