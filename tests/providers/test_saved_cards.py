"""Cards that are attached to a Stripe Customer, who is present or away."""

from dataclasses import replace

import pytest

from payment_svc.calls import Declined
from saga_cli.standin import Account, Fault, saved_card
from saga_runtime.decision import CallContext
from tests.providers.adapters import PAYMENT, Recorder, charged, gateway_on, once, settle
from tests.providers.checkout import PRICE


def saved(like="pm_card_visa", **fields):
    card = {"payment_method": saved_card("cus_1", like), "payment_customer": "cus_1"}
    return replace(PAYMENT, **card | fields)


async def created(gateway, payment):
    return replace(payment, reference=(await once(gateway.authorize, payment)).reference)


@pytest.mark.parametrize("off_session", [False, True])
async def test_a_saved_card_pays_again_and_again(providers, gateway, off_session):
    for order_id in ("O-1", "O-2"):
        await charged(gateway, saved(order_id=order_id, off_session=off_session))
        assert providers.ledger[order_id].captures == [PRICE]


async def test_a_customer_who_is_present_is_asked_for_3d_secure(gateway):
    payment = await created(gateway, saved("pm_card_authenticationRequired"))
    assert (await once(gateway.authorize, payment, 1)).client_secret


@pytest.mark.parametrize("fault", [None, Fault.DROP_BEFORE, Fault.DROP_AFTER, Fault.ERROR_AFTER])
@pytest.mark.parametrize("operation", ["confirm", "cancel"])
async def test_3d_secure_declines_a_customer_who_is_away(providers, gateway, operation, fault):
    payment = await created(gateway, saved("pm_card_authenticationRequired", off_session=True))
    if fault:
        providers.faults.script(operation, fault)
    declined = await settle(gateway.authorize, payment, attempt=1)
    assert "order again with the customer present" in declined.reason
    assert declined.reference == payment.reference
    assert [intent["status"] for intent in providers.stripe.intents("O-1")] == ["canceled"]
    assert providers.ledger["O-1"] == Account()


@pytest.mark.parametrize(
    ("customer", "why"),
    [(None, "needs its `payment_customer`"), ("cus_2", "payment_method"), ("7", "customer")],
)
async def test_a_saved_card_is_refused_without_its_own_customer(providers, gateway, customer, why):
    declined = await once(gateway.authorize, saved(payment_customer=customer))
    assert isinstance(declined, Declined)
    assert declined.reason.endswith(why)
    assert not providers.stripe.intents("O-1")


async def test_a_plain_orders_requests_are_those_of_the_last_release():
    """A call that is open during an upgrade is repeated, and Stripe refuses any difference."""
    async with Recorder() as providers, gateway_on(providers.env) as gateway:
        pending = await gateway.authorize(PAYMENT, CallContext("O-1/Authorize#0", False))
        await once(gateway.authorize, replace(PAYMENT, reference=pending.reference), 1)
    (_, _, headers, create), (*_, confirm) = providers.received
    key = "105d49c640d3b8db032005b661a3d4bd0e4eecbbddb10beebf4e6ac7dc469054"
    assert (headers["Idempotency-Key"], confirm) == (key, b"use_stripe_sdk=true")
    assert create.split(b"&") == [
        b"amount=7000",
        b"currency=usd",
        b"payment_method=pm_card_visa",
        b"capture_method=manual",
        b"automatic_payment_methods[enabled]=true",
        b"automatic_payment_methods[allow_redirects]=never",
        b"metadata[order_id]=O-1",
    ]
