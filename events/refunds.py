"""Refunds and returns: a second plan, whose sagas each belong to a completed order."""

from pydantic import Field

from events.plan import checkout
from events.values import Sku
from saga_runtime import Fact, Pivot, Plan, Step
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


refund = Plan(
    "refund",
    RefundRequested,
    Pivot("payment", RefundPaid),
    Step("inventory", ReturnRestocked, when=lambda asked: bool(asked.restock)),
    examples=[
        RefundRequested(
            saga_id="A/refund/1",
            order_id="A",
            refund_id="1",
            amount_minor=700,
            currency="USD",
            restock=(Units(sku="SKU-77", quantity=2),),
        )
    ],
    parent=checkout,
    timeout_s=7 * 24 * 60 * 60,  # a gateway may keep a refund pending for days
    packages={name: f"{name}_svc" for name in ("order", "inventory", "payment")},
    tools="checkout.refunds",
)
