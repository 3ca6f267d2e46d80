"""The conformance tests pass the adapters that are right, and fail each planted fault."""

import asyncio
import subprocess
import sys
from importlib import import_module
from unittest import SkipTest

import pytest

from payment_svc.adapter import Books, GatewayConformance
from saga_cli.standin import StandIn
from saga_lab.stack import free_port
from shipping_svc.adapter import Address, CarrierConformance
from tests.support.orders import ADDRESS

CLOSED = f"http://127.0.0.1:{free_port()}"


class Addresses:
    address, unserved_address = Address(**ADDRESS), Address(**ADDRESS | {"country": "AQ"})


class Cards:
    card, declined_card = "pm_card_visa", "pm_card_declined"


class OnTheStandIn:
    async def settings(self, scope):
        self.providers = await scope.enter_async_context(StandIn())
        return self.providers.env

    async def forget_keys(self):
        self.providers.expire_keys()


class TestStripe(OnTheStandIn, Cards, GatewayConformance):
    provider, unreachable = "stripe", {"SAGA_STRIPE_API_BASE": CLOSED}

    async def books(self, order_id):
        account = self.providers.ledger[order_id]
        return Books(account.held, sum(account.captures), sum(account.refunds))


class TestEasyPost(OnTheStandIn, Addresses, CarrierConformance):
    provider, unreachable = "easypost", {"SAGA_EASYPOST_API_BASE": CLOSED}

    async def labels(self, order_id):
        return self.providers.ledger[order_id].labels


async def outcomes(suite, only=""):
    """What each of its tests came to: "passed", or why it failed or was skipped."""
    found = {}
    for name in (name for name in dir(suite) if name.startswith("test_") and only in name):
        try:
            await asyncio.to_thread(getattr(suite(), name))
            found[name] = "passed"
        except (AssertionError, SkipTest) as why:
            found[name] = f"{type(why).__name__}: {why}"
    return found


async def test_the_sandboxes_pass_as_far_as_they_keep_books(tmp_path):
    class Gateway(Cards, GatewayConformance):
        provider = "sandbox"

        async def settings(self, scope):
            return {"SAGA_SANDBOX_LEDGER": str(tmp_path)}

        async def books(self, order_id):
            charges = [entry.read_text() for entry in tmp_path.iterdir()].count(order_id)
            return Books(None, charges * self.amount_minor, None)

    class Carrier(Addresses, CarrierConformance):
        provider = "sandbox"

        async def labels(self, order_id):
            return None

    for suite, lacking in [(Gateway, "amount held"), (Carrier, "list of labels")]:
        assert set((await outcomes(suite)).values()) == {
            f"SkipTest: passed in part, as there is no {lacking} to check",
            "SkipTest: set `unreachable` to check what the adapter answers in an outage",
        }


def suite_for(path, is_carrier=False):
    example = import_module("test_acme_gateway").TestAcme

    class Carrier(Addresses, CarrierConformance):
        unreachable, settings = example.unreachable, example.settings

        async def labels(self, order_id):
            return import_module("acme").labels[order_id]

    base = Carrier if is_carrier else example
    return type("Suite", (base,), {"provider": path, "patience_s": 0.03})


async def test_the_manuals_example_passes(own_folder):
    gateway = await outcomes(suite_for("acme_gateway:AcmeGateway"))
    carrier = await outcomes(suite_for("own_adapters:AcmeCarrier", is_carrier=True))
    assert [*gateway.values(), *carrier.values()] == ["passed"] * 11


@pytest.mark.slow
def test_the_manuals_test_runs_under_plain_pytest(own_folder):
    command = [sys.executable, "-m", "pytest", "-p", "no:asyncio", "-W", "error"]
    ran = subprocess.run(command, cwd=own_folder, capture_output=True, text=True)
    assert "= 6 passed in" in ran.stdout, ran.stdout


@pytest.mark.parametrize(
    ("faulty", "test", "complaint"),
    [
        ("HoldsTwice", "made_again", "held should be 6000, but is 18000"),
        ("CapturesTwice", "made_again", "held should be 0"),
        ("RemembersInMemory", "made_again", "held should be 0"),
        ("RefundsTwice", "made_again", "refund gave UndoRefused"),
        ("RefundsAPartTwice", "made_again", "refunded should be 2000, but is 6000"),
        ("LooksThenLeaps", "at_once", "held should be 0"),
        ("KeysByCard", "is_held", "held should be 6000, but is 0"),
        ("KeysByAmount", "is_held", "refunded should be 4000, but is 2000"),
        ("KeysByRefundId", "is_held", "refunded should be 2000, but is 0"),
        ("CutsKeysShort", "is_held", "refunded should be 4000, but is 2000"),
        ("KeepsOnlyAscii", "is_held", "refunded should be 4000, but is 2000"),
        ("NeverVoids", "is_held", "held should be 0, but is 6000"),
        ("NeverEnds", "is_held", "refund keeps giving UndoPending"),
        ("ForgetsToReturn", "is_held", "capture returned NoneType, not Captured or"),
        ("AnswersAnotherCall", "is_held", "capture returned Undone, not Captured or"),
        ("AnswersWithAClass", "is_held", "capture returned type, not Captured or"),
        ("GivesANumber", "is_held", "whose reference cannot be int"),
        ("GivesNoReference", "is_held", "whose reference cannot be NoneType"),
        ("DeclinesInAnOutage", "outage", "authorize gave Declined"),
        ("RaisesForADecline", "declined", "authorize keeps raising RuntimeError"),
        ("HidesARefusal", "more_than", "where UndoRefused was due"),
    ],
)
async def test_a_faulty_gateway_fails(own_folder, faulty, test, complaint):
    [outcome] = (await outcomes(suite_for(f"own_adapters:{faulty}"), test)).values()
    assert outcome.startswith("AssertionError")
    assert complaint in outcome


@pytest.mark.parametrize(
    ("faulty", "test", "complaint"),
    [
        ("BuysTwice", "made_again", "gave one order the tracking codes"),
        ("BuysTwice", "at_once", "gave one order the tracking codes"),
        ("BuysAtBooking", "is_released", "labels should be []"),
        ("InventsALabel", "is_released", "labels should be ['1'], but is []"),
        ("ServesEverywhere", "not_served", "where BookingRefused was due"),
        ("RefusesInAnOutage", "outage", "buy_label gave LabelRefused"),
    ],
)
async def test_a_faulty_carrier_fails(own_folder, faulty, test, complaint):
    suite = suite_for(f"own_adapters:{faulty}", is_carrier=True)
    [outcome] = (await outcomes(suite, test)).values()
    assert outcome.startswith("AssertionError")
    assert complaint in outcome
