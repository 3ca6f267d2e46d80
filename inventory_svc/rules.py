"""Stock is held whole or not at all, and leaves a hold only on another service's word."""

from collections.abc import Iterable

from events import (
    OrderAbandoned,
    OrderCreated,
    StockCommitted,
    StockReleased,
    StockReservationFailed,
    StockReserved,
)
from events.plan import checkout, refund
from events.refunds import RefundRequested, ReturnRestocked
from events.values import units_by_sku
from inventory_svc.state import POSITIONS, Hold, Status
from saga_runtime import Counters, Fact, Unwinding
from saga_runtime.protocol.base import Turn
from saga_runtime.protocol.columns import ColumnPart
from saga_runtime.protocol.route import Leg
from saga_runtime.protocol.rows import Phase

_SKUS_SHOWN = 5
_NO_GOODS = "no goods"  # a note that tells an empty cart from one that has not arrived


@checkout.performs
def reserve(hold: Hold, stock: Counters) -> StockReserved | StockReservationFailed:
    if short := tuple(sku for sku, units in hold.cart.items() if units > stock.available(sku)):
        more = f" and {len(short) - _SKUS_SHOWN} more" * (len(short) > _SKUS_SHOWN)
        why = Unwinding(reason=f"out of stock: {', '.join(short[:_SKUS_SHOWN])}{more}")
        return StockReservationFailed(order_id=hold.order_id, unwinding=why, short=short)
    stock.take(hold.cart)
    return StockReserved(order_id=hold.order_id)


@checkout.performs
def sell(hold: Hold, stock: Counters) -> StockCommitted:
    stock.use_up(hold.cart)
    return StockCommitted(order_id=hold.order_id)


@checkout.performs
def release(hold: Hold, why: Unwinding, stock: Counters) -> StockReleased:
    put_back = stock.restore if hold.status is Status.RESERVED else stock.give_back
    put_back(hold.cart)
    return StockReleased(order_id=hold.order_id, unwinding=why)


@refund.performs
def restock(asked: RefundRequested, stock: Counters) -> ReturnRestocked:
    stock.restore(units_by_sku(asked.restock))
    return ReturnRestocked()


@checkout.serves("inventory")
class Reservations(ColumnPart[Hold]):
    row_type, table, statuses = Hold, "reservations", POSITIONS
    holds, noun = "stock", "order"
    imaged = ("status", "unwinding", "escalation")
    kept_in_columns = (OrderCreated, StockReservationFailed)
    reads_counters = True

    def counters_for(self, fact: Fact) -> Iterable[str]:
        return fact.cart if isinstance(fact, OrderCreated) else ()

    def counted(self, row: Hold) -> dict[str, tuple[int, int]]:
        is_held, is_sold = row.status is Status.PENDING, row.status is Status.RESERVED
        return {sku: (units * is_held, -units * is_sold) for sku, units in row.cart.items()}

    def remember(self, turn: Turn[Hold], fact: Fact) -> None:
        if isinstance(fact, OrderCreated):
            if turn.row.status is Status.NEW:
                turn.change(cart=fact.cart)
                if not turn.row.cart:
                    turn.keep(_NO_GOODS, "true")
        elif isinstance(fact, StockReservationFailed):
            turn.change(short=fact.short)
        else:
            super().remember(turn, fact)

    def knows(self, row: Hold, label: str) -> bool:
        if label == OrderCreated.__name__:
            return bool(row.cart) or super().knows(row, _NO_GOODS)
        is_restocked = label == OrderAbandoned.__name__ and row.status is Status.RESTOCKED
        return is_restocked or super().knows(row, label)

    def move(self, turn: Turn[Hold], leg: Leg, phase: Phase) -> None:
        super().move(turn, leg, phase)
        if phase is Phase.UNDONE and self.knows(turn.row, OrderAbandoned.__name__):
            turn.change(status=Status.RESTOCKED)
        elif phase is Phase.SKIPPED:  # release 0.1.0 takes a story to mean that stock was released
            turn.change(unwinding=None)


rules = Reservations(checkout, "inventory").rules
