import asyncio
import json

import aiohttp
import pytest

from checkout import SERVICES
from saga_ops.client import Problem
from saga_runtime.settings import service_url
from saga_runtime.web.bodies import MAX_BODY_BYTES
from tests.support.orders import ADDRESS, body, line, unique


async def post(shop, content, **headers):
    return await shop.client.request("order", "POST", "/orders", content, headers)


async def test_an_order_completes(shop):
    order = body(await shop.stocked(), 2, shipping_minor=500, tax_minor=25)
    reply = await post(shop, order, Prefer="respond-async, wait=30")
    assert (reply.status, reply.json) == (
        202,
        {
            "order_id": order["order_id"],
            "status": "CONFIRMED",
            "saga": "COMPLETED",
            "amount_minor": 14525,
            "currency": "USD",
            "failed_step": None,
            "reason": None,
            "compensations_run": [],
        },
    )
    assert (await shop.client.order(order["order_id"])).items() >= reply.json.items()
    assert await shop.client.payments(order["order_id"]) == [
        {
            "order_id": order["order_id"],
            "status": "CHARGED",
            "amount_minor": 14525,
            "currency": "USD",
        }
    ]


async def test_the_same_body_again_is_the_same_order(shop):
    order = body(sku := await shop.stocked(10))
    respelt = json.dumps(dict(reversed(order.items())) | {"tax_minor": 0}, indent=2).encode()
    answers = await asyncio.gather(*(shop.client.place(b, 30) for b in [order, respelt] * 10))
    assert {answer["saga"] for answer in answers} == {"COMPLETED"}
    assert (await shop.client.stock(sku))["on_hand"] == 9
    assert (await post(shop, order | {"currency": "EUR"})).status == 409


async def test_a_wait_that_runs_out_gives_the_order_as_it_stands(shop):
    order = body(await shop.stocked(), payment_method="pm_capture_slow")
    assert (await post(shop, order, Prefer="wait=0.1")).json["saga"] == "RUNNING"
    assert (await shop.client.order(order["order_id"], wait_s=30))["saga"] == "COMPLETED"


async def test_cancelling(shop):
    sku = await shop.stocked()
    late = (await shop.client.place(body(sku), 30))["order_id"]
    early = (await shop.client.place(body(sku, payment_method="pm_capture_slow")))["order_id"]
    for _ in range(2):
        assert (await shop.client.cancel(early))["status"] == "CANCELLED"
    for order_id, status in [(late, 409), (unknown := unique("O"), 404)]:
        with pytest.raises(Problem) as refusal:
            await shop.client.cancel(order_id)
        assert refusal.value.status == status
    assert await shop.status("order", unknown) is None


@pytest.mark.parametrize(
    "text", ["a/b?c=%2F#d", "'; DROP TABLE orders; --", "注文 {0} \\ 🛒", "x/cancel"]
)
async def test_ids_and_skus_are_any_printable_text(shop, text):
    await shop.client.set_stock(text, 1)
    await shop.client.place(body(text, order_id=text))
    assert (await shop.client.order(text, wait_s=30))["saga"] == "COMPLETED"
    assert [r["sku"] for r in await shop.client.reservations(text)] == [text]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"items": []}, "items"),
        ({"items": [line("X", 0)]}, "items.0.quantity"),
        ({"items": [line("X", True)]}, "items.0.quantity"),
        ({"items": [line("X", "2")]}, "items.0.quantity"),
        ({"items": [line("X", 1, 5.0)]}, "items.0.unit_price_minor"),
        ({"items": [line("X", 1, -1)]}, "items.0.unit_price_minor"),
        ({"items": [line("X\x00")]}, "items.0.sku"),
        ({"items": [line("X\n")]}, "items.0.sku"),
        ({"items": [line("X\ud800")]}, "body"),
        ({"items": [line("X") | {"qty": 1}]}, "items.0.qty"),
        ({"items": [line("X", 10**9, 10**15)]}, "body"),
        ({"items": [line("X")] * 5001}, "items"),
        ({"currency": "usd"}, "currency"),
        ({"currency": "XXX"}, "currency"),
        ({"payment_method": "4242424242424242"}, "payment_method"),
        ({"payment_method": "visa 4242 4242-4242 4242 12/30"}, "payment_method"),
        ({"ship_to": ADDRESS | {"country": "UK"}}, "ship_to.country"),
        ({"ship_to": ADDRESS | {"name": " "}}, "ship_to.name"),
        ({"email": "a@example.com, b@example.com"}, "email"),
        ({"email": "=?utf-8?q?a=0Ab?=@example.com"}, "email"),
        ({"timeout_s": 0}, "timeout_s"),
        ({"timeout_s": float("nan")}, "timeout_s"),
        ({"amount_minor": 1}, "amount_minor"),
    ],
)
async def test_bad_input_names_its_field_and_stores_nothing(shop, change, field):
    order = body(**change)
    reply = await post(shop, order)
    assert (reply.status, reply.headers["Content-Type"]) == (422, "application/problem+json")
    assert [error["field"] for error in reply.json["errors"]] == [field]
    assert "4242" not in json.dumps(reply.json)
    assert await shop.status("order", order["order_id"]) is None


@pytest.mark.parametrize(
    ("content", "status"),
    [(b"", 422), (b"\xff{", 422), (b"[" * 9999, 422), (b" " * 900_001, 413)],
    ids=["empty", "not UTF-8", "deep", "too large"],
)
async def test_a_body_that_is_no_order_is_refused(shop, content, status):
    assert (await post(shop, content)).status == status


@pytest.mark.parametrize(
    "path", ["/orders/a%00", "/orders/a%0Db", "/orders?status=x", "/orders?after=%00"]
)
async def test_bad_parameters_are_refused(shop, path):
    assert (await shop.client.request("order", "GET", path)).status == 422


@pytest.mark.parametrize("is_stocked", [True, False])
async def test_the_largest_order_fits_through_kafka(shop, is_stocked):
    skus = [unique("S").ljust(134, "s") for _ in range(5000)]
    order = body(items=[line(sku, 1, 0) for sku in skus])
    assert 0.99 < len(json.dumps(order, separators=(",", ":"))) / MAX_BODY_BYTES <= 1
    if is_stocked:
        await shop.client.set_levels(dict.fromkeys(skus, 1))
    assert (await shop.client.place(order, 30))["saga"] == ("COMPLETED" if is_stocked else "FAILED")


async def test_orders_are_listed_newest_first_a_page_at_a_time(shop):
    placed = [(await shop.client.place(body(unique("none")), 30))["order_id"] for _ in range(3)]
    listed, query = [], "/orders?status=CANCELLED&limit=2"
    page = (await shop.client.request("order", "GET", query)).json
    listed += page["orders"]
    listed += (await shop.client.request("order", "GET", f"{query}&after={page['next']}")).json[
        "orders"
    ]
    assert [order["order_id"] for order in listed[:3]] == placed[::-1]


@pytest.mark.parametrize("service", SERVICES)
async def test_every_route_but_health_needs_a_token(shop, service):
    url = service_url(shop.env, service)
    async with aiohttp.ClientSession(url) as http:
        async with http.get("/openapi.json") as reply:
            paths = (await reply.json())["paths"]
        for path, methods in paths.items():
            for method in methods:
                for headers in ({}, {"Authorization": "Bearer wrong-é"}):
                    async with http.request(method, path, headers=headers) as reply:
                        assert reply.status == (200 if path.endswith("z") else 401), path
