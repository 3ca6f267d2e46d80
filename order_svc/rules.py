"""The order's row judges every race: whichever verdict commits first stands for good."""

from typing import Never

from events import (
    CourierReleased,
    CourierUnavailable,
    OrderAbandoned,
    OrderCancelled,
    OrderConfirmed,
    OrderCreated,
    OrderRefused,
    PaymentCaptured,
    PaymentDeclined,
    PaymentRefunded,
    PaymentVoided,
    Setback,
    ShipmentAbandoned,
    ShipmentDispatched,
    StepSkipped,
    StockCommitted,
    StockReleased,
    StockReservationFailed,
    Unwinding,
)
from order_svc.state import Cancel, Order, Place, Saga, Status
from saga_runtime.decision import DeadlinePassed, Decision, doubling_s, replace
from saga_runtime.resolutions import Retry
from saga_runtime.rulebook import Rulebook

rules = Rulebook("order", Order)

AnyVerdict = OrderConfirmed | OrderCancelled | OrderAbandoned
PARTICIPANTS = ("inventory", "payment", "shipping")
_FIRST_REPEAT_S = 10
_REPEATS_BEFORE_ESCALATING = 3


@rules.on()
def place(request: Place, order: Order) -> Decision[Order, OrderCreated]:
    if order.status or not request.has_room:
        return Decision(order)
    created = request.created
    order = replace(
        order,
        status=Status.PENDING,
        fingerprint=request.fingerprint,
        items=created.items,
        ship_to=created.ship_to,
        amount_minor=created.amount_minor,
        currency=created.currency,
        timeout_s=created.timeout_s,
        approvers=created.approvers,
        awaiting=PARTICIPANTS,
    )
    return Decision(order, created, deadline_s=created.timeout_s)


@rules.on()
def confirm(_: PaymentCaptured, order: Order) -> Decision[Order, OrderConfirmed]:
    if _known(order).status is not Status.PENDING or order.unwinding:
        return Decision(order)  # too late: payment refunds it on hearing of the cancellation
    order = _closed(replace(order, status=Status.CONFIRMED), "payment")
    return Decision(
        order, OrderConfirmed(order_id=order.order_id), deadline_s=_next_repeat_s(order)
    )


@rules.on()
def cancel(_: Cancel, order: Order) -> Decision[Order, OrderCancelled]:
    return _cancel(order, Unwinding(reason="cancelled by the customer"))


@rules.on()
def heed_refusal(event: OrderRefused, order: Order) -> Decision[Order, OrderCancelled]:
    """One who is not named as an approver is only being tried out."""
    if event.participant not in order.approvers:
        return Decision(order)
    return _cancel(order, event.unwinding)


@rules.on()
def finish_unwinding(
    event: StockReservationFailed | StockReleased, order: Order
) -> Decision[Order, OrderCancelled]:
    return _cancel(_closed(_told(order, event), "inventory"), event.unwinding)


@rules.on()
def note_payment_undone(
    event: PaymentDeclined | PaymentVoided | PaymentRefunded, order: Order
) -> Decision[Order, Never]:
    return Decision(_closed(_told(order, event), "payment"))


@rules.on()
def note_shipping_undone(
    event: CourierUnavailable | CourierReleased, order: Order
) -> Decision[Order, Never]:
    return Decision(_closed(_told(order, event), "shipping"))


@rules.on()
def note_stock_sold(_: StockCommitted, order: Order) -> Decision[Order, Never]:
    return Decision(order if order.is_abandoned else _closed(order, "inventory"))


@rules.on()
def note_dispatched(_: ShipmentDispatched, order: Order) -> Decision[Order, Never]:
    return Decision(_closed(order, "shipping"))


@rules.on()
def abandon(event: ShipmentAbandoned, order: Order) -> Decision[Order, OrderAbandoned]:
    if _known(order).status is not Status.CONFIRMED or order.is_abandoned or not order.is_open:
        return Decision(order)
    order = replace(
        order,
        unwinding=event.unwinding,
        awaiting=("inventory", "payment"),
        repeats=0,
        escalation=None,
    )
    verdict = OrderAbandoned(order_id=order.order_id, unwinding=event.unwinding)
    return Decision(order, verdict, deadline_s=_next_repeat_s(order))


@rules.on()
def note_skipped(event: StepSkipped, order: Order) -> Decision[Order, Never]:
    return Decision(_closed(order, event.participant))


@rules.on()
def time_out_or_repeat(_: DeadlinePassed, order: Order) -> Decision[Order, AnyVerdict]:
    if order.status is Status.PENDING:
        return _cancel(order, Unwinding(reason=f"timed out after {order.timeout_s:g} s"))
    return repeat(Retry(), order)


@rules.on()
def repeat(_: Retry, order: Order) -> Decision[Order, AnyVerdict]:
    """Participants answer a repeated verdict with their closing fact, which heals a lost event."""
    if order.status in (None, Status.PENDING) or not order.is_open:
        return Decision(order)
    order = replace(order, repeats=order.repeats + 1)
    if order.repeats > _REPEATS_BEFORE_ESCALATING:
        order = replace(order, escalation=f"not closed by {' or '.join(order.awaiting)}")
    return Decision(order, _verdict(order), deadline_s=_next_repeat_s(order))


def _cancel(order: Order, why: Unwinding) -> Decision[Order, OrderCancelled]:
    if order.status is not Status.PENDING:
        return Decision(order)
    unwinding = (order.unwinding or why).then("order_cancelled")
    order = _ended_if_all_closed(replace(order, status=Status.CANCELLED, unwinding=unwinding))
    repeat_s = _next_repeat_s(order) if order.is_open else None
    verdict = OrderCancelled(order_id=order.order_id, unwinding=unwinding)
    return Decision(order, verdict, deadline_s=repeat_s)


def _verdict(order: Order) -> AnyVerdict:
    if not order.unwinding:
        return OrderConfirmed(order_id=order.order_id, attempt=order.repeats)
    verdict = OrderAbandoned if order.is_abandoned else OrderCancelled
    return verdict(order_id=order.order_id, attempt=order.repeats, unwinding=order.unwinding)


def _told(order: Order, event: Setback) -> Order:
    """The first cause stands, and every undo is added to its story."""
    if not order.is_open:
        return order
    if order.status is Status.CONFIRMED and not order.is_abandoned:
        raise ValueError("a step of a confirmed order was undone")  # parked, for an operator
    story = order.unwinding.then(*event.unwinding.undone) if order.unwinding else event.unwinding
    return replace(order, unwinding=story)


def _closed(order: Order, participant: str) -> Order:
    awaiting = tuple(name for name in _known(order).awaiting if name != participant)
    return _ended_if_all_closed(replace(order, awaiting=awaiting))


def _ended_if_all_closed(order: Order) -> Order:
    if order.awaiting or order.status is Status.PENDING:
        return order
    ending = Saga.COMPLETED if order.status is Status.CONFIRMED else Saga.FAILED
    return replace(order, saga=Saga.ABANDONED if order.is_abandoned else ending, escalation=None)


def _next_repeat_s(order: Order) -> float:
    return doubling_s(max(1, min(order.timeout_s, _FIRST_REPEAT_S)), order.repeats)


def _known(order: Order) -> Order:
    if not order.status:  # raising parks the event, where an operator will see it
        raise LookupError("the order service has no such order")
    return order
