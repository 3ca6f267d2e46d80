"""`/readyz` keeps a service in rotation for as long as it can answer requests."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

import asyncpg
import pytest

from saga_lab.stack import free_port
from saga_runtime.errors import OutageError
from tests.support.orders import body
from tests.support.system import until
from tests.support.traffic import logs


async def becomes(system, status):
    async def answers_so():
        with suppress(OutageError):
            return (await system.client.request("order", "GET", "/readyz")).status == status

    await until(answers_so)


async def test_a_service_that_starts_without_kafka_is_ready_takes_orders_and_shows_its_stalls(
    system,
):
    away = {"SAGA_KAFKA_BOOTSTRAP": f"127.0.0.1:{free_port()}"}
    starting = asyncio.create_task(system.fleet.run("order", env=away))
    try:
        await becomes(system, 200)
        assert (await system.client.place(body("SKU")))["saga"] == "RUNNING"
        await logs(system.fleet.processes[0], '"loop": "consumer"')
        strict = await system.client.request("order", "GET", "/readyz?strict=true")
        assert (strict.status, strict.json["status"]) == (503, "stalled")
        assert "Kafka" in strict.json["loops"]["consumer"]
        assert not starting.done(), "`saga up` waits for every loop"
    finally:
        starting.cancel()
        await asyncio.wait([starting])


@pytest.mark.slow
async def test_a_service_is_not_ready_while_its_database_is_away(infra, system):
    await system.fleet.run("order")
    name = urlsplit(system.env["SAGA_ORDER_DSN"]).path[1:]
    admin = await asyncpg.connect(infra.admin_dsn)
    try:
        await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        await admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name
        )
        await becomes(system, 503)
    finally:
        await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        await admin.close()
    await becomes(system, 200)
