"""Refunds and returns of completed orders."""

import asyncio
import json

import pytest

from saga_ops.client import Problem
from saga_ops.trace.story import trace_order
from tests.support.orders import body, line, unique
from tests.support.system import deployed, refusal


async def completed(system, **fields):
    sku = await system.stocked(10)
    order = body(items=[line(sku, 2, 1000), line(sku, 1, 1000)], **fields)
    assert (await system.client.place(order, 30))["saga"] == "COMPLETED"
    return order["order_id"], sku


def returning(sku, quantity):
    return [{"sku": sku, "quantity": quantity}]


async def test_an_order_is_refunded_in_parts_and_restocked(shop):
    order_id, sku = await completed(shop, order_id=unique("é/" * 59)[:128])
    first = {"refund_id": "r" * 64, "amount_minor": 1000, "restock": returning(sku, 1)}
    done = await shop.client.refund(order_id, first, 30)
    assert (done["refund_id"], done["saga"], done["amount_minor"]) == ("r" * 64, "COMPLETED", 1000)
    assert await shop.client.refund(order_id, first) == done
    rest = await shop.client.refund(order_id, {"refund_id": "rest", "reason": "broken"}, 30)
    assert (rest["saga"], rest["amount_minor"]) == ("COMPLETED", 2000)
    only_goods = {"refund_id": "goods", "restock": returning(sku, 2)}
    assert (await shop.client.refund(order_id, only_goods, 30))["amount_minor"] == 0

    order = await shop.client.order(order_id)
    assert (order["status"], order["saga"]) == ("CONFIRMED", "COMPLETED")
    assert order["refunded_minor"] == 3000
    assert [each["reason"] for each in order["refunds"]] == [None, "broken", None]
    assert (await shop.client.stock(sku))["on_hand"] == 10

    trace = await trace_order(shop.env, order_id)
    story = ["RefundRequested", "RefundPaid", "RefundConfirmed", "ReturnRestocked"]
    assert [event.type for event in trace.children[0].events] == story
    assert not {event.type for event in trace.events} & set(story)
    events = (event for each in (trace, *trace.children) for event in each.events)
    assert len({event.partition for event in events}) == 1
    assert "20.00 USD" in (await shop.saga("trace", "--", f"{order_id}/refund/rest")).out


async def test_what_cannot_be_refunded_is_refused_with_the_cause(shop):
    order_id, sku = await completed(shop)
    declined = body(sku, payment_method="pm_card_declined")
    await shop.client.place(declined, 30)
    await shop.client.refund(order_id, {"refund_id": "a", "amount_minor": 2999}, 30)
    for of, fields, expected in [
        (order_id, {"amount_minor": 2}, (409, "amount_minor: 1 can still be refunded")),
        (order_id, {"restock": returning(sku, 2) * 2}, (409, f"3 of {sku} can still be")),
        (order_id, {"restock": returning("other", 1)}, (409, "0 of other")),
        (order_id, {"refund_id": "a", "amount_minor": 1}, (409, "a different refund")),
        (order_id, {"refund_id": "a/b"}, (422, "slash")),
        (order_id, {"amount_minor": 0}, (422, "above 0")),
        (declined["order_id"], {}, (409, "it is FAILED")),
        ("nothing", {}, (404, "no such order")),
    ]:
        status, detail = await refusal(shop.client.refund(of, {"refund_id": "b"} | fields))
        assert status == expected[0] and expected[1] in detail, detail  # noqa: PT018
    assert len((await shop.client.order(order_id))["refunds"]) == 1
    for path in (f"/orders/{order_id}/refunds", "/sagas/refund"):
        reply = await shop.client.request("order", "POST", path, {"refund_id": "b"})
        assert reply.status in (403, 404)


async def test_a_refused_refund_restocks_nothing_and_frees_its_claim(shop):
    order_id, sku = await completed(shop, payment_method="pm_refund_fails")
    for refund_id in ("first", "second"):
        asked = {"refund_id": refund_id, "amount_minor": 3000, "restock": returning(sku, 3)}
        refund = await shop.client.refund(order_id, asked, 30)
        assert (refund["saga"], refund["failure"]) == ("FAILED", "the issuer refused the refund")
    assert (await shop.client.order(order_id))["refunded_minor"] == 0
    assert (await shop.client.stock(sku))["on_hand"] == 7


@pytest.mark.parametrize(
    "driver", ["choreography", pytest.param("orchestration", marks=pytest.mark.slow)]
)
async def test_refunds_that_race_on_two_replicas_never_exceed_the_order(infra, tmp_path, driver):
    async with deployed(infra, tmp_path, {"SAGA_DRIVER": driver}) as system:
        await system.run_all()
        other = await system.fleet.run("order")
        async with type(system.client)(other.env) as second:
            clients = system.client, second
            order_id, sku = await completed(system)
            for kind, share in ("money", {"amount_minor": 700}), ("goods", {"amount_minor": 0}):
                asked = share | {"restock": returning(sku, 1)} if kind == "goods" else share
                sent = (
                    clients[n % 2].refund(order_id, asked | {"refund_id": f"{kind}{n}"}, 30)
                    for n in range(20)
                )
                answers = await asyncio.gather(*sent, return_exceptions=True)
                refused = [each.status for each in answers if isinstance(each, Problem)]
                assert refused == [409] * (16 if kind == "money" else 17)
        assert (await system.client.order(order_id))["refunded_minor"] == 2800
        assert (await system.client.stock(sku))["on_hand"] == 10
        report = json.loads((await system.saga("audit", "--json")).out)
        assert (report["ok"], report["refunds"]["completed"]) == (True, 7)
        assert (report["orders"]["total"], report["paid_back_minor"]) == (1, {"USD": 2800})

        await system.sql("order", "UPDATE refunds SET amount_minor = 800 WHERE amount_minor > 0")
        report = json.loads((await system.saga("audit", "--json")).out)
        assert {each["kind"] for each in report["breaches"]} == {"wrong_amount", "over_refunded"}
