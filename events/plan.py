"""The checkout. Steps that fail often and undo cheaply come first, so refunds are rare."""

import events
from events.refunds import RefundPaid, RefundRequested, ReturnRestocked, Units
from saga_runtime import Pivot, Plan, Step, Together
from saga_runtime.protocol.plan import ProtocolFacts

checkout = Plan(
    "order",
    events.OrderCreated,
    Step(
        "inventory",
        events.StockReserved,
        undo=events.StockReleased,
        refusal=events.StockReservationFailed,
    ),
    Step(
        "payment",
        events.PaymentAuthorized,
        undo=events.PaymentVoided,
        refusal=events.PaymentDeclined,
    ),
    Step(
        "shipping",
        events.CourierBooked,
        undo=events.CourierReleased,
        refusal=events.CourierUnavailable,
    ),
    Pivot(
        "payment",
        events.PaymentCaptured,
        undo=events.PaymentRefunded,
        replaces=events.PaymentVoided,
        refusal=events.PaymentCaptureFailed,
    ),
    Together(
        Step(
            "inventory",
            events.StockCommitted,
            undo=events.StockReleased,
            replaces=events.StockReleased,
        ),
        Step("shipping", events.ShipmentDispatched),
    ),
    protocol_facts=ProtocolFacts(
        confirmed=events.OrderConfirmed,
        cancelled=events.OrderCancelled,
        abandoned=events.OrderAbandoned,
        abandon_requested=events.ShipmentAbandoned,
        verdict_requested=events.VerdictRequested,
        base=events.Event,
    ),
    skipped=events.StepSkipped,
    packages={name: f"{name}_svc" for name in ("order", "inventory", "payment", "shipping")},
    tools="checkout",
    is_implied=True,
)

# Each of its sagas belongs to a completed order.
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
