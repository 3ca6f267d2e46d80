"""What the peers share: one set of tables, and an app from `peer_apps` served by granian."""

import signal
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import asyncpg

from benchmarks.contenders.base import Contender
from benchmarks.installing import PEER_ENV, peer_python
from benchmarks.load import post
from benchmarks.peer_apps.serving import READY
from benchmarks.sweep import MOST_CLIENTS
from saga_lab.stack import Process, free_port, provision
from saga_lab.stack.ports import LOOPBACK

SCHEMA = Path(__file__).parents[1] / "peer_apps/schema.sql"


class _Granian(Process):
    stop_timeout_s = 0.0  # its data is thrown away, and it would wait for Restate to hang up
    orphan_signal = signal.SIGTERM  # so that it takes its workers with it
    workers = 1

    async def _is_ready(self) -> bool:
        return self.output().count(READY) >= self.workers


class Peer(Contender):
    app: ClassVar[str]
    workers: ClassVar[int] = 1
    http_version: ClassVar[int] = 1

    @classmethod
    def install(cls) -> None:
        peer_python()

    async def start(self, stock: Mapping[str, int], provider_latency_ms: int) -> None:
        [self._dsn] = (await provision(self.postgres.admin_dsn, ["peer"])).values()
        await create_tables(self._dsn, stock)
        await self.set_provider_latency(provider_latency_ms)
        self.port = free_port()
        options = {
            "host": LOOPBACK,
            "port": self.port,
            "interface": "asgi",
            "loop": "uvloop",
            "http": self.http_version,
            "workers": self.workers,
            "backlog": MOST_CLIENTS,
            "backpressure": MOST_CLIENTS,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        target = f"benchmarks.peer_apps.{self.app}:app"
        settings = {"PEER_DSN": self._dsn, "PEER_KAFKA": self.kafka.bootstrap}
        app = _Granian(
            f"{self.title}'s app",
            self.directory / "app.log",
            [peer_python(), "-m", "granian", "--no-ws", *flags, target],
            {"cwd": self.directory, "env": PEER_ENV | settings},
        )
        app.workers = self.workers
        self.components["app"] = await self.running.enter_async_context(app)

    async def set_provider_latency(self, latency_ms: int) -> None:
        """It goes with each order, which spares a warm peer a restart."""
        self._first_field = b'{"provider_latency_ms":%d,' % latency_ms

    def request(self, order_id: bytes, body: bytes) -> bytes:
        return post(self.path(order_id), self._first_field + body[1:])

    def path(self, order_id: bytes) -> bytes:
        return b"/orders"

    def dsn(self, service: str) -> str:
        return self._dsn


async def create_tables(dsn: str, stock: Mapping[str, int]) -> None:
    connection = await asyncpg.connect(dsn)
    try:
        await connection.execute(SCHEMA.read_text())
        levels = [(sku, units, 0, units) for sku, units in stock.items()]
        await connection.copy_records_to_table("stock", records=levels)
    finally:
        await connection.close()
