"""One order's trouble in the database never stops the others."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from saga_runtime.postgres.database import Database
from tests.support.orders import body
from tests.support.system import until
from tests.support.traffic import parked

TRIGGER = """
    CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; RETURN new; END $$;
    CREATE TRIGGER meddle BEFORE INSERT OR UPDATE ON reservations FOR EACH ROW
    WHEN (new.order_id = 'victim') EXECUTE FUNCTION meddle()
"""


@asynccontextmanager
async def locking(system, service, statement, *args):
    async with Database(system.env, service).session() as holder, holder.transaction():
        await holder.execute(statement, *args)
        yield


async def execute(system, service, script):
    async with Database(system.env, service).session() as connection:
        await connection.execute(script)


async def others_complete(system, sku):
    """Each is sent once, as the client's retries would hide a 503."""
    wait = {"Prefer": "wait=20"}
    posts = (system.client.request("order", "POST", "/orders", body(sku), wait) for _ in range(30))
    replies = await asyncio.gather(*posts)
    assert {(r.status, r.json.get("saga")) for r in replies} == {(202, "COMPLETED")}


async def ending(system, order_id):
    return (await system.client.order(order_id, wait_s=30))["saga"]


async def listed(system):
    return json.loads((await system.saga("parked", "list", "--json")).out)


async def test_a_locked_order_waits_alone(system):
    await system.fleet.run("order", "inventory", "payment")
    sku = await system.stocked()
    victim = (await system.client.place(body(sku)))["order_id"]
    async with locking(system, "order", "SELECT FROM orders FOR UPDATE"):
        await system.fleet.run("shipping")
        await system.reaches("payment", victim, "CHARGED")
        cancel = system.client.request("order", "POST", f"/orders/{victim}/cancel")
        refused, _ = await asyncio.gather(cancel, others_complete(system, sku))
        assert (refused.status, "waits for a lock" in refused.detail) == (503, True)
        [item] = await until(lambda: listed(system))
        assert (item["kind"], item["order_id"]) == ("locked", victim)
    assert await ending(system, victim) == "COMPLETED"
    assert await parked(system, "order") == []


async def test_a_locked_sku_holds_up_only_its_own_orders_and_keeps_their_events_in_order(shop):
    locked, free = await shop.stocked(), await shop.stocked()
    async with locking(shop, "inventory", "SELECT FROM stock WHERE sku = $1 FOR UPDATE", locked):
        waiting = [(await shop.client.place(body(locked)))["order_id"] for _ in range(20)]
        await shop.client.cancel(cancelled := waiting.pop())
        await others_complete(shop, free)
        await shop.caught_up("inventory")
        assert await shop.status("inventory", cancelled) is None
    assert {await ending(shop, order_id) for order_id in waiting} == {"COMPLETED"}
    assert await ending(shop, cancelled) == "FAILED"
    assert await shop.status("inventory", cancelled) == "RELEASED"
    assert (await shop.client.stock(locked))["on_hand"] == 100 - len(waiting)
    assert not {row["order_id"] for row in await parked(shop, "inventory")} & {*waiting, cancelled}


async def test_a_providers_answer_waits_for_a_locked_payment(shop):
    sku = await shop.stocked()
    victim = (await shop.client.place(body(sku, payment_method="pm_capture_slow")))["order_id"]
    await shop.reaches("payment", victim, "CAPTURING")
    lock = "SELECT FROM payments WHERE order_id = $1 FOR UPDATE"
    async with locking(shop, "payment", lock, victim):
        await asyncio.sleep(2.2)  # the sandbox has answered by now
        await others_complete(shop, sku)
    assert await ending(shop, victim) == "COMPLETED"


@pytest.mark.parametrize(
    ("meddling", "cause"),
    [
        ("RAISE 'not on a Sunday'", "not on a Sunday"),
        ("PERFORM FROM no_such_table", "no_such_table"),
        ("RETURN NULL", "an order changed after it was read"),  # a conflict that never passes
    ],
)
async def test_an_event_that_a_trigger_refuses_is_parked_alone(system, meddling, cause):
    await execute(system, "inventory", TRIGGER.format(meddling))
    await system.run_all()
    sku = await system.stocked()
    sessions = "SELECT sessions FROM pg_stat_database WHERE datname = current_database()"
    [(before,)] = await system.sql("inventory", sessions)
    await system.client.place(body(sku, order_id="victim"))
    await others_complete(system, sku)
    [row] = await parked(system, "inventory")
    assert (row["order_id"], cause in row["cause"]) == ("victim", True)
    [(after,)] = await system.sql("inventory", sessions)
    assert after - before < 15  # a refused statement keeps its connection


@pytest.mark.slow
async def test_an_event_whose_statement_times_out_is_retried_alone(system):
    await execute(system, "inventory", TRIGGER.format("PERFORM pg_sleep(60)"))
    await system.run_all()
    sku = await system.stocked()
    await system.client.place(body(sku, order_id="victim"))
    [item] = await until(lambda: listed(system))
    assert (item["kind"], "timed out" in item["cause"]) == ("locked", True)
    await others_complete(system, sku)
    await execute(system, "inventory", "DROP TRIGGER meddle ON reservations")
    assert await ending(system, "victim") == "COMPLETED"
    assert await parked(system, "inventory") == []


async def test_a_deadline_waits_behind_its_orders_parked_capture(system):
    await system.sql("order", "ALTER TABLE orders ADD CONSTRAINT bug CHECK (status <> 'CONFIRMED')")
    services = await system.run_all()
    order_id = (await system.client.place(body(await system.stocked())))["order_id"]
    await until(lambda: parked(system, "order"))
    await system.sql("order", "UPDATE orders SET deadline_at = now()")
    await services.stop()
    await system.fleet.run("order")
    # Once a later deadline has fired, this one has had its chance.
    later = await system.client.place(body(timeout_s=0.1))
    await system.reaches("order", later["order_id"], "CANCELLED")

    order = await system.client.order(order_id)
    assert (order["status"], order["overdue"]) == ("PENDING", True)
    [item] = [item for item in await listed(system) if item["order_id"] == order_id]
    assert item["holds_deadline"]
    assert "deadline waits behind it" in (await system.saga("trace", order_id)).out

    await system.sql("order", "ALTER TABLE orders DROP CONSTRAINT bug")
    assert (await system.saga("parked", "retry", item["id"])).code == 0
    assert await system.status("order", order_id) == "CONFIRMED"


@pytest.mark.parametrize("damage", ["status = 'FROM_A_LATER_RELEASE'", "call = 'Unheard#0'"])
async def test_an_unreadable_row_with_an_open_call_is_listed_and_ends_no_process(system, damage):
    services = await system.run_all()
    sku = await system.stocked()
    await system.client.place(body(sku, order_id="victim"), wait_s=30)
    await system.sql("payment", "UPDATE payments SET call = 'Refund#0', call_tries = 2")
    await system.sql("payment", f"UPDATE payments SET call_due_at = now(), {damage}")

    async def is_listed():
        assert services.is_running
        return await listed(system)

    [item] = await until(is_listed)
    assert (item["id"], "cannot be read" in item["cause"]) == ("payment:victim", True)
    await others_complete(system, sku)
