"""A provider's faults, through the real services. Money and labels are judged from its ledger."""

import json

import pytest

from saga_cli.standin import Account, Fault
from tests.providers.checkout import REFUNDED, VOIDED, happens
from tests.support.orders import ADDRESS, line
from tests.support.system import until


@pytest.mark.slow
@pytest.mark.parametrize(("service", "operation"), [("payment", "capture"), ("shipping", "buy")])
async def test_killed_just_after_the_provider_acted_and_keys_expired(fresh, service, operation):
    system, providers = fresh.system, fresh.providers
    await system.fleet.run(*{"order", "inventory", "payment", "shipping"} - {service})
    victim = await system.fleet.run(service)
    order_id, order = await fresh.new_order()
    acted = providers.faults.script(operation, Fault.TIMEOUT_AFTER)
    await fresh.place(order)
    await happens(acted.reached)
    await victim.kill()
    providers.expire_keys()
    await system.fleet.run(service)
    assert (await fresh.ending(order_id))["saga"] == "COMPLETED"
    fresh.assert_fulfilled_once(order_id)
    assert providers.requests[operation] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("service", "operation"), [("payment", "capture"), ("shipping", "buy")])
async def test_sigterm_while_the_provider_hangs_exits_cleanly_in_time(fresh, service, operation):
    system = fresh.system
    await system.fleet.run(*{"order", "inventory", "payment", "shipping"} - {service})
    patient = {"SAGA_STRIPE_TIMEOUT_S": "30", "SAGA_EASYPOST_TIMEOUT_S": "30"}  # the default
    stopped = await system.fleet.run(service, env=patient)
    order_id, order = await fresh.new_order()
    hung = fresh.providers.faults.script(operation, Fault.TIMEOUT_AFTER)
    await fresh.place(order)
    await happens(hung.reached)
    await stopped.stop()
    assert stopped.returncode == 0  # a process that overruns is ended by a signal
    await system.fleet.run(service)
    assert (await fresh.ending(order_id))["saga"] == "COMPLETED"
    fresh.assert_fulfilled_once(order_id)


@pytest.mark.parametrize(
    ("operation", "is_cancelled"), [("confirm", False), ("capture", False), ("capture", True)]
)
async def test_the_gateway_times_out_then_answers_409_then_completes(
    checkout, operation, is_cancelled
):
    order_id, order = await checkout.new_order()
    slow = checkout.providers.faults.script(operation, Fault.SLOW, order_id)
    await checkout.place(order)
    query = "SELECT status FROM payments WHERE order_id = $1 AND call_error LIKE '%409%'"
    [(status,)] = await until(lambda: checkout.system.sql("payment", query, order_id))
    assert status == {"confirm": "AUTHORIZING", "capture": "CAPTURING"}[operation]
    if is_cancelled:
        await checkout.cancel(order_id)
    slow.release()
    ended = await checkout.ending(order_id)
    if is_cancelled:
        assert "payment_refunded" in ended["compensations_run"]
        assert checkout.providers.ledger[order_id] == REFUNDED
    else:
        assert ended["saga"] == "COMPLETED"
        checkout.assert_fulfilled_once(order_id)


@pytest.mark.parametrize("lands", ["before the void", "after the void"])
async def test_an_authorization_times_out_the_order_is_cancelled_then_it_lands(checkout, lands):
    order_id, order = await checkout.new_order()
    faults = checkout.providers.faults
    late = faults.script("confirm", Fault.DELAYED, order_id)
    faults.script("confirm", Fault.DROP_BEFORE, order_id)  # should a retry beat the cancellation
    if lands == "before the void":
        void = faults.script("cancel", Fault.DELAYED, order_id)
    await checkout.place(order)
    await happens(late.reached)
    await checkout.cancel(order_id)
    if lands == "before the void":
        await happens(void.reached)
        late.release()
        await happens(late.finished)
        void.release()
    await checkout.ending(order_id)
    late.release()
    await happens(late.finished)
    await checkout.payment(order_id, "VOIDED")
    expected = VOIDED if lands == "before the void" else Account()
    assert checkout.providers.ledger[order_id] == expected


