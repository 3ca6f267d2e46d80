"""Parked events and escalations, handled through `saga parked` alone."""

import json
from types import SimpleNamespace

import pytest

from tests.support.orders import ADDRESS, body
from tests.support.system import until

# Stands for a bad deploy: a fault in applying one kind of event, which is mended later.
BREAK = "ALTER TABLE payments ADD CONSTRAINT broken CHECK (amount_minor <> 666) NOT VALID"


async def listed(system, kind):
    items = json.loads((await system.saga("parked", "list", "--json")).out)
    return [item for item in items if item["kind"] == kind]


async def actions(system, item_id):
    shown = json.loads((await system.saga("parked", "show", item_id)).out)
    return [(each["action"], each["operator"], each["note"]) for each in shown["actions_taken"]]


async def test_a_parked_event_holds_its_order_alone_and_is_retried_in_order(system):
    await system.run_all()
    await system.sql("payment", BREAK)
    sku = await system.stocked()
    stuck = [
        await system.client.place(
            body(sku, tax_minor=666, items=[{"sku": sku, "quantity": 1, "unit_price_minor": 0}])
        )
        for _ in range(2)
    ]
    assert (await system.client.place(body(sku), 30))["saga"] == "COMPLETED"

    async def both_are_parked():
        items = await listed(system, "parked")
        return [item["followers"] for item in items] == [1, 1] and items

    first, _ = await until(both_are_parked)
    assert 'constraint "broken"' in first["cause"]
    shown = (await system.saga("parked", "show", first["id"])).out
    assert '"type": "OrderCreated"' in shown
    assert "Example" not in shown

    [(follower,)] = await system.sql(
        "payment", "SELECT max(id) FROM parked_events WHERE order_id = $1", first["order_id"]
    )
    assert (
        f"waits behind {first['id']}"
        in (await system.saga("parked", "retry", f"payment#{follower}")).err
    )
    failed = await system.saga("parked", "retry", first["id"])
    assert (failed.code, "fails again" in failed.err) == (1, True)

    await system.sql("payment", "ALTER TABLE payments DROP CONSTRAINT broken")
    assert "dry run" in (await system.saga("parked", "retry", "--all", "--dry-run")).out
    assert len(await listed(system, "parked")) == 2
    assert (
        await system.saga("parked", "retry", "--all", "--by", "ops", "--note", "mended")
    ).code == 0
    for order in stuck:
        assert (await system.client.order(order["order_id"], 30))["saga"] == "COMPLETED"
    assert await actions(system, first["id"]) == [("retry", "ops", "mended")]
    assert (await system.saga("parked", "list")).out == "Nothing needs attention.\n"
    await system.settled()


async def test_discarding_an_event_lets_the_rest_of_its_order_go_on(shop):
    order = body(await shop.stocked())
    async with shop.kafka.producer() as producer:
        headers = [("ce_type", b"StockReserved")]
        await producer.send_and_wait(
            shop.kafka.topic, b"{", order["order_id"].encode(), headers=headers
        )
    await shop.client.place(order)

    async def parked():
        return [i for i in await listed(shop, "parked") if i["order_id"] == order["order_id"]]

    [item] = await until(parked)
    assert "still cannot be read" in (await shop.saga("parked", "retry", item["id"])).err
    assert (await shop.saga("parked", "discard", item["id"], "--by", "ops")).code == 0
    assert (await shop.client.order(order["order_id"], 30))["saga"] == "COMPLETED"
    assert await actions(shop, item["id"]) == [("discard", "ops", "")]


@pytest.fixture
async def refused(shop):
    """A paid order whose label the carrier refuses."""
    sku = await shop.stocked(5)
    order = await shop.client.place(body(sku, ship_to=ADDRESS | {"postal_code": "UNDELIVERABLE"}))
    await shop.reaches("shipping", order["order_id"], "DISPATCH_FAILED")

    async def ending():
        return await shop.client.order(order["order_id"], 30)

    yield SimpleNamespace(
        id=f"shipping:{order['order_id']}", order_id=order["order_id"], sku=sku, ending=ending
    )
    await shop.settled()


async def test_an_escalation_stays_until_it_is_retried_with_a_corrected_address(shop, refused):
    [item] = [item for item in await listed(shop, "escalated") if item["id"] == refused.id]
    assert item["cause"] == "the label was refused: the address is undeliverable"
    assert "cannot be discarded" in (await shop.saga("parked", "discard", refused.id)).err
    assert "ship_to.name" in (await shop.saga("parked", "retry", refused.id, "--ship-to", "{}")).err

    corrected = ["--ship-to", json.dumps(ADDRESS), "--by", "ops"]
    assert (await shop.saga("parked", "retry", refused.id, *corrected)).code == 0
    assert (await refused.ending())["saga"] == "COMPLETED"
    assert await actions(shop, refused.id) == [("retry with a corrected address", "ops", "")]


async def test_a_label_bought_by_hand_completes_the_saga(shop, refused):
    assert (await shop.saga("parked", "done", refused.id, "--tracking-code", "HAND-1")).code == 0
    assert (await refused.ending())["saga"] == "COMPLETED"
    assert (await shop.client.shipments(refused.order_id))[0]["tracking_code"] == "HAND-1"
    assert (await shop.saga("parked", "abandon", refused.id)).code == 1


async def test_abandoning_refunds_and_restocks(shop, refused):
    rehearsal = await shop.saga("parked", "abandon", refused.id, "--dry-run")
    assert "status = ABANDONING" in rehearsal.out
    assert await shop.status("shipping", refused.order_id) == "DISPATCH_FAILED"
    assert await actions(shop, refused.id) == []

    assert (await shop.saga("parked", "abandon", refused.id)).code == 0
    order = await refused.ending()
    assert (order["status"], order["saga"]) == ("CONFIRMED", "ABANDONED")
    assert set(order["compensations_run"]) == {
        "courier_released",
        "payment_refunded",
        "stock_released",
    }
    assert (await shop.client.payments(refused.order_id))[0]["status"] == "REFUNDED"
    assert (await shop.client.stock(refused.sku))["available"] == 5
