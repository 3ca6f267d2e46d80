"""Reads payments for the API, and for refunds."""

from events.refunds import RefundRequested
from payment_svc.calls import PartialRefund
from saga_runtime.postgres.database import Database

_STARTED = """
    SELECT order_id, status, amount_minor, currency, client_secret FROM payments
    WHERE order_id = $1 AND status NOT IN ('NEW', 'SKIPPED')
"""
_CHARGE = "SELECT reference FROM payments WHERE order_id = $1 AND status = 'CHARGED'"


async def started(database: Database, order_id: str) -> list[dict[str, object]]:
    return [dict(row) for row in await database.fetch(_STARTED, order_id)]


async def with_its_charge(database: Database, asked: RefundRequested) -> PartialRefund:
    for (reference,) in await database.fetch(_CHARGE, asked.order_id):
        reference = reference or ""  # a free order has none, and no gateway hears of its returns
        return PartialRefund(
            asked.order_id, asked.refund_id, reference, asked.amount_minor, asked.currency
        )
    raise LookupError("the payment database has no charge for this order")
