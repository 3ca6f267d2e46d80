import pytest

from events import (
    OrderConfirmed,
    PaymentAuthorized,
    PaymentRefunded,
    ShipmentDispatched,
    StockReserved,
)
from examples import fraud_check
from payment_svc.calls import Authorize, Authorized, Capture
from payment_svc.rules import rules as payment
from saga_testing import Saga, an_order, given

RESERVED = StockReserved(order_id="A")


def test_given_when_then():
    story = given(payment, an_order()).when(RESERVED).then(Authorize(), status="AUTHORIZING")
    story.when(RESERVED).then()
    story.when(Authorized("ref")).then(PaymentAuthorized, reference="ref")


@pytest.mark.parametrize(
    ("effects", "fields"), [([], {}), ([Capture], {}), ([Authorize], {"status": "NEW"})]
)
def test_then_fails_on_anything_else(effects, fields):
    with pytest.raises(AssertionError, match="expected"):
        given(payment, an_order()).when(RESERVED).then(*effects, **fields)


def test_a_deadline_passes_on_the_virtual_clock():
    saga = Saga(stock={"SKU-77": 1})
    saga.stop("shipping")
    saga.place(an_order())
    saga.advance(599)
    assert (saga.order().status, saga.reserved["SKU-77"]) == ("PENDING", 1)
    saga.advance(1)
    assert (saga.order().status, saga.reserved["SKU-77"]) == ("CANCELLED", 0)
    saga.start("shipping")
    assert saga.order().saga == "FAILED"


def test_a_slow_capture_is_refunded_after_a_cancellation():
    saga = Saga()
    saga.answer(Capture, after_s=5)
    saga.place(an_order())
    assert saga.cancel().saga == "RUNNING"
    saga.advance(5)
    assert saga.events()[-1] is PaymentRefunded


def test_a_lost_event_is_healed():
    saga = Saga()
    saga.lose(OrderConfirmed)
    assert ShipmentDispatched not in saga.events(saga.place(an_order()).order_id)
    saga.advance(10)
    assert saga.order().saga == "COMPLETED"


def test_the_capture_waits_for_an_approver():
    saga = Saga(fraud_check.rules)
    saga.stop("fraud")
    saga.place(an_order(approvers=["fraud"]))
    assert saga.state("payment").status == "AUTHORIZED"
    saga.start("fraud")
    assert saga.order().saga == "COMPLETED"


def test_only_a_named_approver_can_refuse():
    saga = Saga(fraud_check.rules)
    assert saga.place(an_order("A", amount_minor=90_000)).saga == "COMPLETED"
    refused = saga.place(an_order("B", amount_minor=90_000, approvers=["fraud"]))
    assert (refused.saga, refused.unwinding.failed_step) == ("FAILED", "fraud")
