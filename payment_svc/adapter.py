"""Every name that a gateway of your own needs: see docs/how-to/own-provider.md."""

from payment_svc.calls import (
    AuthorizationPending,
    Authorized,
    Captured,
    CaptureRefused,
    Declined,
    IntentAbandoned,
    PartialRefund,
    Stalled,
    Undone,
    UndoPending,
    UndoRefused,
)
from payment_svc.conformance import Books, GatewayConformance
from payment_svc.gateway import Authorizing, Capturing, Gateway, Undoing
from payment_svc.state import Payment
from saga_runtime.decision import CallContext
from saga_runtime.settings import Environment, setting

__all__ = [
    "AuthorizationPending",
    "Authorized",
    "Authorizing",
    "Books",
    "CallContext",
    "CaptureRefused",
    "Captured",
    "Capturing",
    "Declined",
    "Environment",
    "Gateway",
    "GatewayConformance",
    "IntentAbandoned",
    "PartialRefund",
    "Payment",
    "Stalled",
    "UndoPending",
    "UndoRefused",
    "Undoing",
    "Undone",
    "setting",
]
