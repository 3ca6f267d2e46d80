"""The carrier, through EasyPost's SDK."""

import asyncio
from dataclasses import replace

import pytest

from saga_cli.standin import Fault
from saga_cli.standin.easypost import UNDELIVERABLE_STREET, label_url
from saga_runtime.decision import Call, CallContext
from saga_runtime.errors import OutageError
from shipping_svc.calls import BookingRefused, LabelBought, LabelRefused
from shipping_svc.carrier import perform
from shipping_svc.easypost_carrier import EasyPostCarrier
from shipping_svc.easypost_parcels import Packer
from tests.providers.adapters import once, settle, shipment
from tests.providers.checkout import happens
from tests.support.orders import line


@pytest.fixture
def carrier(providers):
    return EasyPostCarrier(providers.env)


async def booked(carrier, parcel=None):
    parcel = parcel or shipment()
    return replace(parcel, reference=(await settle(carrier.book, parcel)).reference)


def only_label(providers):
    [code] = providers.ledger["O-1"].labels
    return LabelBought(code, label_url(code))


@pytest.mark.parametrize(
    "fault",
    [Fault[f"{kind}_{when}"] for kind in ("ERROR", "DROP") for when in ("BEFORE", "AFTER")]
    + [Fault.RATE_LIMITED],
)
async def test_every_step_meets_a_fault_and_buys_one_label(providers, carrier, fault):
    for operation in ("book", "buy", "shipment"):
        providers.faults.script(operation, fault)
    assert await settle(carrier.buy_label, await booked(carrier)) == only_label(providers)


async def test_a_purchase_in_progress_is_no_refusal(providers, carrier):
    parcel = await booked(carrier)
    slow = providers.faults.script("buy", Fault.SLOW)
    first = asyncio.create_task(settle(carrier.buy_label, parcel))
    await happens(slow.reached)
    with pytest.raises(OutageError, match="IN_PROGRESS"):
        await once(carrier.buy_label, parcel, is_repeat=True)
    slow.release()
    assert await first == await once(carrier.buy_label, parcel) == only_label(providers)


async def test_stale_rates_are_renewed(providers, carrier):
    parcel = await booked(carrier)
    providers.easypost.expire_rates()
    assert await once(carrier.buy_label, parcel) == only_label(providers)


async def test_a_carrier_that_is_down_refuses_nothing(providers, carrier):
    parcel = await booked(carrier)
    providers.easypost.is_carrier_down = True
    with pytest.raises(OutageError, match="no rates in time"):
        await once(carrier.book, shipment())
    with pytest.raises(OutageError, match="NO_RESPONSE"):
        await once(carrier.buy_label, parcel)


@pytest.mark.parametrize("step", ["booking", "purchase", "second rating"])
async def test_a_carrier_that_refuses_our_login_is_an_outage(providers, carrier, step):
    parcel = await booked(carrier)
    if step == "second rating":
        providers.easypost.expire_rates()
    providers.easypost.is_login_refused = True
    call, state = (carrier.book, shipment()) if step == "booking" else (carrier.buy_label, parcel)
    with pytest.raises(OutageError, match="refused the shop's login"):
        await once(call, state)
    providers.easypost.is_login_refused = False
    assert await once(carrier.buy_label, parcel, is_repeat=True) == only_label(providers)


@pytest.mark.parametrize(
    "words",
    [
        "Invalid Authentication Information.",
        "Invalid UserId/Password",
        "Your UPS account is being set up. Please try again in a few minutes.",
        "503 Service Unavailable",
    ],
)
async def test_a_rate_error_about_the_carrier_is_an_outage(providers, carrier, words):
    providers.easypost.rate_error = words
    with pytest.raises(OutageError, match="USPS"):
        await once(carrier.book, shipment())


@pytest.mark.parametrize(
    "words",
    [
        "to postal code: zipcode must be all numeric",
        "The requested service is unavailable between the selected locations.",
        "USPS does not permit the shipment of alcohol.",
    ],
)
async def test_a_rate_error_about_the_parcel_is_a_refusal(providers, carrier, words):
    providers.easypost.rate_error = words
    assert isinstance(await once(carrier.book, shipment()), BookingRefused)


async def test_the_trouble_of_a_carrier_that_we_do_not_use_is_no_outage(providers):
    carrier = EasyPostCarrier(providers.env | {"SAGA_EASYPOST_SERVICES": "UPS/Ground"})
    providers.easypost.is_login_refused = True
    assert isinstance(await once(carrier.book, shipment()), BookingRefused)


@pytest.mark.parametrize(
    "code",
    [
        "ADDRESS.VERIFY.UPSTREAM_UNAVAILABLE",
        "E.TIMED_OUT",
        "E.ENGINE.UNAVAILABLE",
        "E.QUERY.UNANSWERABLE",
    ],
)
async def test_verification_that_says_try_again_is_an_outage(providers, carrier, code):
    providers.easypost.verification_error = code
    with pytest.raises(OutageError, match=code):
        await once(carrier.book, shipment())


async def test_a_refusal_gives_the_nested_code_and_not_the_address(carrier):
    refusal = await once(carrier.book, shipment(line1=UNDELIVERABLE_STREET))
    assert "E.ADDRESS.NOT_FOUND" in refusal.reason
    assert UNDELIVERABLE_STREET not in refusal.reason


