import asyncio

import pytest

from saga_ops.client import Problem
from tests.support.orders import body, unique


async def adjust(shop, sku, change, adjustment_id="delivery-1", admin=True):
    content = {"adjustment_id": adjustment_id, "change": change}
    path = f"/stock/{sku}/adjustments"
    return await shop.client.request("inventory", "POST", path, content, admin=admin)


async def test_only_the_admin_token_changes_stock(shop):
    sku = await shop.stocked(5)
    for path, content in [(f"/stock/{sku}", {"on_hand": 1}), ("/stock", {"levels": []})]:
        assert (await shop.client.request("inventory", "PUT", path, content)).status == 403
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
    order = await system.client.place(body(held, 3))
    await system.reaches("inventory", order["order_id"], "PENDING")

    with pytest.raises(Problem, match="below the 3 held"):
        await system.client.set_stock(held, 2)
    assert (await adjust(system, held, -3)).status == 409
    assert await system.client.set_levels({held: 2, free: 2}) == {
        "updated": 1,
        "refused": [{"sku": held, "on_hand": 5, "reserved": 3, "available": 2}],
    }
    assert (await adjust(system, held, -2)).json["available"] == 0


async def test_skus_that_differ_in_case_are_different(shop):
    sku = await shop.stocked(5)
    assert (await shop.client.place(body(sku.lower()), 30))["failed_step"] == "inventory"
