"""An order's payment."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from events import PaymentAuthorized, PaymentCaptured
from saga_runtime.decision import replace
from saga_runtime.protocol.rows import PartRow, Phase


class Status(StrEnum):
    NEW = "NEW"
    AUTHORIZING = "AUTHORIZING"
    REQUIRES_ACTION = "REQUIRES_ACTION"  # by the customer, for 3-D Secure
    AUTHORIZED = "AUTHORIZED"
    CAPTURING = "CAPTURING"
    CAPTURE_FAILED = "CAPTURE_FAILED"
    CHARGED = "CHARGED"
    DECLINED = "DECLINED"
    VOIDING = "VOIDING"
    VOID_FAILED = "VOID_FAILED"
    VOIDED = "VOIDED"
    REFUNDING = "REFUNDING"
    REFUND_FAILED = "REFUND_FAILED"
    REFUNDED = "REFUNDED"
    SKIPPED = "SKIPPED"  # the undo came first, and blocks the step


UNDO_FAILED = frozenset({Status.VOID_FAILED, Status.REFUND_FAILED})
UNDONE = frozenset({Status.DECLINED, Status.VOIDED, Status.REFUNDED, Status.SKIPPED})
_MAX_REPLACED_INTENTS = 2
STALLED = "the gateway keeps failing"
STALLED_POLL_S = 10

# Which step each status is about, and how far that has come.
POSITIONS = {
    Status.NEW: (None, Phase.NEW),
    Status.AUTHORIZING: (PaymentAuthorized, Phase.DOING),
    Status.REQUIRES_ACTION: (PaymentAuthorized, Phase.DOING),
    Status.AUTHORIZED: (PaymentAuthorized, Phase.DONE),
    Status.DECLINED: (PaymentAuthorized, Phase.REFUSED),
    Status.VOIDING: (PaymentAuthorized, Phase.UNDOING),
    Status.VOID_FAILED: (PaymentAuthorized, Phase.UNDO_FAILED),
    Status.VOIDED: (PaymentAuthorized, Phase.UNDONE),
    Status.SKIPPED: (PaymentAuthorized, Phase.SKIPPED),
    Status.CAPTURING: (PaymentCaptured, Phase.DOING),
    Status.CHARGED: (PaymentCaptured, Phase.DONE),
    Status.CAPTURE_FAILED: (PaymentCaptured, Phase.REFUSED),
    Status.REFUNDING: (PaymentCaptured, Phase.UNDOING),
    Status.REFUND_FAILED: (PaymentCaptured, Phase.UNDO_FAILED),
    Status.REFUNDED: (PaymentCaptured, Phase.UNDONE),
}


@dataclass(frozen=True, kw_only=True)
class Payment(PartRow):
    status: Status = Status.NEW
    amount_minor: int = 0
    currency: str = ""
    payment_method: str = ""  # empty until OrderCreated has arrived
    payment_customer: str | None = None  # the gateway's id for the owner of a saved card
    off_session: bool = False  # the customer is away, and so cannot do 3-D Secure
    timeout_s: float = 0
    is_stock_held: bool = False
    is_courier_booked: bool = False
    approvers: tuple[str, ...] = ()
    approved_by: tuple[str, ...] = ()
    reference: str | None = None  # the gateway's id for it
    replaced_intents: int = 0  # during the authorization that is under way
    client_secret: str | None = field(default=None, repr=False)
    undo_attempt: int = 0
    is_done_by_hand: bool = False

    @property
    def is_open(self) -> bool:
        return self.status is not Status.CHARGED and self.status not in UNDONE

    @property
    def can_replace_intent(self) -> bool:
        return self.replaced_intents < _MAX_REPLACED_INTENTS

    @property
    def authorize_attempt(self) -> int:
        """Each intent's create, confirm and poll have a number each, and so are different calls."""
        stage = 2 if self.client_secret else 1 if self.reference else 0
        return self.replaced_intents * 3 + stage

    def after_authorizing(self) -> Self:
        """Drops what only an authorization that is under way needs."""
        return replace(self, client_secret=None, replaced_intents=0, escalation=None)

    def with_stall(self, cause: str) -> Self:
        """Escalated for a stalled call, besides any other cause."""
        causes = self.without_stall().escalation, f"{STALLED}: {cause}"
        return replace(self, escalation="; ".join(filter(None, causes)))

    def without_stall(self) -> Self:
        if not self.escalation:
            return self
        other = self.escalation.partition(STALLED)[0].removesuffix("; ")
        return replace(self, escalation=other or None)
