import asyncio
import json
from uuid import uuid4

import pytest

from checkout.bulk.stock_import import digest, import_levels
from events import OrderCancelled, Unwinding
from inventory_svc import storage
from inventory_svc.rules import rules
from saga_ops.client import Problem
from saga_runtime.engine.batch import Batch
from saga_runtime.errors import OutageError
from tests.support.orders import body, created, unique
from tests.support.released import Release
from tests.support.replicas import delivery, replica


async def adjust(shop, sku, change, adjustment_id="delivery-1", admin=True):
    content = {"adjustment_id": adjustment_id, "change": change}
    path = f"/stock/{sku}/adjustments"
    return await shop.client.request("inventory", "POST", path, content, admin=admin)


async def imported(shop, levels, again=False):
    return await import_levels(shop.client, levels, again, lambda count: None)


async def counts(shop, sku):
    level = await shop.client.stock(sku)
    return level["on_hand"], level["available"], level.get("shortfall", 0)


async def put(shop, sku, on_hand, etag):
    path, content = f"/stock/{sku}", {"on_hand": on_hand}
    return await shop.client.request("inventory", "PUT", path, content, {"If-Match": etag}, True)


async def etag_of(shop, sku):
    return (await shop.client.request("inventory", "GET", f"/stock/{sku}")).headers["ETag"]


async def hold(system, sku, units):
    order_id = (await system.client.place(body(sku, units)))["order_id"]
    await system.reaches("inventory", order_id, "PENDING")
    return order_id


async def release(system, order_id):
    await system.client.cancel(order_id)
    await system.reaches("inventory", order_id, "RELEASED")


async def test_only_the_admin_token_changes_stock(shop):
    sku = await shop.stocked(5)
    for path, content in [(f"/stock/{sku}", {"on_hand": 1}), ("/stock", {"levels": []})]:
        assert (await shop.client.request("inventory", "PUT", path, content)).status == 403
    for method, path in [("POST", "/stock-imports"), ("PUT", f"/stock-imports/{'0' * 32}")]:
        assert (await shop.client.request("inventory", method, path, {})).status == 403
    assert (await adjust(shop, sku, 1, admin=False)).status == 403
    assert await shop.client.stock(sku) == {"sku": sku, "on_hand": 5, "reserved": 0, "available": 5}


async def test_an_adjustment_applies_once(shop):
    sku = await shop.stocked(5)
    replies = await asyncio.gather(*(adjust(shop, sku, 3) for _ in range(10)))
    assert {(reply.status, reply.json["on_hand"]) for reply in replies} == {(200, 8)}
    assert (await adjust(shop, sku, 4)).status == 409
    assert (await adjust(shop, unique("none"), 4)).status == 404


async def test_stock_cannot_go_below_what_is_held(system):
    await system.fleet.run("order", "inventory")
    held, free = await system.stocked(5), await system.stocked(5)
    await hold(system, held, 3)

    with pytest.raises(Problem, match="below the 3 held"):
        await system.client.set_stock(held, 2)
    assert (await put(system, held, 2, await etag_of(system, held))).status == 409
    assert (await adjust(system, held, -3)).status == 409
    assert await system.client.set_levels({held: 2, free: 2}) == {
        "updated": 1,
        "refused": [{"sku": held, "on_hand": 5, "reserved": 3, "available": 2}],
    }
    assert (await adjust(system, held, -2)).json["available"] == 0


async def test_skus_that_differ_in_case_are_different(shop):
    sku = await shop.stocked(5)
    assert (await shop.client.place(body(sku.lower()), 30))["failed_step"] == "inventory"


async def test_of_writers_with_one_etag_only_one_wins(shop):
    etag = await etag_of(shop, sku := await shop.stocked(5))
    replies = await asyncio.gather(*(put(shop, sku, 10 + n, etag) for n in range(10)))
    assert sorted(reply.status for reply in replies) == [200] + [412] * 9
    [won] = [reply for reply in replies if reply.status == 200]
    assert won.json == await shop.client.stock(sku)
    etag = won.headers["ETag"]
    assert (await put(shop, sku, 1, f"W/{etag}")).status == 412
    assert (await put(shop, sku, 1, "")).status == 412
    assert (await put(shop, sku, 1, f'"other", {etag}')).status == 200
    assert (await put(shop, sku, 2, "*")).status == 200
    assert (await put(shop, unique("none"), 2, "*")).status == 412


async def test_the_same_file_does_not_put_a_sold_unit_back(shop, tmp_path):
    (file := tmp_path / "stock.csv").write_text(f"SKU,Stock\n{(sku := unique('SKU'))},4\n")
    await imported(shop, {sku: 4})
    etag = await etag_of(shop, sku)
    assert (await shop.client.place(body(sku), 30))["saga"] == "COMPLETED"

    repeated = await shop.saga("stock", "import", file)
    assert (repeated.code, await counts(shop, sku)) == (0, (3, 3, 0))
    assert "1 SKU skipped, as already set from this file" in repeated.out
    assert (await imported(shop, {sku: 4}, again=True)).updated == 1
    assert await counts(shop, sku) == (4, 4, 0)
    assert (await put(shop, sku, 9, etag)).status == 412  # though the counts are as they were

    await imported(shop, {sku: 7})
    assert (await imported(shop, {sku: 4})).updated == 1


