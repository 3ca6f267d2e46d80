"""Stock is held whole or not at all, and leaves a hold only on another service's word."""

from typing import Never

from events import (
    Event,
    OrderAbandoned,
    OrderCancelled,
    OrderConfirmed,
    OrderCreated,
    PaymentDeclined,
    PaymentVoided,
    StepSkipped,
    StockCommitted,
    StockReleased,
    StockReservationFailed,
    StockReserved,
    Unwinding,
)
from inventory_svc.state import Hold, Status
from saga_runtime.decision import (
    Available,
    DeadlinePassed,
    Decision,
    give_back,
    overdue_after_s,
    replace,
    restore,
    take,
    use_up,
)
from saga_runtime.rulebook import Rulebook

rules = Rulebook("inventory", Hold)

Undone = StockReservationFailed | StockReleased | StepSkipped


@rules.on(reads=lambda event: event.cart)
def reserve(
    event: OrderCreated, hold: Hold, stock: Available
) -> Decision[Hold, StockReserved | StockReservationFailed]:
    if hold.status is not Status.NEW:
        return Decision(hold)
    cart = event.cart
    if short := tuple(sku for sku, units in cart.items() if units > stock.get(sku, 0)):
        why = Unwinding(failed_step="inventory", reason=f"out of stock: {_some_of(short)}")
        hold = replace(hold, status=Status.REFUSED, cart=cart, short=short, unwinding=why)
        return Decision(
            hold, StockReservationFailed(order_id=hold.order_id, unwinding=why, short=short)
        )
    return Decision(
        replace(hold, status=Status.PENDING, cart=cart),
        StockReserved(order_id=hold.order_id),
        adjust=take(cart),
        deadline_s=overdue_after_s(event.timeout_s),
    )


@rules.on()
def sell(event: OrderConfirmed, hold: Hold) -> Decision[Hold, StockCommitted]:
    if hold.status is Status.PENDING:
        hold = replace(hold, status=Status.RESERVED, escalation=None)
        return Decision(hold, StockCommitted(order_id=hold.order_id), adjust=use_up(hold.cart))
    if hold.status is Status.RESTOCKED:
        return Decision(hold)
    if hold.status is not Status.RESERVED:
        return Decision(replace(hold, escalation="the order is confirmed, but no stock is held"))
    if event.wants_answer:
        return Decision(hold, StockCommitted(order_id=hold.order_id, attempt=event.attempt))
    return Decision(hold)


@rules.on()
def release(
    event: PaymentDeclined | PaymentVoided | OrderCancelled, hold: Hold
) -> Decision[Hold, Undone]:
    match hold.status:
        case Status.NEW:
            hold = replace(hold, status=Status.SKIPPED)
            return Decision(hold, _undone(hold))
        case Status.PENDING:
            why = event.unwinding.then("stock_released")
            hold = replace(hold, status=Status.RELEASED, unwinding=why, escalation=None)
            return Decision(hold, _undone(hold), adjust=give_back(hold.cart))
        case Status.RESERVED:
            return Decision(replace(hold, escalation="the order is undone, but its stock is sold"))
    return _answer(event, hold)


@rules.on()
def restock(event: OrderAbandoned, hold: Hold) -> Decision[Hold, Undone]:
    if hold.status not in (Status.PENDING, Status.RESERVED):
        return _answer(event, hold)
    put_back = give_back if hold.status is Status.PENDING else restore
    why = event.unwinding.then("stock_released")
    hold = replace(hold, status=Status.RESTOCKED, unwinding=why, escalation=None)
    return Decision(hold, _undone(hold), adjust=put_back(hold.cart))


@rules.on()
def escalate(_: DeadlinePassed, hold: Hold) -> Decision[Hold, Never]:
    """Never a release: for all that this service knows, the stock is paid for."""
    if not hold.is_open:
        return Decision(hold)
    return Decision(replace(hold, escalation="stock is held past the order's deadline"))


def _answer(event: Event, hold: Hold) -> Decision[Hold, Undone]:
    return Decision(hold, _undone(hold, event.attempt)) if event.wants_answer else Decision(hold)


def _undone(hold: Hold, attempt: int = 0) -> Undone:
    order_id, why = hold.order_id, hold.unwinding
    if not why:
        return StepSkipped(order_id=order_id, attempt=attempt, participant="inventory")
    if hold.status is not Status.REFUSED:
        return StockReleased(order_id=order_id, attempt=attempt, unwinding=why)
    return StockReservationFailed(
        order_id=order_id, attempt=attempt, unwinding=why, short=hold.short
    )


def _some_of(skus: tuple[str, ...], shown: int = 5) -> str:
    more = f" and {len(skus) - shown} more" if len(skus) > shown else ""
    return ", ".join(skus[:shown]) + more
