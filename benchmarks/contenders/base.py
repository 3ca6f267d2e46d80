"""What a run needs of a contender."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import ClassVar

import asyncpg

from benchmarks.books import Books
from saga_lab.stack import Kafka, Postgres, Process

# Each contender has the same table names and statuses, as far as these go.
TOTALS = {
    "order": """
        SELECT count(*) AS orders, count(*) FILTER (WHERE status = 'CONFIRMED') AS confirmed,
               count(*) FILTER (WHERE status = 'CANCELLED') AS cancelled FROM orders""",
    "payment": """
        SELECT sum(amount_minor) FILTER (WHERE status = 'CHARGED') AS charged_minor,
               sum(amount_minor) FILTER (
                   WHERE status IN ('AUTHORIZED', 'CAPTURE_FAILED', 'VOIDING')) AS authorized_minor
        FROM payments""",
    "inventory": """
        SELECT sum(supplied - on_hand) AS units_sold, sum(reserved) AS units_held FROM stock""",
    "shipping": """
        SELECT count(*) FILTER (WHERE status = 'DISPATCHED') AS dispatched,
               count(*) FILTER (WHERE status IN ('BOOKED', 'RELEASING')) AS couriers_held
        FROM shipments""",
}


class Contender(ABC):
    """Lives for one run, on a new Postgres. What it starts, it leaves in `running` to stop."""

    title: ClassVar[str]
    is_peer: ClassVar[bool] = True
    needs_kafka: ClassVar[bool] = False
    needs_connect: ClassVar[bool] = False
    postgres_settings: ClassVar[Mapping[str, str]] = {}

    port: int

    def __init__(
        self, directory: Path, postgres: Postgres, kafka: Kafka, running: AsyncExitStack
    ) -> None:
        self.directory, self.postgres, self.kafka = directory, postgres, kafka
        self.running = running
        self.components: dict[str, Process] = {"Postgres": postgres}
        if self.needs_kafka:
            self.components["Kafka"] = kafka

    @classmethod  # noqa: B027
    def install(cls) -> None:
        """Fetches what it needs, while the network is still there."""

    @abstractmethod
    async def start(self, stock: Mapping[str, int], provider_latency_ms: int) -> None: ...

    @abstractmethod
    async def set_provider_latency(self, latency_ms: int) -> None:
        """Called with no order in flight."""

    @abstractmethod
    def request(self, order_id: bytes, body: bytes) -> bytes:
        """An HTTP request that places the order, and is answered when its saga has ended."""

    @abstractmethod
    def dsn(self, service: str) -> str: ...

    async def books(self) -> Books:
        return await read_books({service: self.dsn(service) for service in TOTALS})


async def read_books(dsns: Mapping[str, str]) -> Books:
    totals: dict[str, int] = {}
    for service, query in TOTALS.items():
        connection = await asyncpg.connect(dsns[service])
        try:
            [row] = await connection.fetch(query)
        finally:
            await connection.close()
        totals |= {name: int(total or 0) for name, total in row.items()}
    return Books(**totals)