@pytest.mark.parametrize("again", [False, True])
async def test_an_interrupted_import_is_finished_by_the_next(shop, again):
    done, left = await shop.stocked(9), await shop.stocked(9)
    levels = {done: 4, left: 4}
    if again:
        await imported(shop, levels)
        await shop.client.set_stock(left, 9)
    start = {"digest": digest(levels), "again": again}
    started = await shop.client.call("inventory", "POST", "/stock-imports", start, admin=True)
    path, batch = f"/stock-imports/{started['import_id']}", [{"sku": done, "on_hand": 4}]
    await shop.client.call("inventory", "PUT", path, {"levels": batch}, admin=True)
    await adjust(shop, done, -1)

    outcome = await imported(shop, levels)
    assert (outcome.updated, outcome.skipped) == (1, 1)
    assert (await counts(shop, done), await counts(shop, left)) == ((3, 3, 0), (4, 4, 0))


async def test_a_negative_level_stops_sales_until_it_is_made_up(shop):
    sku = await shop.stocked(5)
    assert (await imported(shop, {sku: -2})).shortfalls == [(sku, 2, 0)]
    assert (await shop.client.place(body(sku), 30))["failed_step"] == "inventory"
    await adjust(shop, sku, 1, "first")
    assert await counts(shop, sku) == (0, 0, 1)
    await adjust(shop, sku, 4, "second")
    assert await counts(shop, sku) == (3, 3, 0)

    await imported(shop, {sku: -1})
    await shop.client.set_stock(sku, 0)
    assert await counts(shop, sku) == (0, 0, 0)


async def test_a_batch_does_not_hold_again_what_is_written_off(system):
    await system.sql("inventory", "INSERT INTO stock VALUES ('X', 2, 0, 2)")
    first, second = created(body("X", 2)), created(body("X", 2))
    async with replica(system, rules, "reservations", storage.STOCK) as (writer, store):
        await writer.submit(delivery(first))
        await storage.import_levels(store.database, uuid4(), {"X": 1})
        batch = Batch(rules, *await store.read([first.order_id, second.order_id], ["X"]))
        why = Unwinding(reason="cancelled")
        batch.apply(delivery(OrderCancelled(order_id=first.order_id, unwinding=why)))
        batch.apply(delivery(second))
        await store.write(batch)
    assert await system.status("inventory", second.order_id) == "REFUSED"
    [level] = await system.sql("inventory", "SELECT on_hand, reserved, shortfall FROM stock")
    assert tuple(level) == (1, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("is_old_replica", [False, True])
async def test_released_holds_go_to_the_shortfall_first(system, tmp_path, is_old_replica):
    await system.fleet.run("order")
    inventory = await system.fleet.run("inventory")
    sku, recounted, delivered = [await system.stocked(10) for _ in range(3)]
    two, three, _ = [await hold(system, sku, units) for units in (2, 3, 1)]
    (file := tmp_path / "stock.csv").write_text(f"sku,qty\n{sku},2\n{recounted},-2\n{delivered},-2")
    done = await system.saga("stock", "import", file)
    assert done.code == 1
    assert f'sku "{sku}" is 4 short: its level is 2, and orders hold 6' in done.out
    assert await counts(system, sku) == (6, 0, 4)

    if is_old_replica:
        await inventory.stop()
        old = Release("49667d1", tmp_path / "release")
        await old.start(system.fleet, "run", "inventory", serves=["inventory"])
        with pytest.raises(OutageError, match="upgrade every replica"):
            await imported(system, {sku: 9})
    await release(system, three)
    assert (await counts(system, sku))[:2] == (3, 0)
    await release(system, two)
    assert await counts(system, sku) == (2, 1, 0)
    await system.client.set_stock(recounted, 5)
    await adjust(system, delivered, 5)
    assert [(await counts(system, each))[1] for each in (recounted, delivered)] == [5, 3]

    await system.fleet.run("payment", "shipping")
    totals = (await system.settled()).stock
    assert (totals["sold"], totals["on_hand"]) == (1, 1 + 5 + 3)


@pytest.mark.parametrize(("asked", "after"), [(2, (0, 0, 2)), (5, (3, 3, 0))])
async def test_a_recovery_supplies_only_what_is_needed_beyond_a_shortfall(shop, asked, after):
    await imported(shop, {(sku := unique("SKU")): -2})
    sql = storage.STOCK.supply.format(units="$1::jsonb", keys="$2::text[]")
    await shop.sql("inventory", sql, json.dumps({sku: asked}), [sku])
    assert await counts(shop, sku) == after
