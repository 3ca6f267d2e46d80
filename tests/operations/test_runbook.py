"""Each entry of docs/how-to/runbook.md, rehearsed with the commands that it gives."""

import json
from urllib.parse import urlsplit

import asyncpg
import pytest

from checkout.client import CheckoutClient
from saga_cli.standin import StandIn
from saga_lab.stack import LocalStack
from tests.support.orders import body
from tests.support.system import System, until

pytestmark = pytest.mark.slow


@pytest.fixture
async def stack(tmp_path):
    async with LocalStack(tmp_path) as local, CheckoutClient(local.env) as client:
        local.system = System(local.env, local.fleet, client)
        yield local


async def status(system):
    return json.loads((await system.saga("status", "--json", "--older-than-s", "0")).out)


async def test_kafka_is_down(stack):
    await (system := stack.system).run_all()
    sku = await system.stocked()
    await stack.kafka.kill()
    order = await system.client.place(body(sku))

    report = await status(system)
    assert "Kafka" in report["kafka_trouble"]
    assert [(each["service"], each["cause"]) for each in report["holdups"]] == [("order", "unsent")]
    assert "unsent in its outbox" in (await system.saga("trace", order["order_id"])).out
    await stack.kafka.start()
    assert (await system.settled()).orders["completed"] == 1


async def test_a_database_is_down(infra, system):
    await system.run_all()
    sku, name = await system.stocked(), urlsplit(system.env["SAGA_PAYMENT_DSN"]).path[1:]
    admin = await asyncpg.connect(infra.admin_dsn)
    await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    await admin.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name
    )
    order = await system.client.place(body(sku))
    await system.reaches("inventory", order["order_id"], "PENDING")
    await system.caught_up("shipping")

    async def is_blamed():
        return [(h["service"], h["cause"]) for h in (await status(system))["holdups"]] == [
            ("payment", "down")
        ]

    await until(is_blamed)
    await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    await admin.close()
    assert (await system.client.order(order["order_id"], 30))["saga"] == "COMPLETED"


async def test_a_provider_is_down(system):
    async with StandIn() as providers:
        await system.run_all(env=providers.env)
        providers.faults.limit_per_s = 0
        order = await system.client.place(body(await system.stocked()))

        async def is_listed():
            return (await status(system))["services"]["payment"]["failing_calls"]

        await until(is_listed, 60)
        assert "provider" in (await system.saga("parked", "list")).out
        assert [holdup["cause"] for holdup in (await status(system))["holdups"]] == ["provider"]
        providers.faults.limit_per_s = None
        assert (await system.client.order(order["order_id"], 60))["saga"] == "COMPLETED"
        assert len(providers.ledger[order["order_id"]].captures) == 1
