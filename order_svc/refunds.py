"""A refund is a saga of its own. It starts only by claiming its share of what the order bought."""

from events.plan import refund
from events.refunds import RefundRequested
from events.values import units_by_sku
from order_svc.state import Refund, Status
from saga_runtime import Fact
from saga_runtime.decision import give_back, take, use_up
from saga_runtime.errors import RefusedError
from saga_runtime.facts import parent_id_in
from saga_runtime.protocol.base import Turn
from saga_runtime.protocol.owner import Owner


@refund.serves("order")
class Refunds(Owner[Refund]):
    row_type, table, noun = Refund, "refunds", "refund"
    kept_in_columns = (RefundRequested,)

    def remember(self, turn: Turn[Refund], fact: Fact) -> None:
        if isinstance(fact, RefundRequested):
            turn.change(
                amount_minor=fact.amount_minor,
                currency=fact.currency,
                restock=fact.restock,
                reason=fact.reason,
            )
        super().remember(turn, fact)

    def counted(self, row: Refund) -> dict[str, tuple[int, int]]:
        is_held, is_paid = row.status is Status.PENDING, row.status is Status.CONFIRMED
        return {name: (n * is_held, -n * is_paid) for name, n in _claims(row).items()}

    def admit(self, turn: Turn[Refund]) -> None:
        claims = _claims(turn.row)
        lefts = [turn.available.get(name, 0) for name in claims]  # all, so that one read will do
        for (name, wanted), left in zip(claims.items(), lefts, strict=True):
            if wanted > left:
                if sku := name.partition("\t")[2]:
                    raise RefusedError(f"restock: {left:,} of {sku} can still be returned")
                raise RefusedError(f"amount_minor: {left:,} can still be refunded")
        turn.adjustments.append(take(claims))

    def decided(self, turn: Turn[Refund]) -> None:
        settle = use_up if turn.row.status is Status.CONFIRMED else give_back
        turn.adjustments.append(settle(_claims(turn.row)))


def _claims(row: Refund) -> dict[str, int]:
    """By the names in `refund_claims`."""
    order_id = parent_id_in(row.order_id, refund.name)
    wanted = {"": row.amount_minor, **units_by_sku(row.restock)}
    return {f"{order_id}\t{sku}": units for sku, units in wanted.items() if units}
