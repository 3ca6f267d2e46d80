"""What the rules can ask of a gateway, and every answer that it can give."""

from dataclasses import dataclass, field

from saga_runtime.decision import Call, Refusal, Role


@dataclass(frozen=True)
class PartialRefund:
    """Some or all of a completed order's charge. An order can have several."""

    order_id: str
    refund_id: str
    reference: str  # the gateway's id for the payment
    amount_minor: int
    currency: str


@dataclass(frozen=True)
class Authorized:
    reference: str | None


@dataclass(frozen=True)
class AuthorizationPending:
    """Not final: store this, and ask again. A `client_secret` means that the customer must act."""

    reference: str
    client_secret: str | None = field(default=None, repr=False)
    wait_s: float = 0


@dataclass(frozen=True)
class Declined(Refusal):
    """`reference` names the intent that can hold no money now. Any other is voided first."""

    reference: str | None = None


@dataclass(frozen=True)
class IntentAbandoned:
    """The gateway failed to confirm this intent, and has cancelled it. Another may be made."""

    reference: str


@dataclass(frozen=True)
class Stalled:
    """Not final: the gateway keeps failing this request, and no other is safe to send."""

    cause: str


@dataclass(frozen=True)
class Captured:
    pass


class CaptureRefused(Refusal):
    pass


@dataclass(frozen=True)
class Undone:
    """The void or the refund is final."""


@dataclass(frozen=True)
class UndoPending:
    """Not final: the gateway has taken it on, and it may yet fail."""

    wait_s: float


class UndoRefused(Refusal):
    pass


class Authorize(Call):
    role = Role.HOLD
    outcomes = (
        Authorized("reference"),
        Declined("declined"),
        Declined("declined", "reference"),
        AuthorizationPending("reference"),
        AuthorizationPending("reference", "secret", wait_s=2),
        IntentAbandoned("reference"),
        Stalled("failing"),
    )


class Capture(Call):
    role, ends = Role.PIVOT, Authorize
    outcomes = (Captured(), CaptureRefused("refused"), Stalled("failing"))


class Void(Call):
    role, ends = Role.UNDO, Authorize
    outcomes = (Undone(), UndoRefused("refused"), UndoPending(wait_s=60), Stalled("failing"))


class Refund(Call):
    role, ends = Role.UNDO, Capture
    outcomes = Void.outcomes


class RefundPart(Call):
    role = Role.PIVOT
    outcomes = Void.outcomes
