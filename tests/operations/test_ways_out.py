"""A verdict that contradicts a participant, or never reaches it, is escalated, with a way out."""

import json

import pytest

from checkout import SERVICES
from events import OrderApproved, OrderCancelled, OrderConfirmed
from saga_runtime import Unwinding
from saga_testing import an_order
from tests.support.operating import escalated, resolve
from tests.support.orders import ADDRESS, body, unique
from tests.support.system import deployed

STRAY = Unwinding(reason="a stray event")


@pytest.fixture(scope="module")
async def store(infra, tmp_path_factory):
    """Its own, as these tests leave books that do not balance."""
    async with deployed(infra, tmp_path_factory.mktemp("store")) as system:
        await system.run_all(env={"SAGA_APPROVERS": "gate"})  # so that a test says when it is paid
        yield system


async def confirmed_without_stock(store):
    """As after the inventory database was restored: the order is paid for, and the hold is gone."""
    order = body(await store.stocked())
    order_id = (await store.client.place(order))["order_id"]
    await store.reaches("shipping", order_id, "BOOKED")
    forget = """WITH lost AS (DELETE FROM reservations WHERE order_id = $1)
        UPDATE stock SET reserved = 0 WHERE sku = $2"""
    await store.sql("inventory", forget, order_id, order["items"][0]["sku"])
    await store.publish(OrderApproved(order_id=order_id, participant="gate"))
    assert await escalated(store, "inventory", order_id, "is confirmed, but") == ["done", "abandon"]
    return order_id


async def test_confirmed_but_no_stock_is_held_is_done_by_hand(store):
    order_id = await confirmed_without_stock(store)
    waiting = json.loads((await store.saga("trace", order_id, "--json")).out)["waiting"]
    assert (waiting["service"], waiting["cause"]) == ("inventory", "escalated")
    await resolve(store, "done", "inventory", order_id)
    assert (await store.client.order(order_id, 30))["saga"] == "COMPLETED"


@pytest.mark.slow
async def test_confirmed_but_no_stock_is_held_is_abandoned_and_refunded(store):
    order_id = await confirmed_without_stock(store)
    await resolve(store, "abandon", "inventory", order_id)
    assert (await store.client.order(order_id, 30))["saga"] == "ABANDONED"
    assert await store.status("payment", order_id) == "REFUNDED"


@pytest.mark.slow
async def test_a_confirmation_of_an_order_that_was_refused_is_cleared(store):
    order_id = (await store.client.place(body("none in stock"), 30))["order_id"]
    await store.publish(OrderConfirmed(order_id=order_id))
    for service in ("inventory", "shipping"):
        assert "done" in await escalated(store, service, order_id, "is confirmed, but")
        await resolve(store, "done", service, order_id)
    assert (await store.client.order(order_id))["saga"] == "FAILED"


@pytest.mark.parametrize(
    ("verb", "available"), [pytest.param("done", 99, marks=pytest.mark.slow), ("abandon", 100)]
)
async def test_undone_but_its_stock_is_sold(store, verb, available):
    order_id = (await store.client.place(body(sku := await store.stocked())))["order_id"]
    await store.publish(OrderApproved(order_id=order_id, participant="gate"))
    assert (await store.client.order(order_id, 30))["saga"] == "COMPLETED"
    await store.publish(OrderCancelled(order_id=order_id, unwinding=STRAY))
    assert await escalated(store, "inventory", order_id, "is undone, but") == ["done", "abandon"]
    await resolve(store, verb, "inventory", order_id)
    assert (await store.client.stock(sku))["available"] == available
    assert await escalated(store, "shipping", order_id, "is undone, but") == ["done"]
    await resolve(store, "done", "shipping", order_id)
    await store.caught_up()
    assert not await store.sql("order", "SELECT 1 FROM parked_events WHERE order_id = $1", order_id)


async def test_money_is_held_past_the_deadline_for_an_order_that_nobody_will_decide(store):
    order_id, sku = unique("O"), await store.stocked()
    line = {"sku": sku, "quantity": 1, "unit_price_minor": 700}
    await store.publish(an_order(order_id=order_id, items=[line], approvers=("absent",)))
    await store.reaches("shipping", order_id, "BOOKED")
    await store.sql(
        "payment", "UPDATE payments SET deadline_at = now() WHERE order_id = $1", order_id
    )
    assert await escalated(store, "payment", order_id, "money is held past") == ["retry", "abandon"]
    listed = (await store.saga("parked", "list")).out
    assert f"payment:{order_id} takes: retry, abandon" in listed

    await resolve(store, "abandon", "payment", order_id)
    for service, status in zip(SERVICES[1:], ("RELEASED", "VOIDED", "RELEASED"), strict=True):
        await store.reaches(service, order_id, status)


async def test_done_takes_the_fields_of_the_steps_fact(shop):
    order = body(await shop.stocked(), ship_to=ADDRESS | {"postal_code": "UNDELIVERABLE"})
    order_id = (await shop.client.place(order))["order_id"]
    await shop.reaches("shipping", order_id, "DISPATCH_FAILED")
    refused = await shop.saga("parked", "done", f"shipping:{order_id}", "--fields", '["1Z"]')
    assert (refused.code, "must be a JSON object" in refused.err) == (2, True)
    await resolve(shop, "done", "shipping", order_id, "--fields", '{"tracking_code": "1Z"}')
    assert (await shop.client.shipments(order_id))[0]["tracking_code"] == "1Z"
