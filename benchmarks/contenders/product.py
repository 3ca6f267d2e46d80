"""This product, with its default settings, and with the other driver and the other relay."""

import asyncio
from collections.abc import Mapping
from typing import ClassVar

from benchmarks.books import BenchmarkError, Books
from benchmarks.contenders.base import Contender
from benchmarks.load import post
from checkout import SERVICES
from checkout.client import CheckoutClient
from saga_lab.stack import Connect, Fleet, provision
from saga_lab.stack.connect import LOGICAL_WAL
from saga_lab.stack.local import fresh_settings
from saga_ops.audit.report import run_audit
from saga_ops.audit.summary import summary
from saga_ops.migrate import migrate
from saga_runtime.settings import service_port


class Product(Contender):
    title = "This product"
    is_peer = False
    needs_kafka = True
    driver = "choreography"
    processes: ClassVar[Mapping[str, tuple[str, ...]]] = {"services": SERVICES}

    async def start(self, stock: Mapping[str, int], provider_latency_ms: int) -> None:
        self._env = fresh_settings() | await provision(self.postgres.admin_dsn, SERVICES)
        self._env["SAGA_KAFKA_BOOTSTRAP"] = self.kafka.bootstrap
        self._env["SAGA_TOPIC"] = self.directory.name
        self._env["SAGA_DRIVER"] = self.driver
        self.port = service_port(self._env, "order")
        token = self._env["SAGA_API_TOKEN"].encode()
        self._headers = b"Authorization: Bearer %b\r\nPrefer: wait=60\r\n" % token
        await migrate(self._env)
        if self.needs_connect:
            connect = Connect(
                self.directory / "connect", self.postgres.admin_dsn, self._env, SERVICES
            )
            await connect.set_up()
            self.components["Connect"] = await self.running.enter_async_context(connect)
        self._fleet = await self.running.enter_async_context(Fleet(self._env, self.directory))
        await self.set_provider_latency(provider_latency_ms)
        async with CheckoutClient(self._env) as client:
            await client.set_levels(stock)

    async def set_provider_latency(self, latency_ms: int) -> None:
        await self._fleet.stop()
        setting = {"SAGA_SANDBOX_LATENCY_MS": str(latency_ms)}
        starting = (
            self._fleet.run(*services, relay=not self.needs_connect, env=setting)
            for services in self.processes.values()
        )
        self.components |= zip(self.processes, await asyncio.gather(*starting), strict=True)

    def request(self, order_id: bytes, body: bytes) -> bytes:
        return post(b"/orders", body, self._headers)

    def dsn(self, service: str) -> str:
        return self._env[f"SAGA_{service.upper()}_DSN"]

    async def books(self) -> Books:
        """It must pass its own audit too, which goes order by order."""
        if not (report := await run_audit(self._env)).ok:
            raise BenchmarkError(summary(report).plain)
        return await super().books()


class SplitProduct(Product):
    title = "This product, four processes"
    processes: ClassVar = {service: (service,) for service in SERVICES}


class Orchestrated(Product):
    title = "This product, orchestrated"
    driver = "orchestration"


class Cdc(Product):
    title = "This product, with Debezium"
    needs_connect = True
    postgres_settings = LOGICAL_WAL


class OrchestratedCdc(Cdc):
    title = "This product, orchestrated, with Debezium"
    driver = "orchestration"
