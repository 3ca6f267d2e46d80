"""Orders through the real services, both SDKs and the stand-in."""

import pytest

from saga_cli.standin import Account
from saga_cli.standin.easypost import UNDELIVERABLE_STREET
from tests.providers.checkout import VOIDED
from tests.support.orders import ADDRESS


async def test_an_order_is_charged_and_shipped_in_five_requests(checkout):
    order_id, order = await checkout.new_order(order_id="Заказ/1 &x=y")
    before = checkout.providers.requests.copy()
    assert (await checkout.run(order))["saga"] == "COMPLETED"
    checkout.assert_fulfilled_once(order_id)
    [shipment] = await checkout.system.client.shipments(order_id)
    assert [shipment["tracking_code"]] == checkout.providers.ledger[order_id].labels
    made = checkout.providers.requests - before
    assert made == dict.fromkeys(["create", "confirm", "book", "capture", "buy"], 1)
    assert (await checkout.system.client.health("payment"))["provider"] == "stripe"
    assert (await checkout.system.client.health("shipping"))["provider"] == "easypost"


@pytest.mark.parametrize(
    ("fields", "reason", "account"),
    [
        ({"payment_method": "pm_card_declined"}, "generic_decline", Account()),
        ({"payment_method": "nonsense"}, "resource_missing, payment_method", Account()),
        ({"price": 100_001}, "fraudulent", Account()),
        ({"price": 49}, "amount_too_small", Account()),
        ({"price": 10**12}, "amount_too_large", Account()),
        ({"payment_method": "pm_capture_fails"}, "refused the capture", VOIDED),
    ],
)
async def test_a_refused_payment_leaves_no_money_held(checkout, fields, reason, account):
    order_id, order = await checkout.new_order(**fields)
    ended = await checkout.run(order)
    assert (ended["saga"], ended["failed_step"]) == ("FAILED", "payment")
    assert reason in ended["reason"]
    assert checkout.providers.ledger[order_id] == account


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        ({"country": "AQ"}, "none of SAGA_EASYPOST_SERVICES"),
        ({"line1": UNDELIVERABLE_STREET}, "ADDRESS.VERIFY.FAILURE, E.ADDRESS.NOT_FOUND"),
    ],
)
async def test_the_carrier_refuses_at_booking_before_the_capture(checkout, address, reason):
    order_id, order = await checkout.new_order(ship_to=ADDRESS | address)
    ended = await checkout.run(order)
    assert (ended["saga"], ended["failed_step"]) == ("FAILED", "shipping")
    assert reason in ended["reason"]
    assert order["ship_to"]["line1"] not in ended["reason"]
    assert checkout.providers.ledger[order_id] == VOIDED


async def challenged(checkout, **fields):
    order_id, order = await checkout.new_order(
        payment_method="pm_card_threeDSecure2Required", **fields
    )
    await checkout.place(order)
    return order_id, (await checkout.payment(order_id, "REQUIRES_ACTION"))["client_secret"]


async def test_3d_secure_completed(checkout):
    order_id, secret = await challenged(checkout)
    assert checkout.providers.ledger[order_id] == Account()
    checkout.providers.stripe.authenticate(secret)
    assert (await checkout.ending(order_id))["saga"] == "COMPLETED"
    checkout.assert_fulfilled_once(order_id)
    assert "client_secret" not in await checkout.payment(order_id, "CHARGED")
    assert secret not in checkout.system.fleet.processes[0].output()


async def test_3d_secure_failed_leaves_a_secret_that_can_hold_nothing(checkout):
    order_id, secret = await challenged(checkout)
    checkout.providers.stripe.authenticate(secret, passes=False)
    assert "authentication_failure" in (await checkout.ending(order_id))["reason"]
    assert [i["status"] for i in checkout.providers.stripe.intents(order_id)] == ["canceled"]


async def test_3d_secure_timed_out(checkout):
    order_id, _ = await challenged(checkout, timeout_s=3)
    assert (await checkout.ending(order_id))["saga"] == "FAILED"
    assert "client_secret" not in await checkout.payment(order_id, "VOIDED")
    assert [i["status"] for i in checkout.providers.stripe.intents(order_id)] == ["canceled"]
    assert checkout.providers.ledger[order_id] == Account()
