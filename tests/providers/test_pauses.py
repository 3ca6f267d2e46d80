"""A paused replica, a restored database and a stalled call, through the real services."""

import asyncio

import pytest

from events import CourierBooked
from saga_cli.standin import Fault, StandIn, single_use_card
from tests.providers.checkout import PRICE, Checkout, happens
from tests.support.system import deployed, until

ORDERS = 100


@pytest.mark.slow
@pytest.mark.parametrize("like", ["pm_card_visa", "pm_card_threeDSecure2Required"])
async def test_a_replica_that_is_paused_among_slow_confirmations_leaks_no_hold(
    infra, tmp_path, like
):
    async def has_confirmed_some():
        return providers.requests["confirm"] >= 10

    async def have_all_ended():
        for order_id in orders:
            for intent in providers.stripe.intents(order_id):
                if intent["status"] == "requires_action":
                    providers.stripe.authenticate(intent["client_secret"])
        return not await system.sql("order", "SELECT FROM orders WHERE saga = 'RUNNING'")

    paced = {"SAGA_STRIPE_REQUESTS_PER_S": "60"}  # so that creates queue in each replica
    async with (
        StandIn(timeout_s=30) as providers,
        deployed(infra, tmp_path, providers.env | paced) as system,
    ):
        checkout = Checkout(system, providers)
        providers.faults.answer_after_s["confirm"] = 10
        await system.fleet.run("order", "inventory", "shipping")
        await system.fleet.relay("payment")
        paused, _ = [await system.fleet.run("payment", relay=False) for _ in range(2)]
        cards = [single_use_card(str(number), like) for number in range(ORDERS)]
        orders = dict([await checkout.new_order(payment_method=card) for card in cards])
        placing = asyncio.gather(*map(checkout.place, orders.values()))
        await until(has_confirmed_some)
        paused.pause()
        await asyncio.sleep(12)
        paused.resume()
        await placing
        await until(have_all_ended, 120)

        assert [name for name in orders if providers.ledger[name].held] == []
        for order_id in orders:
            checkout.assert_fulfilled_once(order_id)
            assert len(providers.stripe.intents(order_id)) == 1
        assert providers.requests["create"] > ORDERS, "the pause caught no create"


@pytest.mark.slow
@pytest.mark.parametrize("card", ["pm_card_visa", single_use_card("1")])
async def test_a_restored_payment_finds_its_intent(fresh, card):
    system, providers = fresh.system, fresh.providers
    await system.fleet.run("order", "inventory", "shipping")
    payment = await system.fleet.run("payment")
    order_id, order = await fresh.new_order(payment_method=card)
    creating = providers.faults.script("create", Fault.DELAYED)
    await fresh.place(order)
    await happens(creating.reached)
    for table in ("payments", "saga_step_log"):
        await system.sql("payment", f"CREATE TABLE backup_{table} AS TABLE {table}")
    creating.release()
    assert (await fresh.ending(order_id))["saga"] == "COMPLETED"

    await payment.stop()
    for table in ("payments", "saga_step_log"):
        await system.sql("payment", f"DELETE FROM {table}")
        await system.sql("payment", f"INSERT INTO {table} TABLE backup_{table}")
    await payment.start()
    moved_on = "SELECT status FROM payments WHERE status <> 'AUTHORIZING'"
    assert (await until(lambda: system.sql("payment", moved_on)))[0][0] == "AUTHORIZED"
    await system.publish(CourierBooked(order_id=order_id))
    await system.reaches("payment", order_id, "CHARGED")
    assert providers.ledger[order_id].captures == [PRICE]
    assert len(providers.stripe.intents(order_id)) == 1


@pytest.mark.slow
async def test_an_operator_sees_a_stalled_capture_until_stripe_rolls_it_forward(fresh):
    system = fresh.system
    await system.run_all()
    order_id, order = await fresh.new_order()
    cues = [fresh.providers.faults.script("capture", Fault.ROLLED_FORWARD) for _ in range(100)]
    await fresh.place(order)
    escalated = "SELECT FROM payments WHERE escalation IS NOT NULL"
    await until(lambda: system.sql("payment", escalated), 60)
    listed = (await system.saga("parked", "list", "--json")).out
    assert f"payment:{order_id}" in listed
    assert "Stripe answered 500" in listed
    for cue in cues:
        cue.release()
    assert (await fresh.ending(order_id))["saga"] == "COMPLETED"
    fresh.assert_fulfilled_once(order_id)
    assert not await system.sql("payment", escalated)
