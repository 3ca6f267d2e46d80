"""The orchestrated checkout on a virtual clock: its log, and what it does about silence."""

from collections import Counter

import pytest

from checkout import checkout
from events import PaymentCaptured, PaymentVoided, StockReserved
from payment_svc.calls import CaptureRefused
from saga_runtime.decision import Call
from saga_runtime.protocol.commands import Command
from saga_testing import Saga, an_order


def orchestrated():
    return Saga(driver="orchestration")


def with_a_refused_capture():
    (saga := orchestrated()).answer(PaymentCaptured, CaptureRefused("the hold has expired"))
    return saga


def played(saga):
    saga.start(an_order())
    return saga


def calls_made(saga):
    return Counter(type(each.effect) for each in saga.log if isinstance(each.effect, Call))


def test_a_refusal_is_compensated_in_reverse_one_step_at_a_time():
    log = [entry.split(maxsplit=1)[1] for entry in played(with_a_refused_capture()).row().history]
    assert log == [
        *("StockReserved started", "StockReserved done"),
        *("PaymentAuthorized started", "PaymentAuthorized done"),
        *("CourierBooked started", "CourierBooked done"),
        *("PaymentCaptured started", "PaymentCaptured failed"),
        *("CourierBooked compensating", "CourierBooked compensated"),
        *("PaymentAuthorized compensating", "PaymentAuthorized compensated"),
        *("StockReserved compensating", "StockReserved compensated"),
    ]


def test_the_replies_are_the_facts_of_a_choreographed_saga():
    replies = [kind for kind in played(orchestrated()).events() if not issubclass(kind, Command)]
    assert replies == played(Saga()).events()


@pytest.mark.parametrize(
    ("make", "lost"),
    [(m, kind) for m in (orchestrated, with_a_refused_capture) for kind in played(m()).events()],
)
def test_any_one_lost_event_changes_nothing_but_the_time(make, lost):
    calm, saga = played(make()), make()
    saga.lose(lost)
    played(saga).advance(40)  # a lost opening fact takes a repeat for each service
    assert (saga.row().saga, saga.row().unwinding) == (calm.row().saga, calm.row().unwinding)
    assert (calls_made(saga), saga.on_hand) == (calls_made(calm), calm.on_hand)


def test_choreography_gives_up_on_the_same_loss():
    (saga := Saga()).lose(StockReserved)
    played(saga).advance(700)
    assert saga.row().saga == "FAILED"


def test_a_slow_step_is_asked_about_and_never_taken_twice():
    (saga := orchestrated()).answer(PaymentCaptured, after_s=100)
    played(saga).advance(100)
    assert saga.events().count(checkout.command_for(checkout.pivot)) == 5  # after 10, 20, 40, 80 s
    assert (saga.row().saga, set(calls_made(saga).values())) == ("COMPLETED", {1})


def test_asking_again_neither_hastens_nor_delays_the_deadline():
    (saga := orchestrated()).stop("shipping")
    saga.start(an_order(timeout_s=50))
    saga.advance(49.9)
    assert saga.row().status == "PENDING"
    saga.advance(0.2)
    assert (saga.row().status, PaymentVoided in saga.events()) == ("CANCELLED", True)


@pytest.mark.parametrize(
    ("first", "then"), [("choreography", "orchestration"), ("orchestration", "choreography")]
)
def test_a_saga_ends_under_the_driver_that_it_began_with(first, then):
    (saga := Saga(driver=first)).stop("shipping")
    saga.start(an_order(order_id=first))
    saga.driver = then
    saga.start(an_order(order_id=then))
    saga.start("shipping")
    for driver in (first, then):
        assert saga.row(driver).saga == "COMPLETED"
        assert {fact.saga_driver for fact in saga.facts(driver)} == {driver}
