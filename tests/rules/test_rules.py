"""Rules are pure: give one a message and a row, and compare."""

from dataclasses import replace

import pytest

from events import (
    OrderCancelled,
    OrderConfirmed,
    PaymentCaptured,
    PaymentVoided,
    StepSkipped,
    StockCommitted,
    StockReleased,
    StockReserved,
    Unwinding,
)
from inventory_svc.rules import rules as inventory_rules
from inventory_svc.state import Hold
from inventory_svc.state import Status as HoldStatus
from payment_svc.calls import Authorize, Captured, Refund, UndoRefused
from payment_svc.gateway import perform
from payment_svc.rules import rules as payment_rules
from payment_svc.state import Payment
from payment_svc.state import Status as PaymentStatus
from saga_runtime.decision import DeadlinePassed, Decision, take
from saga_runtime.rulebook import Rulebook
from tests.support.orders import body, created, line
from tests.support.simulation import Simulation

CANCELLED = OrderCancelled(order_id="A", unwinding=Unwinding(reason="why"))
HELD = Hold(order_id="A", status=HoldStatus.PENDING, cart={"X": 5})
TWO_LINES = created(body(order_id="A", items=[line("X", 2), line("X", 3, 10)]))


def inventory(message, hold, stock=None):
    return inventory_rules.decide(message, hold, stock or {})


def payment(message, row):
    return payment_rules.decide(message, row, {})


def test_lines_of_one_sku_are_held_together():
    decision = inventory(TWO_LINES, Hold(order_id="A"), {"X": 5})
    assert decision == Decision(
        HELD, StockReserved(order_id="A"), adjust=take({"X": 5}), deadline_s=660
    )


def test_a_cart_is_refused_whole_when_its_lines_add_up_to_too_much():
    decision = inventory(TWO_LINES, Hold(order_id="A"), {"X": 4})
    assert (decision.effects[0].short, decision.adjust) == (("X",), None)


def test_an_undo_that_comes_first_blocks_the_step():
    marker = inventory(CANCELLED, Hold(order_id="A"))
    assert marker.effects == (StepSkipped(order_id="A", participant="inventory"),)
    assert inventory(TWO_LINES, marker.state, {"X": 9}) == Decision(marker.state)


def test_an_overdue_hold_is_escalated_and_not_released():
    overdue = inventory(DeadlinePassed(), HELD)
    assert overdue == Decision(replace(HELD, escalation="stock is held past the order's deadline"))
    assert inventory(OrderConfirmed(order_id="A"), overdue.state).state.escalation is None


def test_only_a_repeated_verdict_is_answered_again():
    sold = replace(HELD, status=HoldStatus.RESERVED)
    assert inventory(OrderConfirmed(order_id="A"), sold) == Decision(sold)
    answer = inventory(OrderConfirmed(order_id="A", attempt=2), sold)
    assert answer == Decision(sold, StockCommitted(order_id="A", attempt=2))


def test_payment_waits_for_both_the_terms_and_the_stock():
    early = payment(StockReserved(order_id="A"), Payment(order_id="A"))
    assert early.effects == ()
    assert payment(TWO_LINES, early.state).effects == (Authorize(),)


def test_a_capture_that_lands_after_cancellation_is_refunded():
    capturing = Payment(
        order_id="A", status=PaymentStatus.CAPTURING, amount_minor=5, currency="USD"
    )
    waiting = payment(CANCELLED, capturing)
    assert waiting.effects == ()
    assert payment(Captured(), waiting.state).effects == (
        PaymentCaptured(order_id="A", amount_minor=5, currency="USD"),
        Refund(),
    )


def test_a_refused_refund_is_escalated_and_tried_again_under_a_new_key():
    refunding = Payment(order_id="A", status=PaymentStatus.REFUNDING, unwinding=CANCELLED.unwinding)
    failed = payment(UndoRefused("no\x00\ud800"), refunding)
    assert failed.state.escalation == r"the refund was refused: no\x00\ud800"
    [retry] = payment(DeadlinePassed(), failed.state).effects
    assert retry.key("A") != Refund().key("A")


async def test_a_total_of_zero_never_reaches_the_gateway():
    assert (await perform(None, Authorize(), Payment(order_id="A"), None)).reference is None


@pytest.mark.parametrize("arrival", [list, reversed])
def test_what_is_reported_does_not_depend_on_arrival_order(arrival):
    world = Simulation({})
    world.place(TWO_LINES)
    voided = Unwinding(failed_step="shipping", reason="no courier", undone=("payment_voided",))
    undos = [
        PaymentVoided(order_id="A", unwinding=voided),
        StockReleased(order_id="A", unwinding=voided.then("stock_released")),
    ]
    for event in arrival(undos):
        world.deliver("order", event)
    assert world.state("order", "A").unwinding == voided.then("stock_released", "order_cancelled")


def test_a_rule_must_declare_its_effects():
    def careless(event: StockReserved, hold: Hold):
        return Decision(hold)

    with pytest.raises(TypeError, match="careless must be annotated"):
        Rulebook("x", Hold).on()(careless)
