"""The facts of a refund or a return, which is a saga of its own."""

from pydantic import Field

from events.values import Sku
from saga_runtime import Fact
from saga_runtime.values import ClientId, Natural, Text, Value


class Units(Value):
    sku: Sku
    quantity: int = Field(ge=1, le=10**9)


class RefundRequested(Fact):
    """The order service has set this much aside, of what was paid and what was bought."""

    order_id: ClientId
    refund_id: ClientId
    amount_minor: Natural
    currency: Text
    restock: tuple[Units, ...] = ()
    reason: Text | None = None


class RefundPaid(Fact):
    """The money is on its way back to the card, which cannot be undone."""

    amount_minor: Natural
    currency: Text


class ReturnRestocked(Fact):
    """The returned units are on sale again."""
