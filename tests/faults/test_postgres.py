"""Postgres goes silent, fails over, is killed, or sits behind a pooler."""

import asyncio
import time
from contextlib import asynccontextmanager, closing

import pytest

from checkout import SERVICES
from saga_lab.stack import Postgres
from saga_runtime.errors import OutageError, SetupError
from saga_runtime.postgres.database import TIMEOUT_S, Database
from saga_runtime.postgres.schema import Migrations, require_migrated
from tests.faults.postgres_servers import PgBouncer, Proxy, Standby, as_admin, dsns_at
from tests.support.infra import Infra
from tests.support.orders import body
from tests.support.system import deployed, until

REFUSAL = "SAGA_ORDER_DSN is refused: it leads to a pooler in transaction"
FENCE = ("ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")


@asynccontextmanager
async def under_load(system, buyers=8):
    """Places orders throughout. Afterwards each one that was accepted must have completed."""
    sku, accepted, is_over = await system.stocked(100_000), [], False

    async def buy():
        while not is_over:
            accepted.append((await system.client.place(body(sku)))["order_id"])
            await asyncio.sleep(0.1)

    async def is_flowing():
        return await system.sql("order", "SELECT FROM orders WHERE saga = 'COMPLETED'")

    async with asyncio.TaskGroup() as group:
        for _ in range(buyers):
            group.create_task(buy())
        await until(is_flowing)
        yield sku
        is_over = True
    report = await system.settled()
    completed = await system.sql("order", "SELECT order_id FROM orders WHERE saga = 'COMPLETED'")
    assert {row[0] for row in completed} >= set(accepted)
    assert report.stock["sold"] == report.orders["total"]
    for service in SERVICES:
        assert await system.sql(service, "SELECT cause FROM parked_events") == []


async def seconds_until_an_order_completes(system, sku):
    started_at = time.monotonic()
    assert (await system.client.place(body(sku), wait_s=40))["saga"] == "COMPLETED"
    print(f"an order completed after {(elapsed_s := time.monotonic() - started_at):.1f} s")
    return elapsed_s


@pytest.mark.slow
@pytest.mark.parametrize("is_delivered", [False, True], ids=["the write", "its answer"])
async def test_a_proxy_swallows_traffic_mid_query_then_heals(system, is_delivered):
    async with Proxy(system.env) as proxy:
        services = await system.run_all(env=proxy.env)
        order = body(sku := await system.stocked())
        proxy.swallow_from(order["order_id"] + '":', is_delivered)  # as the write spells it

        async def is_refused_in_time(*request):
            reply = await system.client.request(*request, timeout_s=3 * TIMEOUT_S)
            return reply.status == 503 and "Retry-After" in reply.headers

        assert await is_refused_in_time("order", "POST", "/orders", order)
        assert await system.status("order", order["order_id"]) == (
            "PENDING" if is_delivered else None
        )
        writes = [("order", "POST", "/orders", body(sku))] * 20
        reads = [("inventory", "GET", f"/stock/{sku}")] * 20  # more than there are connections
        assert all(await asyncio.gather(*(is_refused_in_time(*r) for r in writes + reads)))

        proxy.heal()
        orders = [order, *(body(sku) for _ in range(19))]
        await asyncio.gather(*(system.client.place(each) for each in orders))
        assert (await system.settled()).orders["completed"] == 20
        replies = await asyncio.gather(*(system.client.request(*read) for read in reads))
        assert {(reply.status, reply.json["on_hand"]) for reply in replies} == {(200, 80)}
        await services.stop()
        assert services.returncode == 0


@pytest.mark.slow
async def test_a_statement_whose_answer_is_swallowed_does_not_keep_its_locks(system):
    await system.fleet.run("inventory")
    sku = await system.stocked(1)
    # Postgres commits only once it has sent the answer, which is more than any buffer takes.
    stuck = "UPDATE stock SET on_hand = 2 WHERE sku = $1 RETURNING repeat('x', 30000000)"
    async with Proxy(system.env) as proxy:
        proxy.swallow_from(sku, is_delivered=True)
        with pytest.raises(OutageError):
            await Database(proxy.env, "inventory").fetch(stuck, sku)
        assert (await system.client.stock(sku))["on_hand"] == 1
        assert (await system.client.set_stock(sku, 3))["on_hand"] == 3


