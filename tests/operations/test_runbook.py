"""Each entry of docs/how-to/runbook.md, rehearsed with the commands that it gives."""

import asyncio
import json
from datetime import UTC, datetime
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


@pytest.mark.parametrize("service", ["inventory", "order", "payment"])
async def test_a_database_is_restored_from_a_backup(infra, system, service):
    services = await system.run_all()
    sku, name = await system.stocked(), urlsplit(system.env[f"SAGA_{service.upper()}_DSN"]).path[1:]

    async def while_stopped(*statements):
        await system.settled()
        await services.stop()
        admin = await asyncpg.connect(infra.admin_dsn)
        for statement in statements:
            await admin.execute(statement)
        await admin.close()

    backed_up_at = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    await while_stopped(f"CREATE DATABASE {name}_backup TEMPLATE {name} OWNER {name}")
    await services.start()
    orders = [body(sku), body(sku, country="AQ"), body(sku, payment_method="pm_card_declined")]
    endings = [await system.client.place(order, 30) for order in orders]
    assert "stop every replica" in (await system.saga("rewind", "order", "--to", backed_up_at)).err
    await while_stopped(
        f"DROP DATABASE {name} (FORCE)", f"ALTER DATABASE {name}_backup RENAME TO {name}"
    )

    breaches = json.loads((await system.saga("audit", "--json")).out)["breaches"]
    assert orders[0]["order_id"] in {breach["subject"] for breach in breaches}
    rewound = await system.saga("rewind", service, "--to", backed_up_at)
    if service == "payment":
        assert "would call its provider again" in rewound.err
        return
    assert rewound.code == 0, rewound.err
    await services.start()
    await system.caught_up()
    if service == "order":
        await asyncio.gather(*map(system.client.place, orders))
        assert (await system.saga("parked", "retry", "--all")).code == 0
    assert [await system.client.order(order["order_id"], 30) for order in orders] == endings
    assert (await system.settled()).stock["sold"] == 1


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
