import asyncio

import pytest
from aiokafka.structs import OffsetAndMetadata

from checkout import SERVICES
from tests.support.orders import body
from tests.support.system import TABLES, until


async def test_new_orders_get_503_while_the_backlog_is_full(system):
    await system.fleet.run("order", env={"SAGA_MAX_BACKLOG": "3"})
    orders = [body() for _ in range(4)]
    replies = [
        await system.client.request("order", "POST", "/orders", b) for b in [*orders, orders[0]]
    ]
    assert [reply.status for reply in replies] == [202, 202, 202, 503, 202]
    assert int(replies[3].headers["Retry-After"]) > 0
    assert await system.status("order", orders[3]["order_id"]) is None

    await system.fleet.run("inventory", "payment", "shipping")
    assert (await system.client.place(orders[3], wait_s=30))["saga"] == "FAILED"


async def test_sigterm_lets_a_provider_call_finish_and_answers_waiting_requests(system):
    services = await system.run_all(env={"SAGA_SANDBOX_LATENCY_MS": "1000"})
    order = body(await system.stocked())
    waiting = asyncio.create_task(
        system.client.request("order", "POST", "/orders", order, {"Prefer": "wait=60"})
    )
    await system.reaches("payment", order["order_id"], "AUTHORIZING")
    await services.stop()
    assert services.returncode == 0
    assert (await waiting).status == 202
    assert await system.status("payment", order["order_id"]) != "AUTHORIZING"


async def everything_stored(system):
    tables = [*TABLES.items(), ("inventory", "stock")]
    rows = [await system.sql(s, f"SELECT t::text FROM {table} t ORDER BY 1") for s, table in tables]
    async with system.kafka.admin() as admin, system.kafka.consumer() as reader:
        return rows, await reader.end_offsets(await system.kafka.partitions(admin))


@pytest.mark.slow
async def test_replaying_the_whole_topic_after_pruning_and_erasing_changes_nothing(system):
    services = await system.run_all(env={"SAGA_STEP_LOG_DAYS": "0"})
    sku = await system.stocked(20)
    kinds = [
        {},
        {"quantity": 999},
        {"country": "AQ"},
        {"payment_method": "pm_card_declined"},
        {"payment_method": "pm_capture_fails"},
        {"payment_method": "pm_capture_slow", "timeout_s": 0.5},  # its verdict is repeated
    ]
    await asyncio.gather(*(system.client.place(body(sku, **kind), 30) for kind in kinds * 3))
    await system.settled()
    await system.caught_up()
    assert "from 18 orders" in (await system.saga("erase", "--older-than-days", "0")).out

    async def is_pruned():
        sql = "SELECT FROM saga_step_log WHERE step NOT LIKE '%#%'"
        return not any([await system.sql(service, sql) for service in SERVICES])

    await until(is_pruned)
    await services.stop()
    before = await everything_stored(system)
    assert "Example" not in str([row[0] for rows in before[0] for row in rows])
    for service in SERVICES:
        async with system.kafka.consumer(group_id=system.kafka.group(service)) as consumer:
            consumer.assign(list(before[1]))
            await consumer.commit(dict.fromkeys(before[1], OffsetAndMetadata(0, "")))
    await services.start()
    await system.caught_up()
    await system.settled()
    assert await everything_stored(system) == before


async def test_only_a_finished_orders_address_is_erased(shop):
    sku = await shop.stocked()
    finished = await shop.client.place(order := body(sku), 30)
    running = await shop.client.place(body(sku, payment_method="pm_capture_slow"))
    await shop.client.erase("order", {"older_than_days": 0.5})
    refusal = await shop.client.request(
        "order", "POST", "/erasures", {"order_id": running["order_id"]}, admin=True
    )
    assert refusal.status == 409

    done = await shop.saga("erase", "mistyped", finished["order_id"])
    assert (done.code, done.err) == (1, "error: mistyped: order_id: no such order\n")
    assert done.out == "Erased from 1 orders and 1 shipments.\n"
    assert await shop.client.place(order) == finished
    assert (await shop.client.order(running["order_id"], 30))["saga"] == "COMPLETED"
