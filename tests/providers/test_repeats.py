"""A request that is repeated, late, or answered with a stored 500 loses no money."""

import asyncio
from dataclasses import dataclass
from hashlib import sha256

import pytest

from payment_svc.calls import AuthorizationPending, Authorized, Declined, IntentAbandoned
from payment_svc.gateway import perform
from payment_svc.state import Payment
from saga_cli.standin import Account, Fault, single_use_card
from saga_runtime.decision import Call, CallContext
from saga_testing.turn import Answer
from tests.providers.checkout import PRICE, REFUNDED, VOIDED
from tests.providers.driver import BOOKED, CANCELLED, CARD, Driver

HELD = Account("USD", authorizations=[PRICE])
CHARGED = Account("USD", authorizations=[PRICE], captures=[PRICE])
CHALLENGED = single_use_card("1", like="pm_card_threeDSecure2Required")
# What the payment hears, after its authorization, on its way to each operation.
LEADS_TO = {
    "create": [],
    "confirm": [],
    "capture": [BOOKED],
    "cancel": [CANCELLED],
    "refund": [BOOKED, CANCELLED],
}
ENDS_IN = {
    "create": ("AUTHORIZED", HELD),
    "confirm": ("AUTHORIZED", HELD),
    "capture": ("CHARGED", CHARGED),
    "cancel": ("VOIDED", VOIDED),
    "refund": ("REFUNDED", REFUNDED),
}


def statuses(providers):
    return [intent["status"] for intent in providers.stripe.intents("O-1")]


async def go_through(driver, events):
    await driver.run()
    for event in events:
        driver.hear(event)
        await driver.run()


@pytest.mark.parametrize("like", ["visa", "declined", "threeDSecure2Required"])
async def test_a_card_is_used_up_by_its_first_confirmation(providers, gateway, like):
    card = single_use_card("1", like=f"pm_card_{like}")
    first, created_in_time, late = (Driver(gateway, card, name) for name in "abc")
    await created_in_time.step()
    for driver in (first, created_in_time, late):
        await driver.run(2)
    expected = {"visa": "AUTHORIZED", "declined": "DECLINED"}.get(like, "REQUIRES_ACTION")
    assert first.payment.status == expected
    for refused in (created_in_time, late):
        assert refused.payment.unwinding.reason.endswith("payment: invalid_request_error")


async def test_a_slow_answer_comes_after_the_provider_has_acted(providers, gateway):
    providers.faults.answer_after_s["confirm"] = 0.3
    driver = Driver(gateway)
    await driver.step()
    confirming = asyncio.create_task(driver.step())
    while not providers.ledger["O-1"].held:
        await asyncio.sleep(0)
    assert driver.payment.status == "AUTHORIZING"
    await confirming
    assert driver.payment.status == "AUTHORIZED"


async def test_create_confirm_and_poll_are_different_calls(gateway):
    """A replica of 0.1.0 tells whose answer it has by this text alone."""
    driver, calls = Driver(gateway, CHALLENGED), set()
    for _ in range(3):
        calls.add(str(driver.row.call))
        await driver.step()
    assert len(calls) == 3


@pytest.mark.parametrize("card", [CARD, CHALLENGED])
async def test_a_stale_creates_refusal_closes_no_payment_that_may_hold_money(
    providers, gateway, card
):
    driver = Driver(gateway, card)
    stale = driver.row
    await driver.step()
    await driver.ask(driver.row)  # confirmed, and the answer is still on its way
    providers.expire_keys()
    driver.hear(Answer(await driver.ask(stale)))
    await driver.run()
    assert not driver.payment.is_open
    assert (statuses(providers), providers.ledger["O-1"].held) == (["canceled"], 0)


@pytest.mark.parametrize("deployment", ["ours", None])
@pytest.mark.parametrize(
    ("card", "events"),
    [
        ("pm_card_visa", [BOOKED]),
        (CARD, []),
        (CARD, [BOOKED]),
        (CARD, [CANCELLED]),
        (CARD, [BOOKED, CANCELLED]),
        (CHALLENGED, []),
        (single_use_card("1", like="pm_card_declined"), []),
    ],
)
async def test_a_repeated_create_adopts_its_intent(providers, gateway, card, events, deployment):
    driver = Driver(gateway, card, deployment)
    backup = driver.row
    await go_through(driver, events)
    before = driver.payment, statuses(providers), repr(providers.ledger["O-1"])
    driver.row = backup
    await go_through(driver, events)
    assert (statuses(providers), repr(providers.ledger["O-1"])) == before[1:]
    assert driver.payment.reference == before[0].reference
    assert driver.payment.is_open == before[0].is_open