async def with_a_failed_refund(checkout):
    system, providers = checkout.system, checkout.providers
    order_id, order = await checkout.new_order()
    providers.stripe.slow_refunds.add(order_id)
    capture = providers.faults.script("capture", Fault.TIMEOUT_AFTER, order_id)
    await checkout.place(order)
    await happens(capture.reached)
    await checkout.cancel(order_id)
    capture.release()

    await until(lambda: listed(providers.stripe.refunds(order_id)))
    poll = providers.faults.script("refunds", Fault.RATE_LIMITED, order_id)
    await happens(poll.finished)
    assert await system.status("payment", order_id) == "REFUNDING"
    providers.stripe.settle_refund(order_id, succeeds=False)
    await checkout.payment(order_id, "REFUND_FAILED")
    assert (await system.client.order(order_id))["saga"] == "RUNNING"
    assert "expired_or_canceled_card" in (await system.saga("parked", "list", "--json")).out
    return order_id


async def test_a_refund_paid_by_hand_is_not_paid_again(checkout):
    order_id = await with_a_failed_refund(checkout)
    done = await checkout.system.saga("parked", "done", f"payment:{order_id}", "--note", "by bank")
    assert done.code == 0, done.err
    assert (await checkout.ending(order_id))["saga"] == "FAILED"
    assert checkout.providers.ledger[order_id].refunds == []


async def test_a_refund_goes_pending_then_fails(checkout):
    system, providers = checkout.system, checkout.providers
    order_id = await with_a_failed_refund(checkout)
    providers.stripe.slow_refunds.remove(order_id)
    providers.faults.script("refund", Fault.DROP_AFTER, order_id)
    retried = await system.saga("parked", "retry", f"payment:{order_id}")
    assert retried.code == 0, retried.err
    assert (await checkout.ending(order_id))["saga"] == "FAILED"
    assert providers.ledger[order_id] == REFUNDED
    assert [r["status"] for r in providers.stripe.refunds(order_id)] == ["failed", "succeeded"]


async def listed(items):
    return items


@pytest.mark.parametrize(
    ("currency", "price", "seen"),
    [("JPY", 1999, 1999), ("KWD", 12_340, 12_340), ("USD", 1999, 1999), ("ISK", 500, 50_000)],
)
async def test_orders_in_jpy_kwd_and_usd_reach_the_gateway_exactly(checkout, currency, price, seen):
    order_id, order = await checkout.new_order(price, currency=currency)
    assert (await checkout.run(order))["saga"] == "COMPLETED"
    account = checkout.providers.ledger[order_id]
    assert (account.currency, account.captures) == (currency, [seen])


@pytest.mark.parametrize("price", [19.99, 1999.0, True, -1, "1999", 10**15])
async def test_floats_booleans_negatives_and_overflowing_totals_get_422(checkout, price):
    order_id, order = await checkout.new_order(items=[line("SKU", 2, price)])
    assert (await checkout.system.client.request("order", "POST", "/orders", order)).status == 422
    assert not checkout.providers.stripe.intents(order_id)


async def test_a_refused_label_is_bought_once_for_the_corrected_address(checkout):
    order_id, order = await checkout.new_order()
    easypost = checkout.providers.easypost
    easypost.refused_labels.add(order_id)
    await checkout.place(order)
    await checkout.system.reaches("shipping", order_id, "DISPATCH_FAILED")
    easypost.refused_labels.remove(order_id)
    corrected = json.dumps(ADDRESS | {"line1": "3 Example Street"})
    retried = await checkout.system.saga(
        "parked", "retry", f"shipping:{order_id}", "--ship-to", corrected
    )
    assert retried.code == 0, retried.err
    assert (await checkout.ending(order_id))["saga"] == "COMPLETED"
    assert easypost.last_booked["to_address"]["street1"] == "3 Example Street"
    checkout.assert_fulfilled_once(order_id)
