"""The checkout. Steps that fail often and undo cheaply come first, so refunds are rare."""

import events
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
