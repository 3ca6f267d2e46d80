"""What `saga chaos` counts as a breach, and how its played provider answers."""

from collections import Counter

import pytest

from checkout import checkout
from examples.payout import payout
from examples.travel import travel
from saga_lab.chaos.books import against_client, against_effects
from saga_lab.chaos.provider import Outcome, PlayedProvider, Question
from saga_runtime.protocol.route import Route
from saga_runtime.protocol.rows import Saga, SagaRow, Status

TRIP, NO_HOTEL = Route(travel), Route(travel, ("RoomHeld",))
PAYOUT, ORDER = Route(payout), Route(checkout)


@pytest.mark.parametrize(
    ("route", "service", "ending", "effects", "breaches"),
    [
        (TRIP, "flights", "COMPLETED", "SeatHeld TicketIssued", ""),
        (TRIP, "flights", "COMPLETED", "SeatHeld", "missing"),
        (TRIP, "flights", "COMPLETED", "SeatHeld SeatHeld TicketIssued", "extra"),
        (TRIP, "flights", "COMPLETED", "SeatHeld SeatFreed TicketIssued", "extra"),
        (TRIP, "flights", "FAILED", "", ""),
        (TRIP, "flights", "FAILED", "SeatHeld SeatFreed", ""),
        (TRIP, "flights", "FAILED", "SeatHeld", "missing"),
        (TRIP, "flights", "FAILED", "SeatFreed", "extra"),
        (TRIP, "flights", "FAILED", "SeatHeld SeatFreed SeatFreed", "extra"),
        (TRIP, "flights", "FAILED", "SeatHeld SeatFreed TicketIssued", "extra"),
        (NO_HOTEL, "hotels", "COMPLETED", "RoomHeld", "extra"),
        (PAYOUT, "bank", "FAILED", "TransferSent", "extra"),
        (ORDER, "payment", "FAILED", "PaymentAuthorized PaymentCaptured PaymentRefunded", ""),
    ],
)
def test_effects_must_match_the_ending(route, service, ending, effects, breaches):
    steps = [step for step in route.plan.steps if step.service == service]
    counted = {kind.__name__ for step in steps for kind in (step.fact, step.undone) if kind}
    found = against_effects(Saga(ending), route, service, Counter(effects.split()), counted)
    assert [kind.removesuffix("_effect") for kind, _ in found] == breaches.split()


def test_a_saga_must_end_as_its_client_was_told():
    running = SagaRow(order_id="1", status=Status.PENDING)
    failed = SagaRow(order_id="1", status=Status.CANCELLED, saga=Saga.FAILED)
    assert not dict(against_client(failed, {"FAILED"}))
    assert "verdict_changed" in dict(against_client(failed, {"FAILED", "COMPLETED"}))
    assert "stuck" in dict(against_client(running, set()))
    assert "lost" in dict(against_client(None, set()))
    assert "unknown_saga" in dict(against_client(failed, None))


def test_the_key_decides_the_answer_and_takes_effect_once():
    outcomes = list(Outcome)
    asked = [
        Question(key=f"d/{n}", saga_id="s", fact="Held", outcomes=outcomes) for n in range(200)
    ]
    provider, other = PlayedProvider([], seed=1), PlayedProvider([], seed=1)
    first, second, third = ([outcomes[provider.answer(q)] for q in asked] for _ in range(3))
    assert [outcomes[other.answer(q)] for q in reversed(asked)] == first[::-1]
    assert set(first) == set(Outcome)
    assert second == third
    assert provider.effects["s"]["Held"] == second.count(Outcome.DONE)
