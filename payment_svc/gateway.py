"""What a payment gateway must do."""

from typing import Protocol

from payment_svc.calls import (
    AuthorizationPending,
    Authorize,
    Authorized,
    Capture,
    Captured,
    CaptureRefused,
    Declined,
    IntentAbandoned,
    PartialRefund,
    Refund,
    Stalled,
    Undone,
    UndoPending,
    UndoRefused,
    Void,
)
from payment_svc.state import Payment
from saga_runtime.decision import Call, CallContext

Authorizing = Authorized | AuthorizationPending | Declined | IntentAbandoned | Stalled
Capturing = Captured | CaptureRefused | Stalled
Undoing = Undone | UndoPending | UndoRefused | Stalled


class Gateway(Protocol):
    """Each method returns an answer, or raises if the outcome is unknown.

    It is then called again with the same key, perhaps days later, and must act only once.
    """

    async def authorize(self, payment: Payment, request: CallContext) -> Authorizing: ...
    async def capture(self, payment: Payment, request: CallContext) -> Capturing: ...
    async def void(self, payment: Payment, request: CallContext) -> Undoing: ...
    async def refund(self, payment: Payment, request: CallContext) -> Undoing: ...
    async def refund_part(self, refund: PartialRefund, request: CallContext) -> Undoing: ...


async def perform(
    gateway: Gateway, call: Call, payment: Payment | PartialRefund, request: CallContext
) -> object:
    is_free = payment.amount_minor == 0  # gateways refuse an amount of zero
    if isinstance(payment, PartialRefund):
        return Undone() if is_free else await gateway.refund_part(payment, request)
    match call:
        case Authorize():
            return Authorized(None) if is_free else await gateway.authorize(payment, request)
        case Capture():
            return Captured() if is_free else await gateway.capture(payment, request)
        case Void():
            return Undone() if is_free else await gateway.void(payment, request)
        case Refund():
            return Undone() if is_free else await gateway.refund(payment, request)
    raise TypeError(f"a payment gateway has no call named {type(call).__name__}")
