"""Each `refund_id` pays once, though Stripe would gladly pay the same part twice."""

import asyncio
import random
from dataclasses import replace

import pytest

from payment_svc.calls import PartialRefund, Stalled, Undone, UndoPending, UndoRefused
from payment_svc.sandbox import SandboxGateway
from saga_cli.standin import Fault, StandIn
from saga_runtime.decision import CallContext
from saga_runtime.errors import OutageError
from tests.providers.adapters import PAYMENT, authorized, charged, gateway_on, once, refund_part
from tests.providers.checkout import PRICE


@pytest.mark.parametrize("keys_expire", [False, True])
@pytest.mark.parametrize("fault", [Fault.ERROR_AFTER, Fault.DROP_BEFORE, Fault.DROP_AFTER])
async def test_refunds_of_one_amount_each_pay_once(providers, gateway, fault, keys_expire):
    payment = await charged(gateway)
    refund_ids = ["R-1", "R-10", "返品 &amount=1" + "𠮷" * 80]
    for refund_id in refund_ids:
        providers.faults.script("refund", fault)
        with pytest.raises(OutageError):
            await refund_part(gateway, payment, refund_id, 100)
        for _ in range(2):  # the second is as after a restore
            if keys_expire:
                providers.expire_keys()
            assert await refund_part(gateway, payment, refund_id, 100) == Undone()
    assert providers.ledger["O-1"].refunds == [100] * 3
    assert providers.ledger["O-1"].refunds_by_id == {name: [100] for name in refund_ids}


@pytest.mark.parametrize("fault", [Fault.ROLLED_FORWARD, Fault.ERROR_BEFORE])
async def test_a_replayed_500_gets_no_second_key(providers, gateway, fault):
    payment = await charged(gateway)
    cue = providers.faults.script("refund", fault)
    with pytest.raises(OutageError):
        await refund_part(gateway, payment, "R-1", 100)
    assert isinstance(await refund_part(gateway, payment, "R-1", 100), Stalled)
    cue.release()
    providers.expire_keys()
    assert await refund_part(gateway, payment, "R-1", 100) == Undone()
    assert providers.ledger["O-1"].refunds == [100]
    assert len(providers.keys["refund"]) == 1


async def test_a_refund_is_found_beyond_the_first_page(providers, gateway):
    payment = await charged(gateway)
    await asyncio.gather(*(refund_part(gateway, payment, f"R-{n}", 1) for n in range(102)))
    providers.expire_keys()
    oldest = providers.stripe.refunds("O-1")[0]["metadata"]["refund_id"]
    assert await refund_part(gateway, payment, oldest, 1) == Undone()
    assert providers.ledger["O-1"].refunds == [1] * 102


async def test_a_failed_refund_is_paid_only_by_the_next_attempt(providers, gateway):
    payment = await charged(gateway)
    providers.stripe.slow_refunds.add("O-1")
    for _ in range(2):
        assert isinstance(await refund_part(gateway, payment, "R-1", 100), UndoPending)
    providers.stripe.settle_refund("O-1", succeeds=False)
    providers.stripe.slow_refunds.clear()
    providers.expire_keys()
    assert "expired_or_canceled_card" in (await refund_part(gateway, payment, "R-1", 100)).reason
    for attempt in (1, 0, 2):  # a restore can bring an earlier attempt back
        assert await refund_part(gateway, payment, "R-1", 100, attempt) == Undone()
    assert providers.ledger["O-1"].refunds_by_id == {"R-1": [100]}


async def test_no_more_is_refunded_than_was_captured(providers, gateway):
    payment = await authorized(gateway)
    assert isinstance(await refund_part(gateway, payment, "early", 1), UndoRefused)
    await once(gateway.capture, payment)
    assert await refund_part(gateway, payment, "most", PRICE - 1) == Undone()
    assert "amount_too_large" in (await refund_part(gateway, payment, "over", 2)).reason
    assert await refund_part(gateway, payment, "rest", 1) == Undone()
    assert "already_refunded" in (await refund_part(gateway, payment, "more", 1)).reason
    assert providers.ledger["O-1"].kept == 0


async def test_a_disputed_charge_is_not_refunded_until_the_shop_wins(providers, gateway):
    payment = await charged(gateway)
    providers.stripe.open_dispute("O-1")
    assert await refund_part(gateway, payment, "R-1", 100) == UndoRefused("charge_disputed")
    providers.stripe.close_dispute("O-1", is_won=True)
    assert await refund_part(gateway, payment, "R-1", 100, attempt=1) == Undone()
    assert providers.ledger["O-1"].kept == PRICE - 100


async def test_a_part_is_converted_to_stripes_units_and_never_rounded(providers, gateway):
    payment = await charged(gateway, replace(PAYMENT, currency="MGA", amount_minor=500_000))
    assert "fraction" in (await refund_part(gateway, payment, "R-1", 150)).reason
    assert await refund_part(gateway, payment, "R-2", 200) == Undone()
    assert providers.ledger["O-1"].refunds == [2]


async def test_an_order_from_before_stripe_is_refused_rather_than_retried(gateway):
    refusal = await refund_part(gateway, replace(PAYMENT, reference="sandbox_1"), "R-1", 100)
    assert "another gateway" in refusal.reason


async def test_a_sandbox_payment_of_the_last_release_can_be_refunded():
    payment = replace(PAYMENT, reference="sandbox_0123456789abcdef")
    assert await refund_part(SandboxGateway({}), payment, "R-1", 100) == Undone()


async def test_one_card_has_its_refunds_refused(gateway):
    card, sandbox = replace(PAYMENT, payment_method="pm_refund_fails"), SandboxGateway({})
    on_sandbox = replace(card, reference=(await once(sandbox.authorize, card)).reference)
    for provider, payment in [(sandbox, on_sandbox), (gateway, await charged(gateway, card))]:
        assert isinstance(await refund_part(provider, payment, "R-1", 100), UndoRefused)
        assert isinstance(await once(provider.refund, payment), UndoRefused)


async def test_two_replicas_pay_each_refund_once_under_random_faults():
    async def pay(refund):
        request = CallContext(f"O-1/refund/{refund.refund_id}/RefundPart#0", True)
        while True:
            try:
                if await gateway.refund_part(refund, request) == Undone():
                    return
            except OutageError:
                pass
            await asyncio.sleep(0.02)

    draw = random.Random(1)
    amounts = {f"R-{number}": draw.choice([1, 100]) for number in range(15)}
    async with (
        StandIn(seed=1, timeout_s=0.1) as providers,
        gateway_on(providers.env | {"SAGA_STRIPE_TIMEOUT_S": "5"}) as gateway,
        asyncio.timeout(60),
    ):
        reference = (await charged(gateway)).reference
        providers.faults.rate = 0.4
        refunds = [PartialRefund("O-1", name, reference, a, "USD") for name, a in amounts.items()]
        await asyncio.gather(*map(pay, refunds * 2))
        await asyncio.sleep(0.15)  # for what Stripe still rolls forward
    assert providers.faults.injected.total() > 10
    assert providers.ledger["O-1"].refunds_by_id == {name: [a] for name, a in amounts.items()}
