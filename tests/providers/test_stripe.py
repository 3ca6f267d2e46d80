"""The gateway, through Stripe's SDK."""

import asyncio
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from payment_svc.calls import Captured, CaptureRefused, Declined, Undone
from payment_svc.stripe_amounts import stripe_amount
from saga_cli.standin import Fault
from saga_runtime.errors import OutageError, describe
from tests.providers.adapters import PAYMENT, authorized, gateway_on, once, settle
from tests.providers.checkout import PRICE, REFUNDED, VOIDED

AT_ONCE = [Fault.ERROR_BEFORE, Fault.ERROR_AFTER, Fault.DROP_BEFORE, Fault.DROP_AFTER]


@pytest.mark.parametrize("keys_expire", [False, True])
@pytest.mark.parametrize("fault", [*AT_ONCE, Fault.RATE_LIMITED])
async def test_every_step_meets_a_fault_and_acts_once(providers, gateway, fault, keys_expire):
    pause = providers.expire_keys if keys_expire else lambda: None
    for operation in ("create", "confirm", "capture", "refund", "cancel"):
        providers.faults.script(operation, fault)
    payment = await authorized(gateway, PAYMENT, pause)
    assert await settle(gateway.capture, payment, pause) == Captured()
    assert await settle(gateway.refund, payment, pause) == Undone()
    other = await authorized(gateway, replace(PAYMENT, order_id="O-2"))
    assert await settle(gateway.void, other, pause) == Undone()
    assert providers.faults.injected == {fault: 5}
    assert providers.ledger == {"O-1": REFUNDED, "O-2": VOIDED}


async def test_two_replicas_make_each_call_at_once_under_expired_keys(providers, gateway):
    payment = await authorized(gateway)
    for method, result in [(gateway.capture, Captured()), (gateway.refund, Undone())]:
        late = providers.faults.script(method.__name__, Fault.ERROR_BEFORE)
        both = [settle(method, payment, providers.expire_keys) for _ in range(2)]
        assert await asyncio.gather(*both) == [result, result]
        assert late.finished.is_set()
    assert providers.ledger["O-1"] == REFUNDED


async def test_the_ledger_shows_a_double_charge_if_the_stored_id_is_lost(providers, gateway):
    for _ in range(2):
        await once(gateway.capture, await authorized(gateway))
        providers.expire_keys()
    assert providers.ledger["O-1"].captures == [PRICE, PRICE]


async def test_an_expired_hold_fails_the_capture_and_needs_no_void(providers, gateway):
    payment = await authorized(gateway)
    providers.stripe.expire_hold("O-1")
    refusal = await once(gateway.capture, payment)
    assert isinstance(refusal, CaptureRefused)
    assert "expired" in refusal.reason
    assert await once(gateway.void, payment) == Undone()
    assert providers.ledger["O-1"] == VOIDED


async def test_a_void_that_finds_the_money_taken_pays_it_back(providers, gateway):
    payment = await authorized(gateway)
    await once(gateway.capture, payment)
    assert await once(gateway.void, payment) == Undone()
    assert providers.ledger["O-1"] == REFUNDED


async def test_a_wrong_key_is_no_decline_and_is_not_quoted(providers):
    async with gateway_on(providers.env | {"SAGA_STRIPE_API_KEY": "sk_test_wrong"}) as gateway:
        with pytest.raises(OutageError, match=r"401.*check SAGA_STRIPE_API_KEY") as raised:
            await once(gateway.authorize, PAYMENT)
    assert "Invalid API Key" not in describe(raised.value)


async def test_a_payment_that_the_account_lacks_is_no_refusal(gateway):
    with pytest.raises(OutageError, match="another account"):
        await once(gateway.capture, replace(PAYMENT, reference="pi_elsewhere"))


async def test_the_sdk_does_not_retry(providers, gateway):
    providers.faults.script("create", Fault.ERROR_BEFORE)
    with pytest.raises(OutageError, match="500"):
        await once(gateway.authorize, PAYMENT)
    assert providers.requests == {"create": 1}


async def test_a_burst_keeps_within_the_rate_limit(providers):
    providers.faults.limit_per_s = 40
    payments = [replace(PAYMENT, order_id=f"O-{number}") for number in range(50)]
    async with gateway_on(providers.env | {"SAGA_STRIPE_REQUESTS_PER_S": "100"}) as gateway:
        started_at = time.monotonic()
        await asyncio.gather(*(authorized(gateway, payment) for payment in payments))
    assert time.monotonic() - started_at > 49 / 25 - 0.05
    assert not providers.faults.injected

    async with gateway_on(providers.env) as unpaced:
        burst = (once(unpaced.authorize, replace(p, amount_minor=99)) for p in payments * 4)
        results = await asyncio.gather(*burst, return_exceptions=True)
    assert any("429" in str(result) for result in results)
    assert not any(isinstance(result, Declined) for result in results)


@pytest.mark.parametrize(("currency", "amount_minor"), [("MGA", 500_050), ("KWD", 12_345)])
async def test_an_amount_is_declined_rather_than_rounded(gateway, currency, amount_minor):
    payment = replace(PAYMENT, currency=currency, amount_minor=amount_minor)
    assert isinstance(await once(gateway.authorize, payment), Declined)


@given(st.integers(0, 10**13))
def test_amounts_are_in_stripes_units(units):
    for same in ("USD", "JPY", "KWD", "HUF", "TWD"):
        assert stripe_amount(units, same) == units
    assert stripe_amount(units, "ISK") == stripe_amount(units, "UGX") == units * 100
    assert stripe_amount(units * 100, "MGA") == units
    assert stripe_amount(units * 100 + 20, "MGA") is None
