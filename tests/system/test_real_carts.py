"""What a real shop sells, to whom, and how it leaves the warehouse."""

import asyncio
from datetime import UTC, datetime

import pytest

from saga_ops.trace.story import trace_order
from tests.support.orders import ADDRESS, body, line, unique
from tests.support.system import refusal

E_BOOK = line("e-book", 1, 900) | {"kind": "digital"}
WRAPPING = line("wrapping", 2, 250) | {"kind": "fee"}


async def test_an_order_page_has_all_that_was_placed_but_the_card(shop):
    sku = await shop.stocked(5)
    placed = {
        "customer_id": "c",
        "email": "a@उदाहरण.भारत",
        "metadata": {"b": "two\nlines", "a": ""},
    }
    placed |= {"shipping_minor": 495, "tax_minor": 100, "discount_minor": 1000}
    order = body(items=[line(sku, 2), E_BOOK, WRAPPING], **placed)
    assert (await shop.client.place(order, 30))["saga"] == "COMPLETED"
    assert await shop.client.place(order | {"metadata": dict(sorted(placed["metadata"].items()))})

    page = await shop.client.order(order_id := order["order_id"])
    [shipment] = await shop.client.shipments(order_id)
    assert page.items() >= placed.items()
    assert page["amount_minor"] == 14000 + 900 + 500 + 495 + 100 - 1000
    assert [each["kind"] for each in page["items"]] == ["goods", "digital", "fee"]
    assert page["tracking_code"] == shipment["tracking_code"] != ""
    assert datetime.fromisoformat(page["created_at"]) < datetime.now(UTC)
    assert "pm_card" not in str(page)
    assert [each["sku"] for each in await shop.client.reservations(order_id)] == [sku]
    assert "two" not in str((await trace_order(shop.env, order_id)).as_json())

    assert (await shop.saga("erase", order_id)).code == 0
    page, [shipment] = await shop.client.order(order_id), await shop.client.shipments(order_id)
    assert {page["email"], page["metadata"], page["ship_to"], shipment["label_url"]} == {None}


@pytest.mark.parametrize(("card", "ending"), [("visa", "COMPLETED"), ("declined", "FAILED")])
async def test_digital_goods_need_no_stock_address_or_label(shop, card, ending):
    order = body(items=[E_BOOK], ship_to=None, payment_method=f"pm_card_{card}")
    assert (await shop.client.place(order, 30))["saga"] == ending
    page = await shop.client.order(order["order_id"])
    assert (page["ship_to"], page["tracking_code"]) == (None, None)
    assert await shop.client.shipments(order["order_id"]) == []
    status, detail = await refusal(shop.client.place(order | {"payment_method": "pm_other"}))
    assert (status, "under a new id" in detail) == (409, ending == "FAILED")


@pytest.mark.parametrize(
    "address",
    [
        {"country": "SG", "postal_code": "018956"},
        {"country": "SG", "postal_code": "018956", "city": ""},
        {"country": "AE", "city": "Dubai"},
        {"country": "AE", "city": "Dubai", "postal_code": None},
    ],
)
async def test_an_address_needs_only_what_its_country_has(shop, address):
    order = body(await shop.stocked(), ship_to={"name": "A", "line1": "1 Road"} | address)
    assert (await shop.client.place(order, 30))["saga"] == "COMPLETED"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"ship_to": None}, "ship_to: is needed"),
        ({"ship_to": ADDRESS | {"city": " "}}, "ship_to.city: is needed in US"),
        ({"ship_to": ADDRESS | {"postal_code": None}}, "ship_to.postal_code: is needed in US"),
        ({"discount_minor": 7001}, "discount_minor: is more"),
        ({"items": [E_BOOK], "fulfilment": "warehouse"}, "no goods"),
        ({"metadata": {str(n): "" for n in range(51)}}, "at most 50"),
        ({"metadata": {"note": "x" * 501}}, "at most 500"),
        ({"metadata": {"note": "\0"}}, "metadata.note"),
        ({"payment_customer": "4242424242424242"}, "never a card number"),
    ],
)
async def test_a_wrong_order_is_refused_with_the_cause(shop, fields, cause):
    status, detail = await refusal(shop.client.place(body(**fields)))
    assert (status, cause in detail) == (422, True), detail


async def test_a_customer_sees_only_their_own_orders(shop):
    sku, customer = await shop.stocked(), unique("c")
    orders = [body(sku, customer_id=who) for who in (customer, f"{customer}x", customer, None)]
    for order in orders:
        await shop.client.place(order, 30)
    path = f"/orders?customer_id={customer}&limit=1"
    first = await shop.client.call("order", "GET", path)
    second = await shop.client.call("order", "GET", f"{path}&after={first['next']}")
    found = [order["order_id"] for page in (first, second) for order in page["orders"]]
    assert (found, second["next"]) == ([orders[2]["order_id"], orders[0]["order_id"]], None)


@pytest.mark.parametrize(
    ("service", "method", "path"),
    [
        ("order", "GET", "/orders?customer=x"),
        ("order", "GET", "/orders?customer_id="),
        ("order", "GET", "/orders?customer_id=a&customer_id=b"),
        ("order", "POST", "/orders?dry_run=true"),
        ("payment", "GET", "/payments?order_id=x&status=CHARGED"),
        ("inventory", "GET", "/stock/x?location=y"),
    ],
)
async def test_a_query_parameter_is_never_ignored(shop, service, method, path):
    sent = body() if method == "POST" else None
    assert (await refusal(shop.client.call(service, method, path, sent)))[0] == 422


async def at_the_warehouse(shop, **fields):
    order = body(sku := await shop.stocked(5), fulfilment="warehouse", **fields)
    await shop.client.place(order)
    await shop.reaches("inventory", order["order_id"], "RESERVED")
    return order["order_id"], sku


async def test_a_paid_order_waits_with_no_alarm_until_it_is_dispatched(shop):
    order_id, _ = await at_the_warehouse(shop)
    await shop.caught_up()
    assert (await shop.client.shipments(order_id))[0]["awaits_dispatch"]
    waiting = (await trace_order(shop.env, order_id)).waiting
    assert (waiting.cause, f"/shipments/{order_id}/dispatch" in waiting.command) == ("signal", True)
    aged = "SET created_at = created_at - interval '9 days', deadline_at = now(), repeats = 200"
    await shop.sql("order", f"UPDATE orders {aged}, version = 99 WHERE order_id = $1", order_id)
    assert order_id not in (await shop.saga("status", "--json")).out
    assert (await refusal(shop.client.cancel(order_id)))[0] == 409
    by_the_shop = await shop.client.request("shipping", "POST", f"/shipments/{order_id}/dispatch")
    assert by_the_shop.status == 403

    await asyncio.gather(*(shop.client.dispatch(order_id) for _ in range(3)))
    page = await shop.client.order(order_id, 30)
    assert (page["saga"], bool(page["tracking_code"])) == ("COMPLETED", True)
    assert (await refusal(shop.client.call_off(order_id)))[0] == 409


async def test_calling_it_off_refunds_and_restocks(shop):
    order_id, sku = await at_the_warehouse(shop)
    await asyncio.gather(*(shop.client.call_off(order_id) for _ in range(2)))
    page = await shop.client.order(order_id, 30)
    assert (page["saga"], page["refunded_minor"]) == ("ABANDONED", 7000)
    assert (await shop.client.stock(sku))["on_hand"] == 5
    assert (await refusal(shop.client.dispatch(order_id)))[0] == 409
