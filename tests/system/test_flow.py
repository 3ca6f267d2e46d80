"""What the demo's scenarios cannot reach through the API alone."""

import asyncio
from collections import Counter

from checkout import SERVICES
from checkout.client import CheckoutClient
from events import CourierBooked, OrderCancelled, PaymentAuthorized, StockReserved, Unwinding
from saga_ops.trace.log import Span, find_records
from saga_runtime.envelope import header
from tests.support.orders import body, created
from tests.support.system import until

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


async def test_events_are_cloudevents_on_the_orders_partition(shop):
    order = body(await shop.stocked())
    headers = {"traceparent": TRACEPARENT, "Prefer": "wait=30"}
    await shop.client.request("order", "POST", "/orders", order, headers)
    records = (await find_records(shop.kafka, order["order_id"], Span())).records

    assert len(records) == 8
    assert len({record.partition for record in records}) == 1
    ids = [header(record.headers, "ce_id") for record in records]
    causes = [header(record.headers, "ce_causationid") for record in records]
    assert causes == [None, *ids[:6], ids[5]]
    for record in records:
        assert header(record.headers, "ce_specversion") == b"1.0"
        assert header(record.headers, "traceparent") == TRACEPARENT.encode()
    assert [b"Example Street" in record.value for record in records] == [True] + [False] * 7


async def test_an_undo_that_arrives_before_its_step_blocks_it(system):
    await system.fleet.run("inventory", "payment", "shipping")
    order = created(body(sku := await system.stocked(1)))
    ids = {"order_id": order.order_id}
    await system.publish(OrderCancelled(**ids, unwinding=Unwinding(reason="early")))
    await system.caught_up("inventory", "payment", "shipping")
    authorized = PaymentAuthorized(**ids, amount_minor=7000, currency="USD")
    await system.publish(order, StockReserved(**ids), authorized, CourierBooked(**ids))
    await system.caught_up("inventory", "payment", "shipping")

    assert (await system.client.stock(sku))["reserved"] == 0
    assert await system.client.payments(order.order_id) == []
    assert await system.client.shipments(order.order_id) == []
    assert await system.client.reservations(order.order_id) == []


async def test_a_lost_closing_fact_is_healed_by_a_repeated_verdict(system):
    await system.sql(
        "shipping",
        "CREATE FUNCTION drop_row() RETURNS trigger AS 'BEGIN RETURN NULL; END' LANGUAGE plpgsql",
    )
    await system.sql(
        "shipping",
        """CREATE TRIGGER lose BEFORE INSERT ON outbox FOR EACH ROW
           WHEN (new.id LIKE '%/ShipmentDispatched') EXECUTE FUNCTION drop_row()""",
    )
    # Only a relay on its own takes every event from the table.
    await asyncio.gather(system.fleet.run(*SERVICES, relay=False), system.fleet.relay(*SERVICES))
    order = await system.client.place(body(await system.stocked(), timeout_s=5), wait_s=30)

    assert order["saga"] == "COMPLETED"
    told = Counter(await system.event_types(order["order_id"]))
    assert (told["OrderConfirmed"], told["ShipmentDispatched"]) == (2, 1)
    await system.settled()


async def test_lag_cancels_nothing(system):
    order_service, _, others = await asyncio.gather(
        system.fleet.run("order", relay=False),
        system.fleet.relay("order"),
        system.fleet.run("inventory", "payment", "shipping"),
    )
    order = body(await system.stocked())
    others.pause()
    await system.client.place(order)
    await order_service.stop()
    others.resume()
    await system.reaches("payment", order["order_id"], "CHARGED")

    async def is_published():
        return "PaymentCaptured" in await system.event_types(order["order_id"])

    await until(is_published)
    await system.sql("order", "UPDATE orders SET deadline_at = now() - interval '1 hour'")
    await order_service.start()
    assert (await system.client.order(order["order_id"], wait_s=30))["saga"] == "COMPLETED"


async def test_two_replicas_sell_exactly_what_there_is_and_either_answers_a_wait(system):
    await system.run_all()
    second = await system.run_all()
    sku = await system.stocked(10)
    async with CheckoutClient(second.env) as other:
        clients = [system.client, other] * 25
        orders = await asyncio.gather(*(client.place(body(sku), wait_s=60) for client in clients))

    assert Counter(order["saga"] for order in orders) == {"COMPLETED": 10, "FAILED": 40}
    assert len(await system.sql("payment", "SELECT FROM payments WHERE status <> 'SKIPPED'")) == 10
    assert (await system.settled()).stock["on_hand"] == 0


async def test_a_days_courier_capacity_is_kept_and_freed_by_an_undo(system):
    await system.run_all(env={"SAGA_SHIPPING_DAILY_CAPACITY": "3"})
    sku = await system.stocked()
    for unlucky in (body(sku, payment_method="pm_capture_fails"), body(sku, country="AQ")):
        assert (await system.client.place(unlucky, 30))["saga"] == "FAILED"
    orders = await asyncio.gather(*(system.client.place(body(sku), 30) for _ in range(8)))
    assert Counter(order["failed_step"] for order in orders) == {None: 3, "shipping": 5}
    await system.settled()
