"""What a payment gateway must do."""

from typing import Protocol

from payment_svc.calls import (
    Authorize,
    Authorized,
    Capture,
    Captured,
    CaptureRefused,
    Declined,
    Undone,
    UndoRefused,
    Void,
)
from payment_svc.state import Payment
from saga_runtime.decision import Call


class Gateway(Protocol):
    """Each method returns a final answer, or raises if the outcome is unknown.

    It is then called again with the same `key`, perhaps days later, and must act only once.
    """

    async def authorize(self, payment: Payment, key: str) -> Authorized | Declined: ...
    async def capture(self, payment: Payment, key: str) -> Captured | CaptureRefused: ...
    async def void(self, payment: Payment, key: str) -> Undone | UndoRefused: ...
    async def refund(self, payment: Payment, key: str) -> Undone | UndoRefused: ...


async def perform(gateway: Gateway, call: Call, payment: Payment) -> object:
    key = call.key(payment.order_id)
    is_free = payment.amount_minor == 0  # gateways refuse an amount of zero
    match call:
        case Authorize():
            return Authorized(None) if is_free else await gateway.authorize(payment, key)
        case Capture():
            return Captured() if is_free else await gateway.capture(payment, key)
        case Void():
            return Undone() if is_free else await gateway.void(payment, key)
        case _:
            return Undone() if is_free else await gateway.refund(payment, key)
