"""The orchestrated checkout on real Kafka and Postgres, and what the tools show of it."""

import asyncio
import json

import pytest

from checkout import SERVICES
from saga_ops.trace.story import trace_order
from tests.faults.saga_paths import held_back, on_the_stand_in
from tests.support.orders import body
from tests.support.system import until

ORCHESTRATED = {"SAGA_DRIVER": "orchestration"}


async def test_the_log_of_steps_is_shown_and_secrets_are_not(system):
    _, order_service = await asyncio.gather(
        system.fleet.run("inventory", "shipping"), system.fleet.run("order", env=ORCHESTRATED)
    )
    order = body(await system.stocked(), country="AQ", timeout_s=8, payment_method="pm_card_visa")
    order_id = (await system.client.place(order))["order_id"]

    async def asked_again():
        trace = await trace_order(system.env, order_id)
        return any("repeat" in event.key_facts for event in trace.events) and trace

    trace = await until(asked_again)
    assert (trace.waiting.service, trace.waiting.event) == ("payment", "PaymentAuthorized")
    assert "pm_card_visa" not in json.dumps(trace.as_json(), default=str)
    assert "overdue" not in await system.client.order(order_id)

    await system.fleet.run("payment")
    shown = await system.client.order(order_id, 30)
    assert shown["saga"] == "FAILED"
    assert shown["steps"][0] == {
        "service": "inventory",
        "step": "StockReserved",
        "status": "started",
    }
    assert "started → done → compensat" in (await system.saga("trace", order_id)).out
    assert (await trace_order(system.env, order_id)).steps == shown["steps"]

    assert (await system.saga("erase", order_id)).code == 0
    [(row,)] = await system.sql("order", "SELECT to_jsonb(orders)::text FROM orders")
    assert ("pm_card_visa" in row, order["ship_to"]["name"] in row) == (False, False)
    assert order_service.is_running


@pytest.mark.slow
@pytest.mark.parametrize(
    ("service", "event"), [("order", "DoPaymentCaptured"), ("payment", "PaymentCaptured")]
)
async def test_a_lost_command_or_reply_is_asked_for_again(infra, tmp_path, service, event):
    async with on_the_stand_in(infra, tmp_path, "orchestration") as checkout:
        await checkout.system.run_all()
        order_id, order = await checkout.new_order()
        async with held_back(checkout, order, service, event):
            await checkout.system.sql(service, "DELETE FROM outbox WHERE type = $1", event)
        assert (await checkout.system.client.order(order_id, 40))["saga"] == "COMPLETED"
        checkout.assert_fulfilled_once(order_id)


@pytest.mark.slow
async def test_the_setting_changes_both_ways_while_sagas_run(system):
    await system.fleet.run(
        *(service for service in SERVICES if service in ("inventory", "payment"))
    )
    sku, placed = await system.stocked(), {}
    for number, driver in enumerate(["choreography", "orchestration", "choreography"]):
        replica = await system.fleet.run("order", env={"SAGA_DRIVER": driver})
        placed[(await system.client.place(body(sku)))["order_id"]] = driver
        if number < 2:
            await replica.stop()
    await system.fleet.run("shipping")
    assert (await system.settled()).sagas["completed"] == 3
    for order_id, driver in placed.items():
        assert ("steps" in await system.client.order(order_id)) == (driver == "orchestration")