async def test_start_up_does_not_hang_on_a_swallowed_query(system):
    async with Proxy(system.env) as proxy, asyncio.timeout(3 * TIMEOUT_S):
        proxy.swallow_from("saga_migrations", is_delivered=False)
        with pytest.raises(OutageError, match="unavailable"):
            await require_migrated(Database(proxy.env, "order"), Migrations.of_package("order_svc"))


@pytest.fixture
async def replicated(infra, tmp_path):
    """A system whose DSNs list its `primary`, then its `standby`."""
    async with (
        Postgres(tmp_path / "primary") as primary,
        deployed(Infra(primary.admin_dsn, infra.bootstrap), tmp_path) as system,
        Standby(tmp_path / "standby", primary) as standby,
    ):
        system.env |= dsns_at(system.env, primary.port, standby.port)
        system.primary, system.standby = primary, standby
        yield system
        await system.fleet.stop()
        await primary.kill()


@pytest.mark.slow
async def test_fail_over_leaving_pooled_connections_on_a_read_only_node(replicated):
    services = await replicated.run_all()
    with closing(Database(replicated.env, "order")) as reader:
        port = "SELECT inet_server_port()"
        assert await reader.fetch_value(port) == replicated.primary.port
        async with under_load(replicated) as sku:
            await as_admin(replicated.primary, *FENCE)
            await replicated.standby.promote()
            assert await seconds_until_an_order_completes(replicated, sku) < 30
        assert services.is_running

        # No write ever fails on this pool, and yet it must not go on reading the old node.
        with pytest.raises(OutageError, match="read-only"):
            await reader.fetch_value(port)
        assert await reader.fetch_value(port) == replicated.standby.port

    async def has_been_left():
        ours = "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'saga-%'"
        return await as_admin(replicated.primary, ours + " AND wait_event <> 'SyncRep'") == 0

    await until(has_been_left)


@pytest.mark.slow
async def test_fail_over_from_a_node_that_no_longer_answers(replicated):
    await replicated.run_all()
    async with under_load(replicated) as sku:
        replicated.primary.pause()
        await replicated.standby.promote()
        assert await seconds_until_an_order_completes(replicated, sku) < 40
        await replicated.primary.kill()  # or each of the checks would wait for it too


@pytest.mark.slow
async def test_orders_flow_again_soon_after_postgres_is_killed_and_comes_back(own):
    services = await own.run_all()
    async with under_load(own) as sku:
        await own.postgres.kill()
        await asyncio.sleep(6)  # until every loop's backoff is at its cap
        await own.postgres.start()
        assert await seconds_until_an_order_completes(own, sku) < 30
    assert services.is_running


async def test_run_through_pgbouncer_in_transaction_mode_refuses_and_says_why(system, tmp_path):
    async with PgBouncer(system.env, tmp_path, pool_mode="transaction") as pooler:
        for command in (["run", "order"], ["relay", "order"]):
            finished = await system.saga(*command, **pooler.env)
            assert finished.code == 2
            assert REFUSAL in finished.err
            assert "session mode" in finished.err


@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "default_pool_size": 1},
        {"pool_mode": "transaction", "default_pool_size": 2, "server_round_robin": 1},
        {"pool_mode": "transaction", "server_reset_query_always": 1},
        {"pool_mode": "statement"},
    ],
    ids=lambda settings: " ".join(f"{name}={value}" for name, value in settings.items()),
)
async def test_a_pooler_that_shares_sessions_is_refused_idle_or_busy(shop, tmp_path, settings):
    async def is_refused():
        with pytest.raises(SetupError, match=REFUSAL):
            await Database(pooler.env, "order").fetch("SELECT")

    async with PgBouncer(shop.env, tmp_path, **settings) as pooler:
        await is_refused()
        await asyncio.gather(*(is_refused() for _ in range(8)))
        await is_refused()


async def test_run_through_pgbouncer_in_session_mode(system, tmp_path):
    async with PgBouncer(system.env, tmp_path, pool_mode="session") as pooler:
        system.env |= pooler.env
        await system.run_all()
        async with under_load(system) as sku:
            await seconds_until_an_order_completes(system, sku)
        await system.fleet.stop()