async def test_an_order_never_passes_on_another_deployments_payment(providers, gateway):
    for deployment in ("theirs", "ours"):
        await go_through(Driver(gateway, "pm_card_visa", deployment), [BOOKED])
    owners = [intent["metadata"]["deployment"] for intent in providers.stripe.intents("O-1")]
    assert (owners, statuses(providers)) == (["theirs", "ours"], ["succeeded"] * 2)


async def test_a_create_that_was_open_during_the_upgrade_keeps_its_key(providers, gateway):
    params = {
        "amount": PRICE,
        "currency": "usd",
        "payment_method": CARD,
        "capture_method": "manual",
        "automatic_payment_methods": {"enabled": True, "allow_redirects": "never"},
        "metadata": {"order_id": "O-1"},
    }
    await Driver(gateway, deployment=None).step()
    key = sha256(repr(("O-1/Authorize#0", params)).encode()).hexdigest()
    assert providers.keys["create"] == {key}


@pytest.mark.parametrize("operation", LEADS_TO)
async def test_stored_500s_use_few_keys_and_escalate_until_stripe_moves(
    providers, gateway, operation
):
    cues = [providers.faults.script(operation, Fault.ERROR_BEFORE) for _ in range(100)]
    driver = Driver(gateway)
    await go_through(driver, LEADS_TO[operation])
    assert len(providers.keys[operation]) == (3 if operation == "confirm" else 4)
    assert "Stripe answered 500" in driver.payment.escalation

    for cue in cues:
        cue.order_id = "another order"
    await driver.run(1)
    assert driver.payment.escalation
    providers.expire_keys()
    await driver.run()
    assert (driver.payment.status, providers.ledger["O-1"]) == ENDS_IN[operation]
    assert driver.payment.escalation is None


@pytest.mark.parametrize("operation", ["confirm", "capture", "cancel", "refund"])
async def test_an_escalation_clears_when_a_500_is_rolled_forward(providers, gateway, operation):
    cues = [providers.faults.script(operation, Fault.ROLLED_FORWARD) for _ in range(100)]
    driver = Driver(gateway)
    await go_through(driver, LEADS_TO[operation])
    assert driver.payment.escalation
    for cue in cues:
        cue.release()
    await driver.run()
    assert (driver.payment.status, providers.ledger["O-1"]) == ENDS_IN[operation]
    assert driver.payment.escalation is None


async def test_an_intent_whose_confirmation_failed_is_cancelled_before_another(providers, gateway):
    late = providers.faults.script("confirm", Fault.ROLLED_FORWARD)
    providers.faults.script("cancel", Fault.DROP_AFTER)
    driver = Driver(gateway)
    await driver.run()
    late.release()
    await go_through(driver, [BOOKED])
    assert statuses(providers) == ["canceled", "succeeded"]
    assert providers.ledger["O-1"] == CHARGED


async def test_an_order_is_cancelled_while_its_confirmation_is_escalated(providers, gateway):
    for _ in range(100):
        providers.faults.script("confirm", Fault.ERROR_BEFORE)
    driver = Driver(gateway)
    await go_through(driver, [CANCELLED])
    assert (driver.payment.status, driver.payment.escalation) == ("VOIDED", None)
    assert statuses(providers) == ["canceled"] * 3


@pytest.mark.parametrize("amount_minor", [0, PRICE])
async def test_an_unknown_call_is_no_refund(gateway, amount_minor):
    @dataclass(frozen=True)
    class Tip(Call):
        pass

    payment = Payment(order_id="O-1", amount_minor=amount_minor, reference="pi_1")
    with pytest.raises(TypeError, match="Tip"):
        await perform(gateway, Tip(), payment, CallContext("key", False))


@pytest.mark.parametrize(("card", "status"), [(CARD, "DECLINED"), ("pm_card_visa", "AUTHORIZED")])
async def test_a_confirmation_lands_just_before_its_intent_is_abandoned(
    providers, gateway, card, status
):
    late = providers.faults.script("confirm", Fault.ROLLED_FORWARD)
    abandoning = providers.faults.script("cancel", Fault.ROLLED_FORWARD)
    driver = Driver(gateway, card)
    await driver.run(3)
    late.release()
    abandoning.release()
    await driver.run()
    assert providers.stripe.abandoned_too_late("O-1") == 1
    assert driver.payment.status == status
    assert providers.ledger["O-1"].held == (PRICE if status == "AUTHORIZED" else 0)


@pytest.mark.parametrize(
    "stale",
    [
        Authorized("pi_old"),
        AuthorizationPending("pi_old"),
        Declined("no", "pi_old"),
        IntentAbandoned("pi_old"),
    ],
)
async def test_no_answer_about_an_earlier_intent_loses_the_live_one(providers, gateway, stale):
    driver = Driver(gateway)
    await driver.step()
    await driver.ask(driver.row)
    driver.hear(Answer(stale))
    await go_through(driver, [CANCELLED])
    assert (driver.payment.status, providers.ledger["O-1"]) == ("VOIDED", VOIDED)
