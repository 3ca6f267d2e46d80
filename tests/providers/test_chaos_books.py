"""How `saga chaos` holds an ended order against the stand-in."""

import pytest

from checkout.chaos.books import against_providers
from tests.providers.driver import CANCELLED, Driver

FAILED = {"order_id": "O-1", "saga": "FAILED", "amount_minor": 7000}


@pytest.mark.parametrize("card", ["pm_card_visa", "pm_card_threeDSecure2Required"])
async def test_a_live_intent_is_found_beside_one_that_was_voided(providers, gateway, card):
    voided = Driver(gateway, card)
    await voided.run(2)
    voided.hear(CANCELLED)
    await voided.run()
    assert list(against_providers(FAILED, providers)) == []
    providers.expire_keys()
    await Driver(gateway, card).run(2)
    assert "leaked_hold" in dict(against_providers(FAILED, providers))
