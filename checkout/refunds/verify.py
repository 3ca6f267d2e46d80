"""What `saga verify` demands of a refund: it claims, pays and restocks just what was asked."""

from collections.abc import Sequence

from events.refunds import RefundPaid, RefundRequested
from order_svc.state import Status
from payment_svc.calls import RefundPart
from saga_plan.verify import hooks
from saga_plan.verify.ledger import in_words, units
from saga_plan.verify.moves import Move, Part


class Checks(hooks.Checks):
    def __init__(self, opening: RefundRequested) -> None:
        self._amount_minor = opening.amount_minor
        self._returned = units((line.sku, -line.quantity) for line in opening.restock)
        wanted = [("", opening.amount_minor), *((sku, -n) for sku, n in self._returned)]
        self._claims = units((f"{opening.order_id}\t{sku}", n) for sku, n in wanted)

    def check_move(self, move: Move) -> str | None:
        for event in move.published:
            if isinstance(event, RefundPaid) and event.amount_minor != self._amount_minor:
                return f"RefundPaid has {event.amount_minor}, for a refund of {self._amount_minor}"
        return None

    def check_state(self, parts: Sequence[Part]) -> str | None:
        order, payment, inventory = parts[:3]
        claimed = units([*order.ledger.held, *order.ledger.used])
        is_cancelled = order.row.state.status is Status.CANCELLED
        if claimed != (() if is_cancelled else self._claims):
            return f"a refund that is {order.row.state.status} claims {in_words(claimed)}"
        if is_cancelled and RefundPart in payment.tried:
            return "the refund has given up its claim, but it may be paid"
        if inventory.ledger.used not in ((), self._returned):
            return "inventory restocks other units than were returned"
        return None