@pytest.mark.parametrize("is_stale", [False, True])
async def test_the_cheapest_of_equal_services_is_bought(providers, carrier, is_stale):
    providers.easypost.prices = ["11.00", "9.35", "10.20"]
    parcel = await booked(carrier)
    if is_stale:
        providers.easypost.expire_rates()
    await once(carrier.buy_label, parcel)
    assert providers.easypost.last_bought["rate"] == "9.35"


async def test_an_unknown_call_buys_no_label(providers, carrier):
    class Insure(Call):
        pass

    with pytest.raises(NotImplementedError, match="Insure#0"):
        await perform(carrier, Insure(), await booked(carrier), CallContext("key", False))
    assert not providers.ledger["O-1"].labels


async def test_an_account_without_funds_escalates_the_label(providers, carrier):
    providers.easypost.has_funds = False
    refusal = await once(carrier.buy_label, await booked(carrier))
    assert isinstance(refusal, LabelRefused)
    assert "needs funds" in refusal.reason


async def test_a_wrong_key_refuses_nothing(providers):
    carrier = EasyPostCarrier(providers.env | {"SAGA_EASYPOST_API_KEY": "wrong"})
    with pytest.raises(OutageError, match="check SAGA_EASYPOST_API_KEY"):
        await once(carrier.book, shipment())


async def test_a_corrected_address_gets_no_second_label(providers, carrier):
    parcel = await booked(carrier)
    await once(carrier.buy_label, parcel)
    assert isinstance(await once(carrier.book, parcel, attempt=1), BookingRefused)


async def test_the_ledger_shows_a_second_label_if_the_stored_id_is_lost(providers, carrier):
    for _ in range(2):
        await once(carrier.buy_label, await booked(carrier))
    assert len(providers.ledger["O-1"].labels) == 2


async def test_a_burst_keeps_within_the_rate_limit(providers):
    providers.faults.limit_per_s = 40
    carrier = EasyPostCarrier(providers.env | {"SAGA_EASYPOST_REQUESTS_PER_S": "50"})
    await asyncio.gather(*(once(carrier.book, shipment()) for _ in range(50)))
    assert (providers.requests["book"], providers.faults.injected) == (50, {})


async def test_customs_declares_each_sku_in_major_units_and_ounces(providers, carrier):
    lines = [line("A", 2, 1250) | {"weight_g": 500}, line("A", 1, 1000), line("gift", 1, 0)]
    parcel = await booked(carrier, shipment(*lines, currency="EUR", country="DE"))
    assert await once(carrier.buy_label, parcel) == only_label(providers)
    sent = providers.easypost.last_booked
    assert sent["parcel"] == {"length": 11.9, "width": 7.9, "height": 4.0, "weight": 42.4}
    assert [
        (item["code"], item["quantity"], item["value"], item["currency"], item["weight"])
        for item in sent["customs_info"]["customs_items"]
    ] == [("A", 3, 35.0, "EUR", 38.801), ("gift", 1, 0.01, "EUR", 3.527)]


@pytest.mark.parametrize(("state", "is_declared"), [("NY", False), ("AE", True)])
async def test_customs_at_home_is_for_military_mail(providers, carrier, state, is_declared):
    await booked(carrier, shipment(state=state))
    assert ("customs_info" in providers.easypost.last_booked) == is_declared


@pytest.mark.parametrize(
    ("parcel", "has_settings", "reason"),
    [
        (shipment(country="DE"), False, "SAGA_EASYPOST_CUSTOMS_*"),
        (shipment(line("A", 1, 250_001), country="DE"), True, "export filing"),
        (shipment(country="CH", currency="CHF"), True, "LIMITS has no CHF"),
    ],
)
async def test_what_customs_would_stop_is_refused_at_booking(
    providers, parcel, has_settings, reason
):
    env = {k: v for k, v in providers.env.items() if has_settings or "CUSTOMS" not in k}
    refusal = await once(EasyPostCarrier(env).book, parcel)
    assert isinstance(refusal, BookingRefused)
    assert reason in refusal.reason


@pytest.mark.parametrize("part", ["from_address", "parcel", "customs_info"])
async def test_the_stand_in_gives_no_label_without_a_required_part(
    providers, carrier, monkeypatch, part
):
    describe = Packer.describe
    monkeypatch.setattr(Packer, "describe", lambda *given: describe(*given) | {part: None})
    result = await once(carrier.book, parcel := shipment(country="DE"))
    if not isinstance(result, BookingRefused):
        result = await once(carrier.buy_label, replace(parcel, reference=result.reference))
    assert "REQUIRED" in result.reason
    assert not providers.ledger["O-1"].labels


@pytest.mark.parametrize(
    ("address", "city", "zip_code"),
    [
        ({"country": "SG", "city": "", "postal_code": "018956"}, "Singapore", "018956"),
        ({"country": "AE", "city": "", "state": "Dubai", "postal_code": ""}, "Dubai", None),
        ({"country": "HK", "city": "Kowloon", "postal_code": ""}, "Kowloon", None),
    ],
)
async def test_an_address_needs_no_city_or_postal_code(providers, carrier, address, city, zip_code):
    parcel = await booked(carrier, shipment(**address))
    assert await once(carrier.buy_label, parcel) == only_label(providers)
    sent = providers.easypost.last_booked["to_address"]
    assert (sent["city"], sent["zip"]) == (city, zip_code)
