"""From the steps that an order has taken, which event comes next, and from whom."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class Debt(NamedTuple):
    service: str
    event: str
    after: str  # the step that it answers


# Before the verdict, the last of these steps that has happened says what is next. A test holds
# this against the plan that the rules give.
NEXT = (
    Debt("inventory", "StockReserved", "OrderCreated"),
    Debt("payment", "PaymentAuthorized", "StockReserved"),
    Debt("shipping", "CourierBooked", "PaymentAuthorized"),
    Debt("payment", "PaymentCaptured", "CourierBooked"),
    Debt("order", "OrderConfirmed", "PaymentCaptured"),
    Debt("shipping", "CourierReleased", "PaymentCaptureFailed"),
    Debt("payment", "PaymentVoided", "CourierUnavailable"),
    Debt("payment", "PaymentVoided", "CourierReleased"),
    Debt("inventory", "StockReleased", "PaymentDeclined"),
    Debt("inventory", "StockReleased", "PaymentVoided"),
    Debt("order", "OrderCancelled", "StockReservationFailed"),
    Debt("order", "OrderCancelled", "StockReleased"),
)
# For each participant: the undo of each step that it may have taken, latest first; and its refusal.
_UNDOS = {
    "inventory": ({"StockReserved": "StockReleased"}, "StockReservationFailed"),
    "payment": (
        {"PaymentCaptured": "PaymentRefunded", "PaymentAuthorized": "PaymentVoided"},
        "PaymentDeclined",
    ),
    "shipping": ({"CourierBooked": "CourierReleased"}, "CourierUnavailable"),
}


def debts(steps: Collection[str], approvers: Sequence[str] = ()) -> list[Debt]:
    """Empty once every participant has closed."""
    owed: Sequence[Debt | None]
    if "OrderCancelled" in steps:
        owed = [_undo(service, steps) for service in _UNDOS]
    elif "OrderAbandoned" in steps:
        owed = [
            Debt("payment", "PaymentRefunded", "OrderAbandoned"),
            Debt("inventory", "StockReleased", "OrderAbandoned"),
        ]
    elif "ShipmentAbandoned" in steps:
        owed = [Debt("order", "OrderAbandoned", "ShipmentAbandoned")]
    elif "OrderConfirmed" in steps:
        owed = [
            Debt("shipping", "ShipmentDispatched", "OrderConfirmed"),
            Debt("inventory", "StockCommitted", "OrderConfirmed"),
        ]
    else:
        owed = latest = [debt for debt in NEXT if debt.after in steps][-1:]
        silent = [name for name in approvers if f"{name}.OrderApproved" not in steps]
        if silent and latest and latest[0].event == "PaymentCaptured":
            return [Debt(name, "OrderApproved", "OrderCreated") for name in silent]
    return [debt for debt in owed if debt and debt.event not in steps]


def _undo(service: str, steps: Collection[str]) -> Debt | None:
    undos, refusal = _UNDOS[service]
    if any(closing in steps for closing in (*undos.values(), refusal, f"{service}.StepSkipped")):
        return None
    undo = next((undo for step, undo in undos.items() if step in steps), "StepSkipped")
    return Debt(service, undo, "OrderCancelled")
